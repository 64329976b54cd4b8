"""
Chooses the one process that sends a service's ticks. The seat goes to the newest release.

Here a release is a value of SCHEDULES, and the newest is the one whose first process started last.
The seat is a row like a sweeper's, so a holder that was frozen and replaced changes nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from django.db import Error as DatabaseError

from ..broker import sweepers
from ..conf import get_config
from ..content.identity import new_id
from ..exceptions import BrokerError
from ..outbox.sweeping import copies
from ..outbox.sweeping.sweeper import redis_digest
from ..outbox.tables import databases, seats
from ..outbox.tables.seats import Deposed, Notes, Seat
from .listed import release_of

NO_SCHEDULES = release_of({})  # Every service begins with this release.
RELEASES_KEPT = 16
# In LEASEs. A release whose processes are back sooner than this has only been restarted.
RELEASE_LASTS = 6
DATABASE_KNOWN_FOR = 30 * 86400


class Bid:
    """One process's bid for the seat. That of a burst never displaces a live process."""

    def __init__(self, service: str, release: str, *, is_burst: bool) -> None:
        self.is_seated = False
        self._service, self._release, self._is_burst = service, release, is_burst
        self._seat_name = f"{{schedules}} {service}"  # No channel's name has braces.
        self._name, self._redis = new_id()[:16], redis_digest()
        self._lease = get_config().lease
        self._term = 0.7 * self._lease
        self._renew_at = self._announce_at = 0.0
        self._database = ""  # Its identity, once that has been read.
        # What the last look at the database has found, if it needs no other yet.
        self._holder: str | None = None
        self._is_unused = False
        self._is_arriving = not is_burst and self._is_first_of_its_release()

    # What Redis shows. All of these keys are only hints, and the database has the last word.

    def _release_key(self) -> str:
        return f"{self._service}:release:{self._release}"

    def _database_key(self, identity: str) -> str:
        """It shows that this Redis has served the service's schedules in that database."""
        return f"{self._service}:database:{identity}"

    def _is_first_of_its_release(self) -> bool:
        try:
            return not sweepers.alive([self._release_key()])
        except BrokerError:
            return False

    def announce(self) -> None:
        """Call this at every look, so that the keys are soon back after a loss of Redis."""
        with suppress(BrokerError):
            if self.is_seated:
                sweepers.announce(self._name, self._term)
                sweepers.announce(self._database_key(self._database), DATABASE_KNOWN_FOR)
            if monotonic() >= self._announce_at and not (self._is_arriving or self._is_burst):
                sweepers.announce(self._release_key(), RELEASE_LASTS * self._lease)
                self._announce_at = monotonic() + self._lease

    def may_get_the_seat(self) -> bool:
        """Ask Redis alone, so that waiting processes cost the database nothing."""
        try:
            if self._is_unused:
                self._is_unused = not sweepers.alive([self._database_key(self._database)])
                return not self._is_unused
            return not (self._holder and sweepers.alive([self._holder]))
        except BrokerError:
            return not self._is_unused

    # What the database decides.

    def find_claimable(self, connection: Any) -> Seat | None:
        """Return the seat if this process may take it now."""
        is_first_look, self._holder = not self._database, None
        seat = self._read(connection)
        self._database = databases.read_identity(connection)
        if not seat and self._release == NO_SCHEDULES and is_first_look:
            self._is_unused, self._is_arriving = True, False  # It has nothing to withdraw.
            return None
        if not seat:
            seats.create(connection, [self._seat_name])
            [seat] = seats.read(connection, [self._seat_name])
        if self._may_take(seat):
            return seat
        if _releases(seat)[-1] == self._release:
            self._is_arriving = False
        self._holder = seat.holder
        return None

    def _read(self, connection: Any) -> Seat | None:
        return next(iter(seats.read(connection, [self._seat_name])), None)

    def _may_take(self, seat: Seat) -> bool:
        is_free = seat.holder in ("", self._name) or seat.expired_for > 0
        is_abandoned = seat.expired_for >= self._lease
        if self._is_burst:
            return is_free
        if seat.redis not in ("", self._redis):  # Such as a laptop on production's database.
            return is_abandoned
        if _releases(seat)[-1] == self._release:
            return is_free
        # An older release leaves time for the newest one's other processes to take over.
        return self._is_newer_than_all(seat) or is_abandoned

    def _is_newer_than_all(self, seat: Seat) -> bool:
        return self._is_arriving or self._release not in _releases(seat)

    def is_in_a_copy(self, seat: Seat) -> bool:
        """As for the outbox: the database is a new one, and Redis knows nothing of the old."""
        if not copies.is_unknown_database(seat.notes, self._database):
            return False
        return not sweepers.alive([self._database_key(each) for each in seat.notes.databases])

    @contextmanager
    def taking(self, connection: Any, seat: Seat) -> Iterator[None]:
        """Take the seat, and run the block as its first transaction. Or raise Deposed."""
        known = copies.known_databases(seat.notes, self._database)
        notes = Notes(releases=self._releases_under_us(seat), databases=known)
        seats.take(connection, [seat], self._name, self._redis, self._term)
        self.is_seated, self._renew_at = True, monotonic() + self._term / 3
        with self.transaction(connection, notes):
            yield
        self._is_arriving = False
        self.announce()

    def _releases_under_us(self, seat: Seat) -> list[str]:
        releases = _releases(seat)
        if self._is_burst:
            return releases
        if self._is_newer_than_all(seat):
            others = [each for each in releases if each != self._release]
            return [*others, self._release][-RELEASES_KEPT:]
        return releases[: releases.index(self._release) + 1]  # Any later one was rolled back.

    @contextmanager
    def transaction(self, connection: Any, notes: Notes | None = None) -> Iterator[None]:
        with seats.sitting(connection, self._seat_name, self._name, self._term, "", notes):
            yield

    def keep(self, connection: Any) -> None:
        """Renew the term when it is time. Raise Deposed if another process has the seat."""
        if monotonic() >= self._renew_at:
            self._renew_at = monotonic() + self._term / 3
            seats.renew(connection, self._name, self._term)
            if not (seat := self._read(connection)) or seat.holder != self._name:
                raise Deposed

    def resign(self, connection: Any) -> None:
        if self.is_seated:
            self.is_seated = False
            with suppress(DatabaseError):
                seats.resign(connection, self._name)
            with suppress(BrokerError):
                sweepers.withdraw(self._name)


def _releases(seat: Seat) -> list[str]:
    return seat.notes.releases or [NO_SCHEDULES]
