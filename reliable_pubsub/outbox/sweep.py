"""
Compares a channel's outbox rows with Redis: sends what it lacks, and deletes what is finished.

Any number of processes may do so at once. They take no turns, since a row's receipt makes sure
that it is admitted once. Each step works in batches, and yields after each.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from time import monotonic
from typing import NamedTuple

from django.db import connections

from ..broker import admission, receipts
from ..broker.receipts import Progress
from ..conf import Channel
from ..content.records import Entry
from ..content.timing import Cancellation
from ..exceptions import OperationError
from ..telemetry.log import about, logger
from ..transport.round_trip import NotConfirmed
from . import cancellation_rows
from . import rows as outbox
from .rows import Row, Stage

BATCH = admission.CHUNK_ENTRIES
# A frozen relay must not send a row after its receipt has been forgotten.
SEND_WITHIN = admission.RESEND_WINDOW / 2
UNSENT = (Stage.CANCEL, Stage.LOST, Stage.NEW)  # The stages whose rows Redis may lack.


class Step(NamedTuple):
    """What one batch has done."""

    rows: int = 0  # Now known to be in Redis.
    sent: int = 0  # New to Redis. A request or another relay had sent the rest.


class Unsent(NamedTuple):
    rows: int
    since: int  # When the first was published, in ms.


class _StartOver(Exception):
    """Older rows have to be sent first, or another relay has changed those that were read."""


class Sweep:
    def __init__(self, channel: Channel, patience: float) -> None:
        """`patience` is the time for each call to Redis."""
        if not connections[outbox.table.alias].settings_dict["AUTOCOMMIT"]:
            raise OperationError("its database has AUTOCOMMIT off, so sent rows can't be deleted")
        self._channel, self._patience = channel, patience
        self._may_delete, self._sent = True, 0
        self._is_relaying = False  # Redis lacked the whole of the last batch, so asking is a waste.

    def send(self, floor: int = 0, first_batch: int = BATCH) -> Iterator[Step]:
        """Send the cancellations, and then the rows that are LOST or NEW, in order."""
        yield from self._send_cancellations()
        name, most = self._channel.name, first_batch
        after, last = floor, None
        while True:
            read_at = monotonic()
            lost = [] if last else outbox.oldest(name, Stage.LOST, most)
            rows = lost or outbox.oldest(name, Stage.NEW, most, after)
            if not lost and last is None and len(rows) == most:
                # A row that is written from now on may follow one that commits behind `after`.
                last = max(row.pk for row in outbox.newest(name, Stage.NEW) or rows)
            if not (rows := rows if lost else [r for r in rows if r.pk <= (last or r.pk)]):
                return
            try:
                done, refusal = self._send_batch(rows, bool(lost), read_at + SEND_WITHIN)
            except _StartOver:
                after, last = 0, None
                continue
            sent, self._sent = self._sent, 0
            yield Step(done, sent)
            if refusal:
                raise refusal
            if not lost:
                if done == len(rows) < most:
                    return
                after, last = rows[done - 1].pk, last or rows[-1].pk
            most = BATCH if done == len(rows) else done  # A script took no more.

    def look_for_loss(self) -> list[str]:
        """Redis loses its newest messages first, so their receipts speak for all. Return those."""
        self._finds_loss(newest := self._newest_receipts())
        return newest

    def unschedule_due(self) -> Iterator[Step]:
        now = int(time.time() * 1000)
        while outbox.unschedule_due(self._channel.name, now, BATCH) == BATCH:
            yield Step()

    def delete(self, stage: Stage, after: int = 0) -> Iterator[list[Row]]:
        """Delete the finished rows that are STORED or DELAYED. Yield each batch's other rows."""
        while rows := outbox.oldest(self._channel.name, stage, BATCH, after):
            after, rows = rows[-1].pk, [row for row in rows if row.entry]
            stages = self._progress([entry.receipt for entry in _entries(rows)])
            pairs = [
                (row, Progress.FINISHED if at and type(row.entry) is Cancellation else at)
                for row, at in zip(rows, stages, strict=True)
            ]
            oldest = self._oldest_kept()
            if any(at == Progress.MISSING and row.since >= oldest for row, at in pairs):
                return self._note_loss()
            kept = self._delete_finished(pairs)
            if stage is Stage.STORED:
                outbox.move([row for row, at in kept if at == Progress.DELAYED], Stage.DELAYED)
            yield [row for row, _ in kept]
            if not self._may_delete or any(at == Progress.UNREAD for _, at in kept[-1:]):
                return

    def _send_cancellations(self) -> Iterator[Step]:
        name, most, after = self._channel.name, cancellation_rows.BATCH, 0
        while True:
            send_by = monotonic() + SEND_WITHIN
            if not (rows := outbox.oldest(name, Stage.CANCEL, most, after)):
                return
            entries = _entries(whole := self._whole(rows))
            deadline = min(send_by, self._deadline())
            dues, delayed, repeats = cancellation_rows.send(self._channel, entries, deadline)
            stages = self._progress([row.entry.receipt for row in delayed]) if delayed else []
            if Progress.MISSING in self._progress([each.receipt for each in entries]):
                continue  # Redis has just lost them, so `stages` may not show what is cancelled.
            pairs = zip(delayed, stages, strict=True)
            if gone := repeats + [row for row, at in pairs if at == Progress.FINISHED]:
                outbox.delete(gone)
                receipts.forget(self._channel, [row.entry for row in gone], self._deadline())
            self.look_for_loss()  # Before these become the newest rows, and speak for all.
            # A Redis that goes back to an earlier state may have the message and not the news.
            longest = max(row.since for row in whole) + int(self._channel.dedup_ttl * 1000)
            outbox.keep_until(whole, longest if any(dues) else 0)
            yield Step(len(whole))
            after = whole[-1].pk
            if len(whole) == len(rows) < most:
                return

    def _whole(self, rows: list[Row]) -> list[Row]:
        """Return the rows before the first that is damaged, or raise if there are none."""
        if not (whole := list(takewhile(lambda row: row.entry, rows))):
            name = self._channel.name
            raise OperationError(f"Outbox row {rows[0].pk} on {name!r} is damaged: delete it.")
        return whole

    def _send_batch(
        self, rows: list[Row], lost: bool, send_by: float
    ) -> tuple[int, Exception | None]:
        """Return how many of the rows, from the first on, are now in Redis, and any refusal."""
        whole = self._whole(rows)
        stages: list[int] = [Progress.MISSING] * len(whole)
        if not self._is_relaying:
            stages = self._progress([entry.receipt for entry in _entries(whole)])
        # Past DEDUP_TTL, the log could no longer tell whether a lost message has had its effects.
        oldest = self._oldest_kept() if lost else 0
        missing = [
            row
            for row, at in zip(whole, stages, strict=True)
            if at == Progress.MISSING and row.since >= oldest
        ]
        count, error = self._admit(missing, lost, send_by) if missing else (0, None)
        end = whole.index(missing[count]) if count < len(missing) else len(whole)
        if any(row.is_delayed for row in missing):
            # A repeat of a known id is finished at once, and must not be set aside.
            stages = self._progress([entry.receipt for entry in _entries(whole)])
        kept = self._delete_finished(list(zip(whole[:end], stages, strict=False)))
        # These are about to speak for the SCHEDULED rows, which are not read again until due.
        has_delays = any(row.is_delayed for row in whole)
        if has_delays and not lost and self._finds_loss(self._newest_receipts()):
            raise _StartOver
        outbox.note_sent([row for row, _ in kept])
        return end, error

    def _admit(self, rows: list[Row], lost: bool, send_by: float) -> tuple[int, Exception | None]:
        """Send as many as one script takes. Return how many, and why the next was refused."""
        for _ in self._send_cancellations():  # Those that committed along with these rows.
            pass
        careful = self._channel.ordering_key or not self._is_relaying
        earlier = self._newest_receipts() if careful else []
        # In this order, a loss shows in one or the other, even if another relay has just noted it.
        if careful and not lost and outbox.newest(self._channel.name, Stage.LOST):
            raise _StartOver
        size = count = 0
        while count < len(rows) and size < admission.CHUNK_BYTES:
            size += rows[count].size + admission.DELAY_BYTES * rows[count].is_delayed
            count += 1
        rows, bodies = rows[:count], outbox.large_bodies(rows[:count])
        if len(bodies) < sum(row.size > outbox.SMALL_BODY for row in rows):
            raise _StartOver
        entries = _entries(rows)
        for row, entry in zip(rows, entries, strict=True):
            entry.body = bodies.get(row.pk, entry.body)
        deadline, oldest = min(send_by, self._deadline()), self._oldest_kept()
        ahead = cancellation_rows.ahead_of(self._channel, entries, Stage.STORED)
        earlier += [each.receipt for each in ahead if each.details.published >= oldest]
        # Lost ones are among the rows. Admission passes over them, since they then have receipts.
        cancellation_rows.send(self._channel, entries, deadline)
        earlier += [each.receipt for each in entries if type(each) is Cancellation]
        if not (result := admission.admit_rows(self._channel, entries, earlier, deadline)):
            self._note_loss()
            raise _StartOver
        self._sent += result.accepted - len(result.duplicates)
        self._is_relaying = result.accepted == BATCH and not result.duplicates
        if result.accepted < count:
            return result.accepted, admission.backlog_full(self._channel, result)
        return count, None

    def _delete_finished(self, pairs: list[tuple[Row, int]]) -> list[tuple[Row, int]]:
        """Return the rest."""
        oldest = self._oldest_kept()
        spent = [row for row, at in pairs if at == Progress.FINISHED or row.since < oldest]
        if not (spent and self._may_delete):
            return pairs
        try:
            receipts.spend(self._channel, _entries(spent), self._deadline())
        except NotConfirmed:
            self._may_delete = False  # A replica is behind, which must not hold up the sending.
            return pairs
        outbox.delete(spent)
        receipts.forget(self._channel, _entries(spent), self._deadline())
        gone = {row.pk for row in spent}
        return [(row, at) for row, at in pairs if row.pk not in gone]

    def _finds_loss(self, newest: list[str]) -> bool:
        if is_lost := bool(newest) and Progress.MISSING in self._progress(newest):
            self._note_loss()
        return is_lost

    def _note_loss(self) -> None:
        if count := outbox.move_all_to_lost(name := self._channel.name):
            text = "Redis has lost messages of %s. Offering its %d outbox rows again."
            logger.warning(text, name, count, extra=about(name))

    def _newest_receipts(self) -> list[str]:
        stages = (Stage.STORED, Stage.DELAYED, Stage.SCHEDULED)
        rows = [row for stage in stages for row in outbox.newest(self._channel.name, stage)]
        oldest = self._oldest_kept()  # An older row may rightly have no receipt.
        return [entry.receipt for entry in _entries([row for row in rows if row.since >= oldest])]

    def _oldest_kept(self) -> float:
        return (time.time() - self._channel.dedup_ttl) * 1000

    def _progress(self, names: Sequence[str]) -> list[int]:
        return receipts.progress(self._channel, names, self._deadline())

    def _deadline(self) -> float:
        return monotonic() + self._patience


def unsent(name: str, channel: Channel | None) -> Unsent | None:
    """Count the rows that Redis lacks. Without a `channel` to ask about, count all that it may."""
    count, times = 0, []
    for stage in UNSENT:
        after = 0
        while rows := outbox.oldest(name, stage, BATCH, after):
            after, entries = rows[-1].pk, _entries(rows)
            stages = receipts.progress(channel, [e.receipt for e in entries]) if channel else []
            sent = {e.receipt for e, at in zip(entries, stages, strict=False) if at}
            count += len(rows) - sum(each.receipt in sent for each in entries)
            times += [each.details.published for each in entries if each.receipt not in sent][:1]
            if not sent:  # Then hardly any of the rest are, and there may be millions.
                count += outbox.count(name, stage, after)
                break
    return Unsent(count, min(times, default=int(time.time() * 1000))) if count else None


def _entries(rows: Sequence[Row]) -> list[Entry]:
    return [row.entry for row in rows if row.entry]
