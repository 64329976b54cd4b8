"""Deletes old rows from the log of processed messages."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache

from django.utils import timezone

from ..broker import dead, inspection
from ..conf import get_config
from ..db import processed
from ..exceptions import OperationError


def prune(older_than: timedelta) -> Iterator[tuple[int, int]]:
    """Yield how many rows each batch deleted, and how many it kept as still needed."""
    if not processed.table.exists():
        raise OperationError("The log has no table yet: run `manage.py migrate`.")
    needs = cache(_needs)
    for batch in processed.processed_before(timezone.now() - older_than):
        spent = []
        for row in batch:
            since, dead_ids = needs(row.channel, row.group)
            if (row.admitted_at or 0) < since and row.message_id not in dead_ids:
                spent.append(row.pk)
        yield processed.delete(spent), len(batch) - len(spent)


def _needs(name: str, group: str) -> tuple[int, set[str]]:
    """Return what the group may still get: all admitted since a time, and its dead letters."""
    if (channel := get_config().channels.get(name)) is None:
        return 0, set()  # Another service's rows, perhaps on another Redis.
    # Before and after, since a message may die or be replayed while we read.
    since = inspection.unfinished_since(channel, group)
    dead_ids = {letter.id for batch in dead.batches(channel, group) for letter in batch}
    return min(since, inspection.unfinished_since(channel, group)), dead_ids
