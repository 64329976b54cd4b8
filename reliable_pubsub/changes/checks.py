"""System checks for MODELS."""

from collections.abc import Collection, Iterator
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from ..checks import as_message
from ..conf import Channel, Problem, SettingsError, get_config
from ..conf.environment import PRODUCTION, pinned
from ..db.tables import VENDORS, fetch
from . import listed, notes, tenants
from .listed import Listed

_CASCADES = """
    SELECT table_name FROM information_schema.referential_constraints
    WHERE constraint_schema = database() AND NOT (
        delete_rule IN ('RESTRICT', 'NO ACTION') AND update_rule IN ('RESTRICT', 'NO ACTION')
    )
"""


@pinned(PRODUCTION)
def check_models(
    databases: Collection[str] | None = None, **kwargs: Any
) -> list[checks.CheckMessage]:
    try:
        channels = [each for each in get_config().channels.values() if each.models]
    except SettingsError:
        return []  # The app's own checks report it.
    problems = [each for channel in channels for each in _problems(channel, databases or ())]
    return [as_message(code, text) for code, text in problems]


def _problems(channel: Channel, databases: Collection[str]) -> Iterator[Problem]:
    for text in _conflicts(channel):
        yield "E021", f"Channel {channel.name!r} has MODELS, which {text}."
    try:
        models = listed.on(channel).values()
    except ImproperlyConfigured as error:
        yield "E020", str(error)
        return
    for each in models:
        yield from _database(each)
        yield from _cascades(each, may_ask=each.alias in databases)
        if "password" in each.fields:
            text = f"Channel {channel.name!r} sends the password field of {each.label}"
            yield "W021", f"{text} to everyone who can read Redis. Take it out of MODELS."


def _conflicts(channel: Channel) -> Iterator[str]:
    if not channel.outbox:
        yield "needs OUTBOX"
    if channel.format != "json":
        yield "needs FORMAT 'json'"
    others = {
        "SCHEMA": channel.schema,
        "EVENTS": channel.events,
        "ID": channel.id_rule,
        "PLAIN_PUBSUB": channel.plain_pubsub,
    }
    yield from (f"doesn't go with {name}" for name, value in others.items() if value)
    key = channel.ordering_key
    if not (isinstance(key, tuple) and {"model", "pk"}.issuperset(key)):
        yield "keeps an object's messages in order. Its ORDERING_KEY may name only 'model' and 'pk'"


def _database(each: Listed) -> Iterator[Problem]:
    connection = connections[each.alias]
    where = f"Channel {each.channel!r} lists {each.label}, which is in database {each.alias!r}."
    if connection.vendor not in VENDORS:
        yield "E022", f"{where} MODELS works only on PostgreSQL, MySQL, MariaDB and SQLite."
    elif not connection.settings_dict["AUTOCOMMIT"]:
        yield "E022", f"{where} That has AUTOCOMMIT off, so its changes can't be swept."
    # In a tenant's schema, the router would refuse the app. E009 sees to that set-up.
    elif not tenants.current(connection) and not router.allow_migrate_model(
        each.alias, notes.table.model
    ):
        text = "A trigger can only write there, so let your routers migrate reliable_pubsub there."
        yield "E022", f"{where} {text}"


def _cascades(each: Listed, may_ask: bool) -> Iterator[Problem]:
    connection = connections[each.alias]
    if connection.vendor != "mysql":
        return
    cascading = {table for (table,) in fetch(connection, _CASCADES)} if may_ask else set()
    for model in each.stored_in:
        # From Django 6.1, DB_CASCADE and its like leave the work to the database.
        rules = [
            getattr(field.remote_field, "on_delete", None) for field in model._meta.local_fields
        ]
        if model._meta.db_table in cascading or any(hasattr(rule, "operation") for rule in rules):
            yield (
                "W020",
                f"Table {model._meta.db_table!r} has a foreign key that MySQL cascades by itself. "
                f"That fires no trigger, so channel {each.channel!r} would miss such changes of "
                f"{each.label}. Let Django cascade, with on_delete=CASCADE or SET_NULL.",
            )
