"""Clears up after dead processes: their messages in Redis, and orphans' exit statuses."""

import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from time import monotonic

from django.template.defaultfilters import pluralize

from ....broker import upkeep
from ....conf import Channel, get_config
from ....exceptions import BrokerError
from ....telemetry.log import about, logger
from ...threads import spawn

RETRY_INTERVAL = 0.2


class Freer:
    """Each dead consumer gets a thread, so that the parent never waits for Redis."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = channels
        self._threads: list[threading.Thread] = []

    def free(self, consumer: str) -> None:
        self._threads = [each for each in self._threads if each.is_alive()]
        self._threads.append(spawn("free", lambda: self._keep_trying(consumer)))

    def wait(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))

    def _keep_trying(self, consumer: str) -> None:
        left = self._channels
        deadline = monotonic() + get_config().lease  # From then on, any consumer frees them.
        while True:
            left = [channel for channel in left if not _free(channel, consumer)]
            if not left or monotonic() >= deadline:
                return
            time.sleep(RETRY_INTERVAL)


def _free(channel: Channel, consumer: str) -> bool:
    """Return whether Redis has done it."""
    try:
        count = upkeep.free(channel, None, dead_consumer=consumer)
    except BrokerError:
        return False  # The consumers log an outage.
    if count:
        text = "Freed %d message%s on %s that %s had leased."
        logger.info(
            text, count, pluralize(count), channel.name, consumer, extra=about(channel.name)
        )
    return True


def reap_orphans(besides: Collection[int]) -> None:
    """PID 1 inherits every process whose parent has died, and each stays a zombie until reaped."""
    if not hasattr(os, "waitid"):  # macOS, where we are never PID 1.
        return
    with suppress(ChildProcessError):
        while found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if found.si_pid in besides:
                return
            os.waitpid(found.si_pid, os.WNOHANG)
