"""Ends a process in which a receiver keeps the interpreter lock, and so stops the watchdog too."""

import faulthandler
import os
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from ...conf import Channel, get_config

LEAST_MARGIN = 5.0

# A forked child would wait, as it exits, for a timer thread that it doesn't have.
if hasattr(os, "register_at_fork"):  # Not on Windows, where preflight must get to say so.
    os.register_at_fork(before=faulthandler.cancel_dump_traceback_later)


def limit(channels: Sequence[Channel]) -> float | None:
    """Return how long receivers may keep the lock before the process counts as hung, if ever."""
    timeouts = [each.handler_timeout or 0 for each in channels]
    if not all(timeouts):
        return None
    return max(timeouts) + max(get_config().lease, LEAST_MARGIN)


class HangTimer:
    """
    A timer outside the interpreter, which prints every stack and exits with code 1.

    It would also end a process that was merely suspended. So it is set only while receivers run,
    and to more than the longest HANDLER_TIMEOUT.
    """

    def __init__(self, limit: float | None, is_working: Callable[[], bool]) -> None:
        self._limit = limit
        self._is_working = is_working
        self._lock = threading.Lock()
        self._renew_at = 0.0  # Zero while the timer is off.

    def arm(self) -> None:
        """Call this before a receiver starts."""
        with self._lock:
            if not self._renew_at:
                self._renew()

    def put_off(self) -> None:
        """Call this often: a thread that can do so shows that the lock is not being kept."""
        with self._lock:
            if 0 < self._renew_at < monotonic():
                self._renew()

    def cancel(self) -> None:
        if self._renew_at:
            self._renew_at = 0
            faulthandler.cancel_dump_traceback_later()

    def _renew(self) -> None:
        if self._limit and self._is_working():
            self._renew_at = monotonic() + 1
            faulthandler.dump_traceback_later(self._limit, file=2, exit=True)
        else:
            self.cancel()
