"""The table of changes. Each row is a note that an object's present state is to be published."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.db.models import Q
from django.db.models.functions import Now

from ..db import planner
from ..db.isolation import read_committed
from ..db.tables import MOST_PARAMETERS, Table, fetch
from ..runtime.clock import now_in_ms
from .listed import Listed

table = Table("Change")

BATCH = 500
# A trigger's note is due at 0, so it comes before a backfill's. A later time is that of a retry.
BACKFILL = 1
LONGEST_PAUSE = 64  # Seconds between attempts.
ERROR_LENGTH = 300


class Note(NamedTuple):
    pk: int
    model: str
    tenant: str
    via: str
    key: str
    addressee: str
    attempts: int


def uncached(rows: Any) -> Any:
    """A query cache knows nothing of triggers or outside writes. cachalot shuns any with Now()."""
    return rows.alias(reliable_pubsub_now=Now())


def _rows(connection: Any) -> Any:
    return uncached(table.on(connection))


def due_query(connection: Any) -> str:
    source = table.source(connection, "pubsub_change_due")
    return f"SELECT due FROM {source} WHERE channel = seat.channel ORDER BY due LIMIT 1"


def due(connection: Any, channel: str) -> list[Note]:
    query = (
        "SELECT id, model, tenant, via, object_key, addressee, attempts "
        f"FROM {table.source(connection, 'pubsub_change_due')} "
        f"WHERE channel = %s AND due <= {now_in_ms():d} ORDER BY due, id LIMIT {BATCH}"
    )
    with planner.on_indexes(connection):
        return [Note(*row) for row in fetch(connection, query, [channel])]


def postpone(connection: Any, note: Note, error: str) -> None:
    # At round times, the notes of one object meet in a batch, and only one of them is kept.
    pause = min(2 ** min(note.attempts, 16), LONGEST_PAUSE)
    due = (int(time.time()) // pause + 2) * pause * 1000
    assignments = f"due = {due:d}, attempts = attempts + 1, error = %s"
    table.update(connection, [note.pk], assignments, [error[:ERROR_LENGTH]])


def add_for_backfill(
    connection: Any, listed: Listed, tenant: str, addressee: str, keys: Sequence[str]
) -> None:
    columns = ("channel", "model", "tenant", "addressee", "noted_at", "due", "object_key")
    shared = (listed.channel, listed.label, tenant, addressee, int(time.time()), BACKFILL)
    step = MOST_PARAMETERS // len(columns)
    for start in range(0, len(keys), step):
        table.insert(connection, columns, [(*shared, key) for key in keys[start : start + step]])


def count_for_backfill(connection: Any, channel: str) -> int:
    with planner.on_indexes(connection):
        return int(_rows(connection).filter(channel=channel, due=BACKFILL).count())


def oldest(connection: Any, channel: str) -> int | None:
    """Return when the first in line was noted, in seconds."""
    waiting = _rows(connection).filter(channel=channel, due__lte=BACKFILL)
    with planner.on_indexes(connection):
        noted_at: int | None = (
            waiting.order_by("due", "id").values_list("noted_at", flat=True).first()
        )
    return noted_at


def failed(connection: Any, channel: str) -> tuple[int, Any]:
    """Return how many wait for another attempt, and one of those."""
    rows = _rows(connection).filter(channel=channel, due__gt=BACKFILL)
    with planner.on_indexes(connection):
        first = rows.order_by("due", "id").first()
        return (rows.count() if first else 0), first


def discard_unlisted(connection: Any, models: Iterable[Listed]) -> None:
    kept = Q()
    for each in models:
        kept |= Q(channel=each.channel, model=each.label, via__in={s.via for s in each.sources})
    unlisted = _rows(connection).exclude(kept) if kept else _rows(connection)
    # By primary key, since MySQL would otherwise wait for every open transaction's notes.
    with read_committed(connection):
        while pks := list(unlisted.values_list("pk", flat=True)[: 10 * BATCH]):
            table.delete(connection, pks)
