"""
The threads with which any process may become a sweeper.

A watcher asks Redis whether each database's sweeper lives. Only if one doesn't, it starts a thread
that tries for the seats, and that keeps a database connection for as long as it has any.
"""

import atexit
import math
import threading
import time
from collections.abc import Hashable, Mapping
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db import connections

from ...broker import sweepers
from ...broker.inspection.servers import refusal
from ...broker.sweepers import WakeUp
from ...conf import Channel, environment, get_config
from ...db import health
from ...db.tables import outbox_table
from ...exceptions import BrokerError
from ...runtime import forks
from ...runtime.waker import Waker
from ...signals import messages_recovered
from ...telemetry.log import Outage, log_recovered, logger
from ...telemetry.tracing import untraced
from ...transport.subscription import Subscription
from ..tables import databases
from .sweeper import Sweeper, look_interval

LAST_WORK = 2.0  # Seconds for which a process that ends goes on with the rows that wait.
REPORT_INTERVAL = 10.0  # Seconds between reports, while a long recovery goes on.
# Seconds until another look at a database that has no outbox: the usual one, and any other.
LOOK_FOR_TABLES, LOOK_FOR_OTHER_TABLES = 5.0, 60.0


class _Service:
    """The threads for one set of settings. They end when those change, as in tests."""

    def __init__(self) -> None:
        self.config, self._environment = get_config(), environment.current()
        self.failed_servers: dict[Hashable, Channel] = {}  # Each with a channel to try it by.
        self.databases: dict[str, _Database] = {}
        self.last_work_until: float | None = None  # Set once the process ends.
        self.has_looked = threading.Event()
        self._wake = threading.Event()
        self._outage = Outage("No sweeper can start in this process")
        self._watcher = self.spawn("pubsub-outbox", self._watch)

    @property
    def is_wanted(self) -> bool:
        try:  # Every request asks, and suppress() is slower.
            return self.last_work_until is None and get_config() is self.config
        except ImproperlyConfigured:
            return False

    def spawn(self, name: str, function: Any) -> threading.Thread:
        def run() -> None:
            with environment.pinned(self._environment), untraced():
                function()

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def wake(self) -> None:
        self._wake.set()

    def stop(self, last_work: float) -> None:
        self.last_work_until = monotonic() + last_work
        self.wake()
        self._watcher.join(last_work + 1)

    def _watch(self) -> None:
        is_first_look = True  # Even a process that is already ending takes that one.
        while is_first_look or self.is_wanted:
            is_first_look = False
            self._wake.clear()
            self._look()
            if not self.has_looked.is_set() and all(
                each.has_begun for each in self.databases.values()
            ):
                self.has_looked.set()
            self._wake.wait(look_interval() if self.is_wanted else 0)
        for database in self.databases.values():
            database.finish()

    def _look(self) -> None:
        try:
            self._try_failed_servers()
            self._look_at_databases()
        except BrokerError:
            pass  # Nothing can be sent, and whoever tries to send reports it.
        except Exception as error:  # Such as a router's. No other thread would take our place.
            if self.is_wanted:  # A process that is ending can start no thread.
                self._outage.failed(error)
        else:
            self._outage.ended()

    def _try_failed_servers(self) -> None:
        for server, channel in list(self.failed_servers.items()):
            if not refusal(channel):
                del self.failed_servers[server]
                for database in self.databases.values():
                    database.hurry(WakeUp(channel.name, 0))
                sweepers.wake(WakeUp(channel.name, 0))

    def _look_at_databases(self) -> None:
        for alias in databases.candidates():
            if alias not in self.databases:
                self.databases = self.databases | {alias: _Database(self, alias)}
            self.databases[alias].try_for_seats()


class _Database:
    def __init__(self, service: _Service, alias: str) -> None:
        self.look_after = 0.0
        self.has_begun = False  # It has done what waited at first, or has found that it needn't.
        self._service, self._alias = service, alias
        self._sweeper = Sweeper(alias, service.config.select())
        self._outage = Outage(f"The outbox in database {alias!r} can't be swept")
        self._thread: threading.Thread | None = None
        self._waker: Waker | None = None
        self._hurried: set[str] = set()
        self._report_at = 0.0
        self._timer_due = math.inf  # The earliest that a publisher has told of, in seconds.

    def try_for_seats(self) -> None:
        is_running = self._thread and self._thread.is_alive()
        if not is_running and monotonic() >= self.look_after and self._sweeper.may_get_a_seat():
            self._thread = self._service.spawn("pubsub-sweeper", self._run)

    def hurry(self, wake_up: WakeUp) -> None:
        """Any thread may call this."""
        if wake_up.timer_due:
            self._timer_due = min(self._timer_due, wake_up.timer_due / 1000)
        else:
            self._hurried.add(wake_up.channel)
        if waker := self._waker:
            waker.wake()

    def finish(self) -> None:
        if waker := self._waker:
            waker.wake()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        is_usual = self._alias == outbox_table.alias
        pause = LOOK_FOR_TABLES if is_usual else LOOK_FOR_OTHER_TABLES
        try:
            if not (
                connections[self._alias].settings_dict["AUTOCOMMIT"]
                and databases.has_outbox(self._alias)
            ):
                self.look_after = monotonic() + pause
                return
            self._sweeper.take_seats()
            self._outage.ended()
            if self._sweeper.has_seats:
                self._serve()
        except BrokerError:
            pass  # Nothing can be sent, and whoever tries to send reports it.
        except DatabaseError as error:
            self._outage.failed(error)
            self.look_after = monotonic() + (0 if is_usual else LOOK_FOR_TABLES)
        except Exception:
            logger.exception("The sweeper of database %r has failed.", self._alias)
            self.look_after = monotonic() + pause
        finally:
            if self._sweeper.has_seats:
                self._sweeper.resign()
            with suppress(DatabaseError):
                connections.close_all()
            self._note_begun()

    def _serve(self) -> None:
        service, sweeper, reason = self._service, self._sweeper, "startup"
        with (
            closing(Waker()) as self._waker,
            closing(Subscription([sweepers.wake_name()])) as wake_ups,
        ):
            wake_ups.read()  # It subscribes first, so that no timer slips in after the first look.
            while service.is_wanted and sweeper.has_seats:
                hurried = {self._hurried.pop() for _ in range(len(self._hurried))}
                self._timer_due = math.inf
                nap = sweeper.work(hurried)
                if nap or monotonic() >= self._report_at:
                    self._report(reason)
                if nap:
                    reason = "interval"
                    self._note_begun()
                    connections[self._alias].queries_log.clear()
                    health.return_pooled()
                self._nap(monotonic() + nap, wake_ups, self._waker)
            if service.last_work_until and sweeper.has_seats:
                self._do_last_work(service.last_work_until)

    def _do_last_work(self, until: float) -> None:
        """A short process may be the only sweeper that its rows get."""
        if monotonic() < until:
            self._sweeper.work_until_done(
                lambda: monotonic() < until, hurried=self._service.config.channels
            )
            self._report("interval")

    def _nap(self, until: float, wake_ups: Subscription, waker: Waker) -> None:
        while True:
            for _, text in wake_ups.read():
                self.hurry(sweepers.read_wake_up(text))
            waker.clear()
            left = min(until - monotonic(), self._timer_due - time.time())
            if left <= 0 or self._hurried or not self._service.is_wanted:
                return
            wake_ups.wait(left, waker.socket)

    def _report(self, reason: str) -> None:
        self._report_at = monotonic() + REPORT_INTERVAL
        recovered = +self._sweeper.recovered
        self._sweeper.recovered.clear()
        for channel, count in recovered.items():
            log_recovered(channel, count, reason)
            messages_recovered.notify(channel, count=count, reason=reason)

    def _note_begun(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            self._service.wake()


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.service: _Service | None = None


_process = forks.per_process(_Process)


def _running() -> _Service | None:
    service = _process().service
    return service if service and service.is_wanted else None


def start(alias: str | None = None, *, even_in_tests: bool = False) -> None:
    """Let this process become a sweeper. An `alias` is one that is known to have an outbox."""
    service = _running()
    if service:
        database = service.databases.get(alias) if alias else None
        if database and database.look_after:
            database.look_after = 0
    elif even_in_tests or environment.current().shares_database:
        with _process().lock, suppress(RuntimeError):  # The process is ending, or out of threads.
            _process().service = _running() or _Service()


def start_for_request(**kwargs: Any) -> None:
    """Timers must fire where the only process is a web server, even before it publishes."""
    if _process().service is None:
        with suppress(ImproperlyConfigured):  # That is no reason to fail every request.
            if any(channel.outbox for channel in get_config().channels.values()):
                start()


def wait_until_begun(timeout: float) -> None:
    if service := _running():
        service.has_looked.wait(timeout)


@atexit.register
def stop(last_work: float = LAST_WORK) -> None:
    """Resign, so that another process takes over at once."""
    if service := _running():
        service.stop(last_work)


def wake_own(wake_up: WakeUp) -> None:
    """This process's sweeper may not have subscribed yet."""
    service = _running()
    for database in service.databases.values() if service else ():
        database.hurry(wake_up)


def awaited() -> Mapping[Hashable, Channel]:
    """Return the Redis servers that have failed a request, and have not worked since."""
    service = _running()
    return service.failed_servers if service else {}


def await_recovery(server: Hashable, channel: Channel) -> None:
    if service := _running():
        service.failed_servers[server] = channel
