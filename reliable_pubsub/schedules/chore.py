"""Runs the scheduler: on a thread in a consumer, once in a burst, and in a test's own time."""

import heapq
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from django.db import Error as DatabaseError
from django.db import connections

from ..conf import environment, get_config
from ..db import health
from ..db.tables import VENDORS, outbox_table
from ..db.transactions import open_transactions
from ..exceptions import OperationError
from ..outbox.sweeping.sweeper import look_interval
from ..runtime.chores import Step
from ..telemetry.log import Outage
from ..telemetry.tracing import untraced
from . import listed, targets
from .listed import Schedule, Schedules
from .scheduler import Scheduler

STOP_PATIENCE = 1.0
# Seconds until a process without schedules tries again. It may have no use for a database at all.
IDLE_RETRY = 60.0


class _Thread(threading.Thread):
    def __init__(self, schedules: Schedules) -> None:
        super().__init__(name="pubsub-schedules", daemon=True)
        self.stopping = threading.Event()
        self._schedules, self._environment = schedules, environment.current()
        self._outage = Outage("The schedules wait")

    def run(self) -> None:
        with environment.pinned(self._environment), untraced():
            scheduler, nap = Scheduler(self._schedules, is_burst=False), 0.0
            while not self.stopping.wait(nap):
                nap = self._work(scheduler)
            scheduler.resign()
            _close_connections()

    def _work(self, scheduler: Scheduler) -> float:
        try:
            nap = scheduler.work()
        except Exception as error:
            had_a_part = self._schedules or scheduler.is_seated
            if had_a_part:
                self._outage.failed(error)
            scheduler.resign()
            nap = look_interval() if had_a_part else IDLE_RETRY
        else:
            self._outage.ended()
        if scheduler.is_seated:
            health.refresh()  # A task's back end or a signal's receiver may use other databases.
            health.return_pooled()
        else:
            _close_connections()
        return nap


def _close_connections() -> None:
    with suppress(DatabaseError):
        connections.close_all()


class _Schedules:
    _thread: _Thread | None = None

    def start(self) -> None:
        if _may_have_schedules():
            self._thread = _Thread(listed.read())
            self._thread.start()

    def stop(self) -> None:
        """Resign, so that another process takes over at once."""
        if thread := self._thread:
            thread.stopping.set()
            thread.join(STOP_PATIENCE)

    def catch_up(self) -> None:
        # A test's burst must not depend on the time of day, and a transaction may be rolled back.
        if not environment.current().shares_database or open_transactions():
            return
        if _may_have_schedules():
            scheduler = Scheduler(schedules := listed.read(), is_burst=True)
            try:
                with untraced():
                    scheduler.work_off()
            except (DatabaseError, OperationError):
                if schedules:
                    raise
            finally:
                scheduler.resign()

    def foresee(self, start: float) -> Iterator[Step]:
        each_ones = [_steps(each, int(start * 1000)) for each in listed.read().values()]
        yield from heapq.merge(*each_ones, key=lambda step: step.due)


SCHEDULES = _Schedules()


def _may_have_schedules() -> bool:
    """Tell whether this release has any, or an earlier one can have had."""
    config, connection = get_config(), connections[outbox_table.alias]
    has_database = connection.vendor in VENDORS and connection.settings_dict["AUTOCOMMIT"]
    return bool(config.schedules or (config.group and has_database))


def _steps(schedule: Schedule, tick: int) -> Iterator[Step]:
    while True:
        tick = schedule.timing.after(tick)
        yield Step(tick / 1000, partial(targets.send, [(schedule.target, schedule.name, tick)]))
