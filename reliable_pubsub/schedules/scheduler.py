"""One process's part in a service's schedules: it bids for the seat, and ticks while it has it."""

import math
from time import monotonic
from typing import Any

from django.db import connections

from ..conf import get_config
from ..db.tables import outbox_table
from ..exceptions import OperationError
from ..outbox.sweeping.sweeper import look_interval
from ..outbox.tables.seats import Deposed
from ..runtime.clock import now_in_ms
from . import states
from .listed import Schedules, release_of
from .seat import Bid
from .ticking import Ticker


class Scheduler:
    """Used by one thread. One without schedules takes part too, since it may withdraw others'."""

    def __init__(self, schedules: Schedules, *, is_burst: bool) -> None:
        self._service = service = get_config().group or ""
        self._bid = Bid(service, release_of(schedules), is_burst=is_burst)
        self._ticker = Ticker(service, schedules)
        self._look_at = 0.0
        self._due: float = math.inf  # In ms. Nobody else writes ticks, so it needs no polling.

    @property
    def is_seated(self) -> bool:
        return self._bid.is_seated

    @property
    def _connection(self) -> Any:
        return connections[outbox_table.alias]

    def work(self) -> float:
        """Take one step, and return the seconds until the next."""
        try:
            if monotonic() >= self._look_at:
                self._look()
            if self.is_seated and self._due <= now_in_ms():
                with self._bid.transaction(self._connection):
                    self._due = self._ticker.send_due(self._connection) or math.inf
        except Deposed:
            self.resign()
        return max(min(self._look_at - monotonic(), (self._due - now_in_ms()) / 1000), 0)

    def work_off(self) -> None:
        """Send the ticks that are due by now, and none that fall due meanwhile."""
        until = now_in_ms()
        self.work()
        while self._due <= until:
            self.work()

    def resign(self) -> None:
        self._due = math.inf
        self._bid.resign(self._connection)

    def _look(self) -> None:
        if self.is_seated:
            self._bid.keep(self._connection)
        elif self._bid.may_get_the_seat():
            self._try_for_the_seat(self._connection)
        self._bid.announce()
        self._look_at = monotonic() + look_interval()

    def _try_for_the_seat(self, connection: Any) -> None:
        if not states.table.exists(connection.alias):
            raise OperationError(
                f"SCHEDULES needs its table in database {connection.alias!r}: run "
                "`manage.py migrate`."
            )
        if seat := self._bid.find_claimable(connection):
            is_copy = self._bid.is_in_a_copy(seat)
            with self._bid.taking(connection, seat):
                self._ticker.put_in_force(connection, is_copy=is_copy)
                self._due = states.next_due(connection, self._service) or math.inf
