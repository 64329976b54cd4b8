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
from ....runtime.waker import Waker
from ....telemetry.log import logger
from ....telemetry.meter import Meter
from ..stalls import SHORTEST_STALL
from ..watchdog import EXIT_TIMEOUT, STOPPING
from .launch import CommandLine
from .process import Process
from .protocol import Orders
from .remains import Freer, reap_orphans

TICK = 0.05
FIRST_DELAY = 0.1
LONGEST_DELAY = 30.0  # For a child that can't start.
# For a child that did start. One message may have killed it, and the others should not wait.
LONGEST_CRASH_DELAY = 2.0
STEADY_AFTER = 10.0
FREEING_PATIENCE = 0.5


@dataclass(eq=False)
class Slot:
    """One of the `--processes`."""

    process: Process | None = None
    start_at: float = 0  # When its next process starts. Infinite if none is planned.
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
        self._command = command
        self._orders = orders
        self._meter = meter
        self._on_ready = on_ready
        self._on_alive = on_alive
        self._on_child_exit = on_child_exit
        self._reaps_orphans = reaps_orphans
        self._freer = Freer(channels)
        self._slots = [Slot() for _ in range(processes)]
        self._now = 0.0  # Our own clock, which leaves out the time for which we stood still.
        self._looked_at = monotonic()
        self._is_ready = False
        self._is_stopping = False
        self._was_signalled = False
        self._error: CommandError | None = None

    def run(self) -> None:
        with closing(Waker()) as waker, waker.catching_signals():
            try:
                while any(each.process or each.start_at < math.inf for each in self._slots):
                    for slot in self._slots:
                        self._look_after(slot)
                    self._announce_if_ready()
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
        return [each.process for each in self._slots if each.process]

    def _wait(self, waker: Waker) -> None:
        poller = select.poll()
        poller.register(waker.socket, select.POLLIN)
        for process in self._processes():
            if process.is_connected:  # Wake for its death only. Reports can wait for a tick.
                poller.register(process.socket, select.POLLHUP)
        poller.poll(TICK * 1000)
        # While we stood still the children may have too, so that time is not held against them.
        before, self._looked_at = self._looked_at, monotonic()
        self._now += min(self._looked_at - before, SHORTEST_STALL)
        for number in waker.wait_for_stops(0):
            if self._was_signalled:
                sys.exit(128 + number)
            self._was_signalled = True
            self._stop()
            logger.info(STOPPING)

    def _stop(self, error: CommandError | None = None) -> None:
        self._is_stopping = True
        self._error = self._error or error
        for slot in self._slots:
            slot.start_at = math.inf
        for process in self._processes():
            process.stop(self._now)

    def _look_after(self, slot: Slot) -> None:
        process = slot.process
        if process is None:
            if self._now >= slot.start_at:
                self._start(slot)
            return
        process.poll(self._now)  # First, so that a dead one's last reports are read.
        for report in process.read(self._now):
            slot.was_ready |= report.is_ready
            if self._meter:
                self._meter.add(report.counts)
            if report.moved:
                self._on_alive()
        if process.exit_code is None:
            process.end_if_hung(self._now)
        else:
            slot.process = None
            slot.start_at = math.inf
            self._clear_up(process)
            self._follow_exit(slot, process)

    def _start(self, slot: Slot) -> None:
        try:
            slot.process = Process(self._command, self._orders, self._now)
        except OSError as error:  # Memory or process ids may be short for a while.
            text = f"A process can't be started: {error}."
            if self._is_ready and not self._orders.burst:
                delay = self._plan_start(slot, LONGEST_DELAY)
                logger.error("%s Next try in %.3g s.", text, delay)
            else:
                self._stop(CommandError(text))

    def _announce_if_ready(self) -> None:
        if self._is_ready or self._is_stopping:
            return
        if all(slot.was_ready for slot in self._slots):
            self._is_ready = True
            # Later children load the code that is on disk then, which a deploy may have changed.
            self._orders = msgspec.structs.replace(self._orders, fingerprint="")
            self._on_ready()

    def _clear_up(self, process: Process) -> None:
        process.socket.close()
        if process.report.name:
            self._freer.free(process.report.name)
        self._on_child_exit(process.pid)

    def _follow_exit(self, slot: Slot, process: Process) -> None:
        """Decide between replacing the process, stopping all, and doing neither."""
        if self._is_stopping:
            if process.exit_code == EXIT_TIMEOUT:
                self._error = self._error or _error_of(process)
        elif process.report.error and not (self._is_ready and self._has_ready_child()):
            self._stop(_error_of(process))
        elif not any(each.was_ready for each in self._slots):
            self._stop(CommandError(f"Process {process.pid} {process.fate} before it was ready."))
        elif self._orders.burst:
            self._follow_exit_in_burst(slot, process)
        else:
            self._replace(slot, process)

    def _follow_exit_in_burst(self, slot: Slot, process: Process) -> None:
        """A burst must end, so only a process that did some work and outgrew is replaced."""
        report = process.report
        if process.exit_code or not report.is_ready:
            self._error = self._error or _error_of(process)
        elif report.outgrew and report.has_fetched:
            self._replace(slot, process)
        elif report.outgrew:
            self._error = CommandError("--max-memory leaves a consumer no room. Raise the limit.")

    def _has_ready_child(self) -> bool:
        return any(each.report.is_ready for each in self._processes())

    def _replace(self, slot: Slot, process: Process) -> None:
        report = process.report
        is_orderly = process.exit_code == 0 and not process.has_hung
        was_steady = self._now > process.ready_at + STEADY_AFTER
        if was_steady or (is_orderly and report.has_fetched):
            slot.failures = 0
        delay = self._plan_start(slot, LONGEST_CRASH_DELAY if report.is_ready else LONGEST_DELAY)
        log = logger.info if is_orderly else logger.error
        when = f"in {delay:.3g} s" if delay else "now"
        cause = f" {report.error}" if report.error else ""
        log("Process %d %s. Another starts %s.%s", process.pid, process.fate, when, cause)
        if self._meter:
            self._meter.count(("replaced", "", "", _why_replaced(process)))

    def _plan_start(self, slot: Slot, longest_delay: float) -> float:
        """Return the delay, which grows with each failure in a row."""
        delay = backoff(slot.failures, FIRST_DELAY, longest_delay) if slot.failures else 0
        slot.start_at = self._now + delay
        slot.failures += 1
        return delay


def _error_of(process: Process) -> CommandError:
    return CommandError(
        process.report.error or f"Process {process.pid} {process.fate}.",
        returncode=EXIT_TIMEOUT if process.exit_code == EXIT_TIMEOUT else 1,
    )


def _why_replaced(process: Process) -> str:
    if process.has_hung:
        return "hang"
    if process.report.outgrew and process.exit_code == 0:
        return "memory"
    return "exit"
