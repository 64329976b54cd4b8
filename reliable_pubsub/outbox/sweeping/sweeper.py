"""One process's bid to sweep one database: it takes the seats that are free, and sweeps those."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from django.db import Error as DatabaseError
from django.db import connections

from ...broker import sweepers
from ...broker.sweepers import WakeUp
from ...conf import Channel, get_config
from ...content.identity import new_id
from ...exceptions import BrokerError
from ...telemetry.log import Outage
from ...transport import location
from ..tables import databases, seats
from ..tables.seats import Deposed, News, Seat
from .ledger import Ledger
from .sweep import Sweep

LONGEST_NAP = 1.0
SHORTEST_NAP = 0.01  # While a timer is due, and a request has it locked.

_outages: WeakKeyDictionary[Channel, Outage] = WeakKeyDictionary()


def outage_of(channel: Channel) -> Outage:
    return _outages.setdefault(channel, Outage(f"The outbox of {channel.name} waits"))


def look_interval() -> float:
    config = get_config()
    return min(LONGEST_NAP, config.recovery_interval, config.lease / 5)


def redis_digest() -> str:
    """Return what a seat notes of its holder's Redis."""
    config = get_config()
    address = f"{location.describe(config)} {config.prefix}".encode()
    return hashlib.blake2b(address, digest_size=16).hexdigest()


@dataclass
class _Turn:
    """When a channel's sweep takes its next step."""

    sweep: Sweep
    has_more: bool = True
    resting_until: float = 0  # After an error.


class Sweeper:
    """Used by one thread at a time. An `urgent` one does what waits, and then resigns."""

    def __init__(self, alias: str, channels: Sequence[Channel], *, urgent: bool = False) -> None:
        config = get_config()
        self.alias, self.name = alias, new_id()[:16]
        self.recovered = Counter[str]()  # By channel. The caller resets it, as it does `errors`.
        self.errors: dict[str, Exception] = {}
        self._channels = {channel.name: channel for channel in channels}
        self._is_urgent = urgent
        # The rest of LEASE is for another process to notice, and to take over.
        self._term, self._lease = 0.7 * config.lease, config.lease
        self._redis = redis_digest()
        self._turns: dict[str, _Turn] = {}
        self._peers: set[str] | None = None  # The holders of the other seats, once that is known.
        self._look_at = self._renew_at = 0.0

    @property
    def has_seats(self) -> bool:
        return bool(self._turns)

    @property
    def ledgers(self) -> list[Ledger]:
        return [turn.sweep.ledger for turn in self._turns.values()]

    @property
    def _connection(self) -> Any:
        return connections[self.alias]

    # Seats.

    def may_get_a_seat(self) -> bool:
        """Ask Redis alone, so that any number of processes can wait for a seat at no cost."""
        return self._peers is None or sweepers.alive(self._peers) != self._peers

    def take_seats(self) -> None:
        connection, self._peers = self._connection, None
        sweepers.announce(self.name, self._term)
        found = seats.read(connection, self._channels)
        if len(found) < len(self._channels):
            seats.create(connection, set(self._channels) - {seat.channel for seat in found})
            found = seats.read(connection, self._channels)
        alive = sweepers.alive({seat.holder for seat in found if seat.holder})
        free = [
            seat
            for seat in found
            if seat.channel not in self._turns and self._may_take(seat, alive)
        ]
        if free:
            if not self.has_seats:  # The terms that begin now need no renewal yet.
                self._renew_at = monotonic() + self._term / 3
            seats.take(connection, free, self.name, self._redis, self._term)
            found, identity = (
                seats.read(connection, self._channels),
                databases.read_identity(connection),
            )
            for seat in found:
                if seat.holder == self.name and seat.channel not in self._turns:
                    ledger = Ledger(connection, self._channels[seat.channel], seat, self._term)
                    self._turns[seat.channel] = _Turn(Sweep(ledger, identity))
        self._peers = {seat.holder for seat in found if seat.channel not in self._turns}

    def _may_take(self, seat: Seat, alive: Collection[str]) -> bool:
        if seat.redis not in ("", self._redis):
            # Its own installation has the first claim, as in the middle of a deploy.
            return seat.expired_for >= (0 if self._is_urgent else self._lease)
        is_gone = seat.holder not in alive or seat.holder == self.name or seat.expired_for > 0
        return is_gone or self._is_urgent

    def resign(self) -> None:
        had_seats, self._turns, self._peers = self.has_seats, {}, None
        if had_seats:
            with suppress(DatabaseError):
                seats.resign(self._connection, self.name)
        with suppress(BrokerError):
            sweepers.withdraw(self.name)
            if had_seats:
                sweepers.wake(WakeUp("", 0))

    def keep_seats(self) -> None:
        """It stays on while Redis is down, so that no other installation takes its rows."""
        if monotonic() >= self._renew_at:
            self._renew_at = monotonic() + self._term / 3
            seats.renew(self._connection, self.name, self._term)
            with suppress(BrokerError):
                sweepers.announce(self.name, self._term)

    # Work.

    def work(self, hurried: Collection[str] = ()) -> float:
        """Take a step on each channel that needs one. Return the seconds until the next round."""
        is_regular = monotonic() >= self._look_at
        if is_regular:
            self._look_at = monotonic() + look_interval()
            self._look_around()
        self.keep_seats()
        news = seats.news(self._connection, self.name)
        nap = math.inf
        for name in list(self._turns):
            if name in news:
                is_hurried = self._is_urgent or name in hurried
                nap = min(nap, self._take_turn(name, news[name], is_regular, is_hurried))
                self.keep_seats()
            else:
                self._lose_seat(name)
        return min(nap, max(self._look_at - monotonic(), 0))

    def work_until_done(
        self, carry_on: Callable[[], bool] = lambda: True, hurried: Collection[str] = ()
    ) -> None:
        """Do all that can be done now. A channel that fails is left at that."""
        self._look_at = 0
        self.work(hurried)
        while any(turn.has_more for turn in self._turns.values()) and carry_on():
            self.work(hurried)

    def _look_around(self) -> None:
        with suppress(BrokerError):
            sweepers.announce(self.name, self._term)
            if not self._is_urgent and self.may_get_a_seat():
                self.take_seats()

    def _lose_seat(self, name: str) -> None:
        del self._turns[name]
        outage_of(self._channels[name]).ended()
        self._peers = None

    def _take_turn(self, name: str, news: News, is_regular: bool, is_hurried: bool) -> float:
        """Return the seconds until the channel needs another."""
        turn = self._turns[name]
        turn.sweep.relay.notice(news, is_hurried)
        if monotonic() < turn.resting_until:
            return math.inf
        due = turn.sweep.relay.next_due(news)
        until_due = math.inf if due is None else due / 1000 - time.time()
        if is_regular or is_hurried or turn.has_more or until_due <= 0:
            self._step(name, turn, news)
        if turn.has_more:
            return 0
        return until_due if until_due > 0 else max(-until_due / 2, SHORTEST_NAP)

    def _step(self, name: str, turn: _Turn, news: News) -> None:
        channel, relay, started = self._channels[name], turn.sweep.relay, monotonic()
        turn.has_more = False
        try:
            turn.has_more = turn.sweep.step(news)
        except Deposed:
            self._lose_seat(name)
        except Exception as error:
            if isinstance(error, DatabaseError) and not self._connection.is_usable():
                raise
            # A server that hangs must not take all of the other channels' time.
            took = monotonic() - started
            turn.resting_until = (
                math.inf if self._is_urgent else started + max(2 * took, look_interval() / 2)
            )
            # While nothing waits, an outage of Redis is not the outbox's trouble.
            if _has_work(news) or not isinstance(error, BrokerError):
                self.errors[name] = error
                outage_of(channel).failed(error)
        else:
            outage_of(channel).ended()
        self.recovered[name] += relay.recovered
        relay.recovered = 0


def _has_work(news: News) -> bool:
    now = time.time() * 1000
    is_due = any(due is not None and due <= now for due in (news.next_due, news.feed_due))
    return is_due or news.last_new_pk is not None or news.has_former_rows
