"""What a sweeper knows of one channel, and the only ways in which it asks Redis and saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from msgspec.structs import replace

from ...broker import receipts
from ...broker.receipts import DataLost, Survey
from ...conf import Channel
from ...transport.round_trip import NotConfirmed
from ..tables import rows, seats
from ..tables.rows import Row
from ..tables.seats import Notes, Seat

REPLICA_PATIENCE = 1.5
PAUSE_FOR_REPLICAS = 5.0


class Ledger:
    def __init__(self, connection: Any, channel: Channel, seat: Seat, term: float) -> None:
        self.connection, self.channel, self.notes = connection, channel, seat.notes
        # All that the tables and the notes say of Redis is true while Redis has this.
        self.checkpoint = seat.checkpoint
        self._sweeper, self._term = seat.holder, term
        self._confirm_after = 0.0

    @property
    def has_own_checkpoint(self) -> bool:
        return self.checkpoint.startswith(self._sweeper)

    @property
    def is_waiting_for_replicas(self) -> bool:
        return monotonic() < self._confirm_after

    def glance(self, **question: Any) -> Survey:
        """Survey Redis, or raise DataLost. Use survey() instead if the answer will be saved."""
        notes = self.notes
        return receipts.survey(
            self.channel,
            self._sweeper,
            self.checkpoint,
            notes.groups,
            pauses=notes.pauses,
            **question,
        )

    def survey(self, **question: Any) -> Survey:
        found = self.glance(**question)
        self.checkpoint = found.checkpoint
        return found

    def is_confirmed(self) -> bool:
        """
        Tell whether a replica has all that we have surveyed.

        A failover could otherwise bring back a message that we take for finished, after the later
        ones of its key are gone for good.
        """
        if self.is_waiting_for_replicas:
            return False
        deadline = monotonic() + REPLICA_PATIENCE
        try:
            is_there = receipts.has_checkpoint(self.channel, self.checkpoint, replicas_by=deadline)
        except NotConfirmed:
            self._confirm_after = monotonic() + PAUSE_FOR_REPLICAS  # Sending must go on meanwhile.
            return False
        if not is_there:
            raise DataLost
        return True

    @contextmanager
    def transaction(self, notes: Notes | None = None) -> Iterator[None]:
        name = self.channel.name
        with seats.sitting(
            self.connection, name, self._sweeper, self._term, self.checkpoint, notes
        ):
            yield
        self.notes = notes or self.notes

    def save(self, **changes: Any) -> None:
        with self.transaction(replace(self.notes, **changes)):
            pass

    def begin_era(self, **changes: Any) -> None:
        """Nothing that was known of Redis holds any more."""
        lost_checkpoint, self.checkpoint = self.checkpoint, ""
        try:
            self.save(era=self.notes.era + 1, progress={}, **changes)
        except BaseException:
            self.checkpoint = lost_checkpoint
            raise

    def delete(self, finished: Sequence[Row]) -> None:
        if finished:
            with self.transaction():
                rows.delete(self.connection, finished)
            receipts.forget(self.channel, [row.receipt for row in finished])
