"""The outbox table, and the caller's transactions."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db import connections, transaction
from django.db.models import Count, Min
from django.utils import timezone

from ..message import Entry
from .tables import Table, digest

table = Table("OutboxMessage")


class Waiting(NamedTuple):
    rows: int
    since: datetime


def open_transactions() -> list[str]:
    """Return the aliases on which this thread is in a transaction."""
    return [
        connection.alias
        for connection in connections.all(initialized_only=True)
        if connection.in_atomic_block or (connection.connection and not connection.autocommit)
    ]


def add(channel: str, runs: Sequence[Sequence[Entry]]) -> None:
    """Write all the entries or none. Each run is small enough for one statement."""
    now, alias = timezone.now(), table.alias
    published = {"published": str(int(now.timestamp() * 1000))}
    with transaction.atomic(alias, savepoint=False):
        for run in runs:
            table.rows.bulk_create(
                table.model(
                    channel=channel,
                    channel_digest=digest(channel),
                    message_id=entry.id,
                    body=entry.body,
                    created_at=now,
                    generated=entry.generated,
                    extras=json.dumps((entry.extras or {}) | published),
                    size=len(entry.body),
                )
                for entry in run
            )


def oldest(channel: str, most: int, most_bytes: int) -> tuple[dict[int, Entry | None], bool]:
    """Return a channel's first rows by key (None if unreadable), and whether more may follow."""
    rows = table.rows.filter(channel_digest=digest(channel)).order_by("pk")
    sizes = list(rows.values_list("pk", "size")[:most])
    chosen = []
    for pk, size in sizes:
        chosen.append(pk)
        if (most_bytes := most_bytes - size) <= 0:
            break
    found = rows.filter(pk__in=chosen).values_list(
        "pk", "message_id", "body", "generated", "extras"
    )
    entries = {pk: _entry(*columns) for pk, *columns in found}
    return entries, len(sizes) == most or len(chosen) < len(sizes)


def _entry(message_id: str, body: bytes, generated: bool, extras: str) -> Entry | None:
    try:
        fields = msgspec.json.decode(extras, type=dict[str, str])
    except msgspec.DecodeError:
        return None
    return Entry(message_id, bytes(body), generated, fields) if message_id else None


def delete(pks: Sequence[int]) -> None:
    table.rows.filter(pk__in=pks).delete()


def has_rows(channel: str) -> bool:
    return table.exists() and table.rows.filter(channel_digest=digest(channel)).exists()


def channels_with_rows() -> list[str]:
    """Step through the index, so that a million waiting rows cost no more than one."""
    rows = table.rows.order_by("channel_digest").values_list("channel_digest", "channel")
    names, after = [], ""
    while table.exists() and (row := rows.filter(channel_digest__gt=after).first()):
        after = row[0]
        names.append(row[1])
    return names


def waiting() -> dict[str, Waiting]:
    if not table.exists():
        return {}
    groups = table.rows.values("channel_digest").order_by()
    totals = groups.annotate(name=Min("channel"), rows=Count("pk"), since=Min("created_at"))
    return {total["name"]: Waiting(total["rows"], total["since"]) for total in totals}
