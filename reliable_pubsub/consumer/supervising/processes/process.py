"""A child as its parent sees it. Times are on the parent's clock, which skips its own stalls."""

import math
import os
import signal
from contextlib import suppress

import msgspec

from ....conf import get_config
from ....telemetry.flushing import FLUSH_PATIENCE
from ....telemetry.log import logger
from ..watchdog import ABANDON_PATIENCE, EXIT_TIMEOUT
from . import launch, memory
from .protocol import PRINT_STACKS, STOP, ChildReport, Orders

START_PATIENCE = 300.0  # For Django to load.
EXIT_PATIENCE = 10.0  # For the project's exit handlers and threads.
LATE_SILENCE = 1.0  # After the grace period, a child that is silent for this long won't stop.
LONGEST_OVERTIME = ABANDON_PATIENCE + FLUSH_PATIENCE + 1
PRINTING_TIME = 0.2

_read_report = msgspec.json.Decoder(ChildReport).decode


class Process:
    def __init__(self, command: launch.CommandLine, orders: Orders, now: float) -> None:
        self._popen, self.socket = launch.start(command, orders)
        self.socket.setblocking(False)
        self.pid = self._popen.pid
        self.report = ChildReport()  # The latest.
        self.is_connected = True
        self.has_hung = False
        self._grace = orders.grace
        self._unread = b""  # The start of a line that has yet to end.
        self._heard_at = now
        # Each of these is infinite until it is known.
        self.ready_at = math.inf
        self._frozen_at = math.inf
        self._ended_at = math.inf
        self._grace_ends_at = math.inf
        self._kill_at = math.inf

    @property
    def exit_code(self) -> int | None:
        return self._popen.returncode

    def poll(self, now: float) -> None:
        """Note whether it has exited, been frozen or thawed."""
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        except ChildProcessError:  # The project ignores SIGCHLD, or has taken the status.
            self._popen.returncode = 0 if self.report.has_ended else 1
            return
        if not pid:
            return
        if os.WIFSTOPPED(status):
            self._frozen_at = now
        elif os.WIFCONTINUED(status):
            self._frozen_at = math.inf
            self._heard_at = now
        else:
            self._popen.returncode = os.waitstatus_to_exitcode(status)

    def read(self, now: float) -> list[ChildReport]:
        """Never wait: it may have been frozen in the middle of a line."""
        self._receive()
        *lines, self._unread = self._unread.split(b"\n")
        reports = [_read_report(line) for line in lines]
        for report in reports:
            self._note(report, now)
        return reports

    def stop(self, now: float) -> None:
        self._grace_ends_at = min(self._grace_ends_at, now + self._grace)
        with suppress(OSError):
            self.socket.send(STOP)

    def end_if_hung(self, now: float) -> None:
        """Call read() first."""
        is_loading = not self.report.name
        was_told_to_stop = self._grace_ends_at < math.inf
        if (is_loading and was_told_to_stop) or now > self._kill_at:
            self._signal(signal.SIGKILL)
            return
        if self._kill_at < math.inf:  # It is printing its stacks.
            return
        if symptom := self._symptom(now):
            logger.error("Process %d %s, so it is killed.", self.pid, symptom)
            self.has_hung = True
            self._kill_at = now + PRINTING_TIME
            self._signal(signal.SIGKILL if is_loading else PRINT_STACKS)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._popen.wait()

    @property
    def fate(self) -> str:
        code = self.exit_code or 0
        if code < 0 and self.has_hung:
            return "was killed"
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code == EXIT_TIMEOUT:
            return "exited, since a receiver ran past HANDLER_TIMEOUT"
        return f"exited with code {code}"

    def _receive(self) -> None:
        try:
            while data := self.socket.recv(65536):
                self._unread += data
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self.is_connected = False

    def _note(self, report: ChildReport, now: float) -> None:
        before = self.report
        self.report = report
        self._heard_at = now
        if report.is_ready and not before.is_ready:
            self.ready_at = now
        if report.has_ended and not before.has_ended:
            self._ended_at = now
        if report.is_stuck and not before.is_stuck:
            logger.error("Process %d has a loop that is stuck, so it is stopped.", self.pid)
            self.has_hung = True
            self.stop(now)
        if report.outgrew and not before.outgrew:
            text = "Process %d has grown to %s, past --max-memory. It ends after its messages."
            logger.warning(text, self.pid, memory.in_words(report.outgrew))

    def _symptom(self, now: float) -> str | None:
        silence = now - self._heard_at
        overtime = now - self._grace_ends_at
        if now > self._frozen_at + get_config().lease:  # Peers may have its messages by now.
            return "has been frozen for longer than LEASE"
        if silence > self._longest_silence():
            return f"has not answered for {silence:.0f} s"
        if overtime > LONGEST_OVERTIME or (overtime > 0 and silence > LATE_SILENCE):
            return "has not stopped within the grace period"
        if now > self._ended_at + EXIT_PATIENCE:
            return "has stopped, but doesn't exit"
        return None

    def _longest_silence(self) -> float:
        if not self.report.name:
            return START_PATIENCE
        return self.report.longest_silence or math.inf

    def _signal(self, number: int) -> None:
        if self.exit_code is None:  # Until we have its status, no other process can get its id.
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
