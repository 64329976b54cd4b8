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
        # Asked again for each batch, since a rewind or a replay may come during a long run.
        unfinished_since = cache(_unfinished_since)
        unneeded = []
        for row in batch:
            since, dead_ids = needs(row.channel, row.group)
            since = min(since, unfinished_since(row.channel, row.group))
            if (row.admitted_at or 0) < since and row.message_id not in dead_ids:
                unneeded.append(row.pk)
        yield processed.delete(unneeded), len(batch) - len(unneeded)


def _needs(name: str, group: str) -> tuple[int, set[str]]:
    """Return what the group may still get: all admitted since a time, and its dead letters."""
    # The time comes first, so that it covers a message that dies while we read.
    since = _unfinished_since(name, group)
    if not since:
        return 0, set()
    batches = dead.batches(get_config().channel(name), group)
    return since, {letter.id for batch in batches for letter in batch}


def _unfinished_since(name: str, group: str) -> int:
    channel = get_config().channels.get(name)
    if channel is None:
        return 0  # Another service's rows, perhaps on another Redis.
    return inspection.unfinished_since(channel, group)
