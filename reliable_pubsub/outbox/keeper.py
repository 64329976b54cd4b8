"""
Looks after the outbox rows of a process that runs no relay, such as a web server's.

Requests send their own rows, and sweep now and then. A thread does what is left: it tries again
after a failure, notices that Redis has lost data, and tidies once requests have stopped. It asks
only Redis, and opens a database connection just for as long as it has work.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from django.db import Error, connections

from ..conf import environment, get_config
from ..conf.environment import Environment
from ..content.records import Entry
from ..exceptions import BrokerError
from ..runtime import forks
from ..telemetry.log import log_recovered
from ..telemetry.tracing import untraced
from ..transport.client import PATIENCE
from .relay import Relay

REQUEST_PATIENCE = 1.0  # The longest that a request waits for an answer after its commit.
REQUEST_WORK = 0.25  # How long it goes on with rows that are not its own.
SLOW_FAILURE = 0.25
POLL_INTERVAL = 1.0


class Keeper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._kept: dict[Relay, Environment] = {}  # With where their rows were written.
        self._is_running = False
        # Once Redis has been slow, requests leave it to the thread, until that finds it quick.
        self._slow: set[Relay] = set()
        self._quick: set[Relay] = set()

    def expect(self, own: Relay, callback: object) -> None:
        """Call this after a commit, whose callback may never come: an earlier one may raise."""
        own.uncalled.add(callback)
        self._keep(own)

    def send(self, own: Relay, entries: Sequence[Entry] | None, rows: int) -> None:
        """
        Send committed rows, but never fail the caller, and never hold it up for long.

        Without `entries` they are read from the table. While Redis takes them, at least as many are
        sent as the caller wrote: its process may be about to end.
        """
        started = monotonic()
        own.unswept += rows
        if self._slow and own not in self._quick:
            own.is_behind = True
        else:
            try:
                if entries and own.send_from_memory(entries, REQUEST_PATIENCE):
                    rows = 0
                if rows or own.needs_sweep():
                    self._sweep_in_request(own, rows)
            except Exception as error:
                own.failed(error)
            self._note_speed(own, started)
        self._keep(own)

    def _sweep_in_request(self, own: Relay, rows: int) -> None:
        until = monotonic() + REQUEST_WORK
        for done, _ in own.sweep(REQUEST_PATIENCE, thorough=False):
            if (rows := rows - done) <= 0 and monotonic() > until:
                own.is_behind = True
                return

    def _note_speed(self, own: Relay, started: float) -> None:
        if own.is_behind and monotonic() - started > SLOW_FAILURE:
            self._slow.add(own)
            self._quick.discard(own)
        elif self._slow:
            self._slow.discard(own)
            self._quick = self._quick | {own} if self._slow else set()

    def _keep(self, own: Relay) -> None:
        if own not in self._kept or not self._is_running:
            here = environment.current()
            if not (here.shares_database or own.is_behind):
                return
            with self._lock, suppress(RuntimeError):  # The process is ending, or out of threads.
                self._kept[own] = here
                if not self._is_running:
                    threading.Thread(target=self._run, name="pubsub-outbox", daemon=True).start()
                    self._is_running = True
        if own.is_behind and not own.outage.failing:
            self._wake.set()

    @untraced()
    def _run(self) -> None:
        while True:
            self._wake.wait(POLL_INTERVAL)
            self._wake.clear()
            with self._lock:
                for own in [each for each in self._kept if not self._is_wanted(each)]:
                    del self._kept[own]
                    self._slow.discard(own)
                if not (kept := self._kept.copy()):
                    self._is_running = False
                    return
            for own, origin in kept.items():
                with environment.pinned(origin):
                    self._see_to(own)
            with suppress(Error):
                connections.close_all()

    def _is_wanted(self, own: Relay) -> bool:
        if self._kept[own] is not environment.current() or not own.has_rows:
            return False
        is_current = get_config().channels.get(own.channel.name) is own.channel
        return is_current and (own.is_behind or self._kept[own].shares_database)

    def _see_to(self, own: Relay) -> None:
        started, sent = monotonic(), 0
        try:
            if own.needs_connection():
                for _, new in own.sweep(PATIENCE, thorough=True):
                    sent, started = sent + new, monotonic()
        except Exception as error:
            # While no row is known to wait, an outage of Redis is not the outbox's trouble.
            if own.is_behind or not isinstance(error, BrokerError):
                own.failed(error)
        log_recovered(own.channel.name, sent, "interval")
        self._note_speed(own, started)
        if own.is_behind and not own.outage.failing:
            self._wake.set()


get_keeper = forks.per_process(Keeper)
