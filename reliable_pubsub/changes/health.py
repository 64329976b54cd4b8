"""Tells `pubsub health` of missing triggers, and of changes that are not being published."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections

from ..conf import Channel
from ..migrations._triggers import installed, table_of_changes
from ..operations.troubles import Trouble
from ..operations.wording import age, counted
from . import listed, notes, tenants, triggers
from .listed import Listed

TABLES_NAMED = 5


def judge(channels: Sequence[Channel], max_age: float) -> Iterator[Trouble]:
    for channel in channels:
        by_alias = defaultdict(list)
        for each in listed.on(channel).values():
            by_alias[each.alias].append(each)
        for alias, models in by_alias.items():
            try:
                texts = list(_troubles(connections[alias], channel, models, max_age))
            except DatabaseError as error:
                cause = str(error).partition("\n")[0]
                texts = [f"the changes of its MODELS can't be read, in database {alias!r}: {cause}"]
            yield from (Trouble(channel.name, None, "changes", text) for text in texts)


def _troubles(
    connection: Any, channel: Channel, models: Sequence[Listed], max_age: float
) -> Iterator[str]:
    if text := missing_triggers(connection, models):
        yield text
    if not notes.table.exists(connection.alias):
        return
    waited = time.time() - (notes.oldest(connection, channel.name) or time.time())
    if waited > max_age:
        yield f"a change has waited {age(waited)} for a sweeper that has the channel's MODELS"
    count, first = notes.failed(connection, channel.name)
    if first:
        which = " ".join(filter(None, [first.tenant, first.model, first.object_key]))
        yield f"{counted(count, 'change')} can't be published, such as {which}: {first.error}"


def missing_triggers(connection: Any, models: Sequence[Listed]) -> str | None:
    changes = table_of_changes(connection)
    if not changes:
        return f"database {connection.alias!r} lacks the table of changes. Run `manage.py migrate`"
    found, tables = defaultdict(list), set()
    for each in installed(connection):
        found[each.schema if tenants.current(connection) else ""].append(each)
    for schema in tenants.visit_all(connection):
        for trigger in triggers.wanted(connection, changes, models):
            if not triggers.is_among(trigger, found[schema]):
                tables.add(".".join(filter(None, [schema, trigger.source.table])))
    if not tables:
        return None
    names = ", ".join(sorted(tables)[:TABLES_NAMED]) + (", …" if len(tables) > TABLES_NAMED else "")
    return (
        f"a trigger is missing on {names}, so changes go unnoticed. Run `manage.py migrate`, and "
        f"then `pubsub backfill {models[0].channel}`"
    )
