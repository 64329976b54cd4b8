"""Gets to Redis what it lacks, older messages first: lost rows, NEW ones, timers, and feeds."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from time import monotonic

from msgspec.structs import replace

from ...broker import admission
from ...broker.constants import MISSING_RECEIPT
from ...broker.receipts import DataLost, Survey
from ...content.records import Entry
from ...exceptions import OperationError
from ...runtime.clock import now_in_ms
from ...transport.client import PATIENCE
from ..tables import rows, timers
from ..tables.rows import BATCH, Row
from ..tables.seats import News, Progress
from .feeder import Feeder
from .ledger import Ledger

# A process that was frozen must not send a row after its receipt has been forgotten.
SEND_WITHIN = admission.RESEND_WINDOW / 2
# For this long, a NEW row is left to its request, which first runs its other on_commit callbacks.
GRACE = 2.0


class Relay:
    def __init__(self, ledger: Ledger) -> None:
        self.recovered = 0  # Rows that were new to Redis, timers aside. The caller resets it.
        self._ledger, self._connection, self._channel = ledger, ledger.connection, ledger.channel
        self._sightings: deque[tuple[float, int]] = deque()  # Times, with the last NEW row then.
        self._ripe_to = 0  # NEW rows up to this primary key are no longer left to their requests.
        self._fired: set[str] = set()  # The receipts of NEW rows that have no request.
        self._walk: tuple[int, int] | None = None  # Among NEW rows: the last one read, and the end.
        self._resent_to = (0, 0)  # An era, and a position in it.
        self._feeder = Feeder(ledger)

    def next_due(self, news: News) -> int | None:
        """Return when a timer or a feed next has work, in ms."""
        times = (news.next_due, self._feeder.next_due(news))
        return min((each for each in times if each is not None), default=None)

    def notice(self, news: News, is_hurried: bool) -> None:
        """Call this with every piece of news, even while Redis is down."""
        now, last = monotonic(), news.last_new_pk
        if last is not None and not (self._sightings and self._sightings[-1][1] == last):
            self._sightings.append((now, last))
        while self._sightings and (is_hurried or self._sightings[0][0] + GRACE <= now):
            self._ripe_to = max(self._ripe_to, self._sightings.popleft()[1])

    def send_some(self, news: News) -> bool:
        """Return whether there is more to send at once."""
        if self._ledger.notes.lost:
            self._walk = None
            self._resend_some()
            return True
        if self._walk is None and news.last_new_pk is not None:
            # A row that is written from now on may follow one that commits behind our back.
            self._walk = rows.FIRST_PK, news.last_new_pk
        if self._walk and self._send_some_new(*self._walk):
            return True
        has_fired = self._fire_timers(news)
        fed = self._feeder.feed_some(news)
        self._fired.update(fed or ())
        return has_fired or fed is not None

    def _fire_timers(self, news: News) -> bool:
        if news.next_due is None or news.next_due > now_in_ms():
            return False
        with self._ledger.transaction():
            fired = timers.fire_due(self._connection, self._channel)
        self._fired.update(fired)
        return bool(fired)

    def _send_some_new(self, after_pk: int, last_pk: int) -> bool:
        self._walk, send_by = None, monotonic() + SEND_WITHIN
        batch = rows.new(self._connection, self._channel.name, after_pk, last_pk)
        if not batch:
            return False
        survey = self._survey(batch)
        missing = _missing(batch, survey)
        ripe = self._ripe_among(missing)
        if not self._send_and_settle(batch, survey, ripe, send_by):
            return True
        self._fired.difference_update(row.receipt for row in ripe)
        if len(batch) == BATCH and len(ripe) == len(missing) and batch[-1].pk < last_pk:
            self._walk = batch[-1].pk, last_pk
        return self._walk is not None

    def _ripe_among(self, missing: Sequence[Row]) -> list[Row]:
        """Leave fresh rows to their requests, and with them whatever follows under their keys."""
        ripe, waiting_keys = [], set()
        for row in missing:
            is_ripe = row.pk <= self._ripe_to or row.receipt in self._fired
            if is_ripe and row.key_hash not in waiting_keys:
                ripe.append(row)
            elif row.key_hash is not None:
                waiting_keys.add(row.key_hash)
        return ripe

    def _resend_some(self) -> None:
        # The last era goes first: its rows are those that had been sent again so far.
        lost, send_by = self._ledger.notes.lost, monotonic() + SEND_WITHIN
        era = max(lost)
        after = self._resent_to[1] if self._resent_to[0] == era else 0
        batch = rows.of_era(self._connection, self._channel.name, era, after)
        if not batch:
            self._ledger.save(lost={each: lost[each] for each in lost if each != era})
            return
        survey, needed, needless = self._survey(batch), list[Row](), list[Row]()
        for row in _missing(batch, survey):
            is_finished = survey.groups and set(survey.groups) <= set(_finishers(row, lost[era]))
            (needless if is_finished else needed).append(row)
        if self._send_and_settle(batch, survey, needed, send_by, lost[era]):
            self._ledger.delete(needless)
            self._resent_to = era, batch[-1].position

    def _survey(self, batch: Sequence[Row]) -> Survey:
        return self._ledger.survey(receipts=[row.receipt for row in batch])

    def _send_and_settle(
        self,
        batch: Sequence[Row],
        survey: Survey,
        to_send: Sequence[Row],
        send_by: float,
        progress_when_lost: Progress | None = None,
    ) -> bool:
        """
        Send some of the batch. Then place or delete all of it that Redis has.

        Return False if some must be sent again: a failover can lose them and keep the checkpoint.
        """
        refusal = None
        if to_send:
            refusal = self._send(to_send, send_by, progress_when_lost)
            survey = self._survey(batch)
        self._settle(batch, survey, progress_when_lost or {})
        if refusal:
            raise refusal
        return set(to_send).isdisjoint(_missing(batch, survey))

    def _send(
        self, to_send: Sequence[Row], send_by: float, progress_when_lost: Progress | None
    ) -> Exception | None:
        """Return why some were not sent, if that is so."""
        by_pk, earlier = {row.pk: row for row in to_send}, list[str]()
        for stored in rows.load(self._connection, to_send, admission.CHUNK_BYTES):
            whole = list(takewhile(lambda each: each.entry, stored))
            entries = [each.entry for each in whole if each.entry]
            if progress_when_lost is not None:
                for each, entry in zip(whole, entries, strict=True):
                    self._mark_as_resent(entry, _finishers(by_pk[each.pk], progress_when_lost))
            refusal = self._admit(entries, earlier, send_by) if entries else None
            if refusal:
                return refusal
            earlier = [entries[-1].receipt] if entries else earlier
            if len(whole) < len(stored):
                pk, name = stored[len(whole)].pk, self._channel.name
                return OperationError(f"Outbox row {pk} on {name!r} is damaged: delete it.")
        return None

    def _mark_as_resent(self, entry: Entry, finishers: list[str]) -> None:
        first_sent_at = max(entry.details.published, entry.details.due) / 1000
        is_late = first_sent_at + self._channel.dedup_ttl < time.time()
        entry.details = replace(entry.details, finished_by=" ".join(finishers), is_late=is_late)

    def _admit(
        self, entries: Sequence[Entry], earlier: list[str], send_by: float
    ) -> Exception | None:
        deadline, checkpoint = min(send_by, monotonic() + PATIENCE), self._ledger.checkpoint
        result = admission.admit_rows(
            self._channel, entries, deadline, earlier=earlier, checkpoint=checkpoint
        )
        if result is None:
            raise DataLost
        duplicates = set(result.duplicates)
        new = [entries[index] for index in range(result.accepted) if index not in duplicates]
        self.recovered += sum(entry.receipt not in self._fired for entry in new)
        if result.accepted < len(entries):
            return admission.backlog_full(self._channel, result)
        return None

    def _settle(self, batch: Sequence[Row], survey: Survey, progress_when_lost: Progress) -> None:
        found = list(zip(batch, survey.positions, survey.finished, strict=True))
        has_finished = any(is_finished and position for _, position, is_finished in found)
        may_delete = has_finished and self._ledger.is_confirmed()
        done, positions, finishers = [], {}, {}
        for row, position, is_finished in found:
            is_duplicate = position == 0
            if is_duplicate or (is_finished and may_delete):
                done.append(row)
            elif position != MISSING_RECEIPT:
                positions[row.pk] = position
                if progress_when_lost:  # That goes with its era, and Redis may lose the row again.
                    finishers[row.pk] = " ".join(_finishers(row, progress_when_lost))
        if positions:
            with self._ledger.transaction():
                rows.place(self._connection, self._ledger.notes.era, positions)
                rows.note_finishers(self._connection, finishers)
        self._ledger.delete(done)


def _missing(batch: Sequence[Row], survey: Survey) -> list[Row]:
    pairs = zip(batch, survey.positions, strict=True)
    return [row for row, position in pairs if position == MISSING_RECEIPT]


def _finishers(row: Row, progress: Progress) -> list[str]:
    in_its_era = {group for group, done in progress.items() if done.has_finished(row.position)}
    return sorted(in_its_era.union((row.finished_by or "").split()))
