"""Ends a process in which a handler keeps the interpreter lock, and so stops the watchdog too."""

import faulthandler
import os
from collections.abc import Iterable
from time import monotonic

from ..conf import Channel

LEAST_MARGIN = 5.0

# A child would wait, as it exits, for a timer thread that it doesn't have.
os.register_at_fork(before=faulthandler.cancel_dump_traceback_later)


class Backstop:
    """
    A timer outside the interpreter, which prints every stack and exits with code 1.

    It can't tell such a handler from a frozen process, so it allows the longest time-out and more.
    """

    def __init__(self, channels: Iterable[Channel], lease: float) -> None:
        timeouts = [channel.handler_timeout or 0 for channel in channels]
        self._limit = max(timeouts) + max(lease, LEAST_MARGIN) if all(timeouts) else None
        self._due = 0.0

    def put_off(self) -> None:
        if self._limit and monotonic() > self._due:
            self._due = monotonic() + 1
            faulthandler.dump_traceback_later(self._limit, file=2, exit=True)

    def cancel(self) -> None:
        faulthandler.cancel_dump_traceback_later()
