"""
Cancellations that go through the outbox.

A cancellation names the rows that it cancels, and Redis then refuses those for good. So it may
overtake any row, and always does: a full backlog can't hold it up, and after a loss of data no
cancelled message is due for even a moment. What follows it with the same id must wait for it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..broker import schedule
from ..conf import Channel
from ..content.records import Entry
from ..content.timing import Cancellation, Delayed
from . import rows as outbox
from .rows import Namesake, Stage

BATCH = 100  # For one script.


class Outcome(NamedTuple):
    dues: list[int]  # When each one's message would have been due, or 0 if there was none.
    delayed: list[Namesake]  # All the delayed messages with these ids, cancelled or not.
    repeats: list[Namesake]  # Rows with no delay that were duplicates of cancelled messages.


def send(channel: Channel, entries: Sequence[Entry], deadline: float) -> Outcome:
    """Carry out the committed cancellations among the entries. It is safe to repeat."""
    chosen = [each for each in entries if isinstance(each, Cancellation)]
    rows = outbox.with_ids(channel.name, [each.id for each in chosen])
    cancelled = _cancelled_by_each(rows)
    told = [(e, [row.entry.receipt for row in cancelled.get(e.receipt, ())]) for e in chosen]
    dues = []
    for start in range(0, len(told), BATCH):
        dues += schedule.cancel_rows(channel, told[start : start + BATCH], deadline)
    named = [row for each in chosen for row in cancelled.get(each.receipt, ())]
    return Outcome(
        dues,
        [row for row in rows if isinstance(row.entry, Delayed)],
        [row for row in named if not isinstance(row.entry, Delayed)],
    )


def _cancelled_by_each(rows: list[Namesake]) -> dict[str, list[Namesake]]:
    """By a cancellation's receipt: the first row that it is in time for, and that one's repeats."""
    cancelled, since_last = {}, defaultdict[str, list[Namesake]](list)
    for row in rows:
        if isinstance(row.entry, Cancellation):
            earlier, at = since_last.pop(row.entry.name, []), row.entry.details.published
            while earlier and earlier[0].entry.details.due <= at:
                del earlier[0]
            cancelled[row.entry.receipt] = earlier
        else:
            since_last[row.entry.name].append(row)
    return cancelled


def ahead_of(
    channel: Channel, entries: Sequence[Entry], lowest: Stage = Stage.CANCEL
) -> list[Entry]:
    """Return the cancellations that would hit these delayed messages, if Redis got them later."""
    ids = [each.id for each in entries if isinstance(each, Delayed) and not each.has_new_id]
    rows = outbox.with_ids(channel.name, ids)
    return [row.entry for row in rows if type(row.entry) is Cancellation and row.stage >= lowest]
