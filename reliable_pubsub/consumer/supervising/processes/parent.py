"""A parent's life, from top to bottom. It runs no receiver, and its loop waits for nothing."""

import math
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import monotonic

import msgspec
from django.core.management.base import CommandError

from ....conf import Channel
from ....runtime.backoff import backoff
from ....telemetry.log import logger
from ....telemetry.meter import Meter
from ...waker import Waker
from ..stalls import PAUSE
from ..watchdog import EXIT_TIMEOUT, STOPPING
from .launch import CommandLine
from .process import Process
from .protocol import Orders
from .remains import Freer, reap_orphans

TICK = 0.05
FIRST_DELAY = 0.1
LONGEST_DELAY = 30.0  # For a child that can't start.
LONGEST_CRASH_DELAY = 2.0  # For one that could. A message may be to blame, and others wait.
STEADY_AFTER = 10.0
FREEING_PATIENCE = 0.5


@dataclass(eq=False)
class Place:
    """One of the `--processes`."""

    process: Process | None = None
    start_at: float = 0
    failures: int = 0  # In a row.
    was_ready: bool = False


class Parent:
    def __init__(
        self,
        command: CommandLine,
        orders: Orders,
        channels: Sequence[Channel],
        *,
        processes: int,
        reaps_orphans: bool,
        meter: Meter | None,
        on_ready: Callable[[], None],
        on_alive: Callable[[], None],
        on_child_exit: Callable[[int], None],
    ) -> None:
        self._command, self._orders, self._meter = command, orders, meter
        self._on_ready, self._on_alive, self._on_child_exit = on_ready, on_alive, on_child_exit
        self._reaps_orphans, self._freer = reaps_orphans, Freer(channels)
        self._places = [Place() for _ in range(processes)]
        self._now, self._looked_at = 0.0, monotonic()
        self._is_ready = self._is_stopping = self._was_signalled = False
        self._error: CommandError | None = None

    def run(self) -> None:
        with closing(Waker()) as waker, waker.catching_signals():
            try:
                while any(each.process or each.start_at < math.inf for each in self._places):
                    for place in self._places:
                        self._look_after(place)
                    self._announce()
                    if self._reaps_orphans:
                        reap_orphans(besides=[each.pid for each in self._processes()])
                    self._wait(waker)
            finally:
                for process in self._processes():
                    process.kill()
                    self._clear_up(process)
                self._freer.wait(FREEING_PATIENCE)
        if self._error:
            raise self._error

    def _processes(self) -> list[Process]:
        return [each.process for each in self._places if each.process]

    def _wait(self, waker: Waker) -> None:
        poller = select.poll()
        poller.register(waker.socket, select.POLLIN)
        for process in self._processes():
            if process.is_connected:  # Only its death ends the wait. Reports can lie for a tick.
                poller.register(process.socket, select.POLLHUP)
        poller.poll(TICK * 1000)
        # While we stood still the children may have too, so that time is not held against them.
        before, self._looked_at = self._looked_at, monotonic()
        self._now += min(self._looked_at - before, PAUSE)
        for number in waker.wait_for_stops(0):
            if self._was_signalled:
                sys.exit(128 + number)
            self._was_signalled = True
            self._stop()
            logger.info(STOPPING)

    def _stop(self, error: CommandError | None = None) -> None:
        self._is_stopping, self._error = True, self._error or error
        for place in self._places:
            place.start_at = math.inf
        for process in self._processes():
            process.stop(self._now)

    def _look_after(self, place: Place) -> None:
        if (process := place.process) is None:
            if self._now >= place.start_at:
                self._start(place)
            return
        process.poll(self._now)  # First, so that a dead one's last reports are read.
        for report in process.read(self._now):
            place.was_ready |= report.is_ready
            if self._meter:
                self._meter.add(report.counts)
            if report.moved:
                self._on_alive()
        if process.exit_code is None:
            process.end_if_hung(self._now)
        else:
            place.process, place.start_at = None, math.inf
            self._clear_up(process)
            self._follow_exit(place, process)

    def _start(self, place: Place) -> None:
        try:
            place.process = Process(self._command, self._orders, self._now)
        except OSError as error:  # Memory or process ids may be short for a while.
            text = f"A process can't be started: {error}."
            if self._is_ready and not self._orders.burst:
                logger.error("%s Next try in %.3g s.", text, self._back_off(place, LONGEST_DELAY))
            else:
                self._stop(CommandError(text))

    def _announce(self) -> None:
        if not (self._is_ready or self._is_stopping) and all(p.was_ready for p in self._places):
            self._is_ready = True
            # Later children load the code that is on disk then, which a deploy may have changed.
            self._orders = msgspec.structs.replace(self._orders, fingerprint="")
            self._on_ready()

    def _clear_up(self, process: Process) -> None:
        process.socket.close()
        if process.report.name:
            self._freer.free(process.report.name)
        self._on_child_exit(process.pid)

    def _follow_exit(self, place: Place, process: Process) -> None:
        report, code = process.report, process.exit_code
        failure = CommandError(
            report.error or f"Process {process.pid} {process.fate}.",
            returncode=EXIT_TIMEOUT if code == EXIT_TIMEOUT else 1,
        )
        if self._is_stopping:
            self._error = self._error or (failure if code == EXIT_TIMEOUT else None)
        elif report.error and not (self._is_ready and self._has_ready_child()):
            self._stop(failure)
        elif not any(each.was_ready for each in self._places):
            self._stop(CommandError(f"Process {process.pid} {process.fate} before it was ready."))
        elif not self._orders.burst or (code == 0 and report.outgrew and report.has_fetched):
            self._replace(place, process)
        elif code or not report.is_ready:  # A burst must end, so its crashes are not made good.
            self._error = self._error or failure
        elif report.outgrew:
            self._error = CommandError("--max-memory leaves a consumer no room. Raise the limit.")

    def _has_ready_child(self) -> bool:
        return any(each.report.is_ready for each in self._processes())

    def _replace(self, place: Place, process: Process) -> None:
        report = process.report
        is_orderly = process.exit_code == 0 and not process.has_hung
        if (is_orderly and report.has_fetched) or self._now > process.ready_at + STEADY_AFTER:
            place.failures = 0
        delay = self._back_off(place, LONGEST_CRASH_DELAY if report.is_ready else LONGEST_DELAY)
        log = logger.info if is_orderly else logger.error
        when = f"in {delay:.3g} s" if delay else "now"
        cause = report.error and f" {report.error}"
        log("Process %d %s. Another starts %s.%s", process.pid, process.fate, when, cause)
        if self._meter:
            reason = "memory" if report.outgrew and is_orderly else "exit"
            self._meter.count(("replaced", "", "", "hang" if process.has_hung else reason))

    def _back_off(self, place: Place, longest: float) -> float:
        delay = backoff(place.failures, FIRST_DELAY, longest) if place.failures else 0
        place.start_at, place.failures = self._now + delay, place.failures + 1
        return delay
