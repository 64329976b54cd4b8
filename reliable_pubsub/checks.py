"""System checks. None needs a running Redis."""

import re
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connections

from . import signals
from .conf import Channel, Config, Problem, SettingsError, classes, get_config
from .conf.environment import PRODUCTION, pinned
from .conf.values import nearest, signature
from .consumer import routes
from .content.bodies.equality import losses
from .db.tables import VENDORS, aliases_in_use, is_dummy
from .transport import location

SIGNALS = [getattr(signals, name) for name in signals.__all__]
# By its name, such a field differs for every message, whatever the type.
UNIQUE_FIELD = re.compile(r"(?i)(event|message|msg)[_-]?(uu)?id")


@pinned(PRODUCTION)  # Wherever they run, checks judge the settings as production will read them.
def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        config = get_config()
        steps = (
            _redis,
            _database,
            _senders,
            _arguments,
            _groups,
            _rule_fields,
            _event_ids,
            _lost_values,
            _processed_keys,
        )
        problems = [problem for step in steps for problem in step(config)]
    except SettingsError as error:
        problems = error.problems
    return [as_message(code, text) for code, text in [*problems, *_tenants()]]


def as_message(code: str, text: str) -> checks.CheckMessage:
    kind = checks.Error if code.startswith("E") else checks.Warning
    return kind(text, id=f"reliable_pubsub.{code}")


def _redis(config: Config) -> Iterator[Problem]:
    if not config.channels:
        return
    location.pools(config)
    danger = "so cache.clear() would erase every message"
    if config.redis == "default":
        yield "E005", f"RELIABLE_PUBSUB['REDIS'] is the default cache, {danger}. Add an alias."
    for alias in location.aliases_sharing_database(config):
        yield (
            "E006",
            f"CACHES[{alias!r}] uses the same Redis database as RELIABLE_PUBSUB, {danger}. "
            "Give one of them another database number. That helps only on a host that has several "
            "databases; for a host with one Redis URL, see the recipe in "
            "docs/how-to/hosted-redis.md.",
        )


def _database(config: Config) -> Iterator[Problem]:
    if config.database and config.database not in settings.DATABASES:
        advice = nearest(config.database, settings.DATABASES)
        yield "E007", f"RELIABLE_PUBSUB['DATABASE'] {config.database!r} is unknown. {advice}"
        return
    for alias in sorted(aliases_in_use() & set(connections)):
        if not settings.DATABASES.get(alias, {}).get("AUTOCOMMIT", True):
            yield (
                "E008",
                f"DATABASES[{alias!r}] has AUTOCOMMIT off, so nothing would commit the work of "
                "DB_LOG or OUTBOX. Point RELIABLE_PUBSUB['DATABASE'] at an alias that has it on.",
            )
        vendor = connections[alias].vendor
        if vendor not in VENDORS and not is_dummy(connections[alias]):
            yield (
                "E011",
                f"DATABASES[{alias!r}] is a {vendor!r} database, but OUTBOX and DB_LOG work only "
                "on PostgreSQL, MySQL, MariaDB and SQLite. Turn both off for every channel, or "
                "point RELIABLE_PUBSUB['DATABASE'] at one of those.",
            )


def _senders(config: Config) -> Iterator[Problem]:
    listed = {cls for channel in config.channels.values() for cls in channel.events}
    for sender in dict.fromkeys(each.sender for signal in SIGNALS for each in signal.connections):
        if isinstance(sender, type) and sender not in listed:
            yield "W006", f"A receiver listens to {classes.label(sender)}, which no EVENTS lists."
        elif isinstance(sender, str) and sender not in config.channels:
            yield (
                "W001",
                f"A receiver listens to {sender!r}, which is not in "
                f"RELIABLE_PUBSUB['CHANNELS']. {nearest(sender, config.channels)}",
            )


def _arguments(config: Config) -> Iterator[Problem]:
    for signal in SIGNALS:
        passed = dict.fromkeys(["signal", "sender", *signal.arguments])
        functions = {id(each.function): each.function for each in signal.connections}
        for function in functions.values():
            try:
                signature(function).bind(**passed)
            except TypeError as error:
                name = signals.name_of(function)
                yield "W002", f"{name} can't be called with {', '.join(passed)}: {error}."


def _groups(config: Config) -> Iterator[Problem]:
    service = config.group or "<GROUP>"
    for channel in config.channels.values():
        found = routes.of([channel], service)
        for route in found:
            if problem := route.problem():
                yield "E010", problem
        served = [each.group for each in found]
        if served and service in channel.groups and service not in served:
            yield (
                "W007",
                f"Channel {channel.name!r} has {service!r} in its GROUPS, but no receiver is in "
                f"that group, so its messages would pile up. List {served} instead.",
            )


def _classes_of(channel: Channel) -> tuple[type, ...]:
    return (channel.schema,) if channel.schema else channel.events


def _rule_fields(config: Config) -> Iterator[Problem]:
    for channel in config.channels.values():
        for cls in _classes_of(channel):
            fields = [key for each in classes.fields(cls) for key in each.keys]
            if channel.events:
                fields.append(channel.type_field)
            where = f"event {classes.label(cls)}" if channel.events else "SCHEMA"
            for name in dict.fromkeys(channel.rule_fields):
                if name not in fields and classes.tag(cls, name) is None:
                    yield (
                        "W003",
                        f"Channel {channel.name!r} has {name!r} in its ID or ORDERING_KEY, but "
                        f"not in its {where}. {nearest(name, fields)}",
                    )


def _event_ids(config: Config) -> Iterator[Problem]:
    for channel in config.channels.values():
        rule = channel.id_rule
        if len(channel.events) < 2 or not isinstance(rule, tuple):
            continue
        if channel.type_field not in rule and not any(map(UNIQUE_FIELD.fullmatch, rule)):
            yield (
                "W005",
                f"Channel {channel.name!r} has an ID without {channel.type_field!r}, so of two "
                f"events of different types with the same {' and '.join(rule)}, the second is "
                f"skipped as a duplicate. Write {[channel.type_field, *rule]}.",
            )


def _lost_values(config: Config) -> Iterator[Problem]:
    for channel in config.channels.values():
        for cls in _classes_of(channel):
            for loss in losses.in_class(cls):
                start = f"On channel {channel.name!r},"
                if loss.can_receive:  # A service that never publishes the class must still start.
                    yield "W008", f"{start} publish() may refuse a {cls.__name__}: {loss.text}"
                else:
                    yield "E012", f"{start} a {cls.__name__} would not arrive equal: {loss.text}"


def _processed_keys(config: Config) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for channel in config.channels.values():
        if not channel.plain_pubsub:
            continue
        [key] = channel.keys(channel.processed_key, ["<id>"])
        other = owners.setdefault(key, channel.name)
        if other != channel.name:
            yield (
                "W004",
                f"Channels {other!r} and {channel.name!r} have the same PROCESSED_KEY, so an id "
                "that one has handled is skipped on the other. Put <channel> in it.",
            )


def _tenants() -> Iterator[Problem]:
    """With django-tenants, the app must be among the shared ones."""
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    lists = {"TENANT_APPS": getattr(settings, "TENANT_APPS", ())}
    for name, options in getattr(settings, "TENANT_TYPES", {}).items():
        if name != public:
            lists[f"TENANT_TYPES[{name!r}]['APPS']"] = options.get("APPS", ())
    for where, apps in lists.items():
        if any(app.partition(".")[0] == "reliable_pubsub" for app in apps):
            yield (
                "E009",
                f"reliable_pubsub is in {where}, so each tenant would get an outbox that nothing "
                "relays. List it among the shared apps only.",
            )
