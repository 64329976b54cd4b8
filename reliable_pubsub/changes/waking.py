"""
Wakes the sweeper when this process has written to a listed model's table.

It only saves time: the triggers miss nothing, and the sweeper looks once a second in any case.
It watches statements, since signals would miss update(), and would slow Django's deletions down.
"""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from ..conf import Channel, Config, environment, get_config
from ..exceptions import BrokerError
from ..outbox import sending
from ..outbox.sweeping import background
from ..runtime import forks, private
from ..telemetry.tracing import untraced
from . import listed, migrating, triggers

GAP = 0.06  # Seconds between a process's wake-ups.
# The sweeper is told of work that is overdue, as of a timer. It then looks, but keeps its rest.
LONG_AGO = 1
_WRITE = re.compile(
    r"""\s*(?:INSERT(?:\ OR)?(?:\ IGNORE)?\ INTO|UPDATE|DELETE\ FROM|DELETE)\s+
        (?:"[^"]+"\.)?["`]?([^"`\s(]+)""",
    re.VERBOSE | re.IGNORECASE,
)


def watch(connection: Any, **kwargs: Any) -> None:
    """Receive connection_created."""
    wrappers = connection.execute_wrappers
    with suppress(ImproperlyConfigured):  # That is no reason to refuse a connection.
        is_used = any(channel.models for channel in get_config().channels.values())
        if is_used and not any(isinstance(each, _Watch) for each in wrappers):
            wrappers.insert(0, _Watch(connection))  # Others are popped off the end.


class _Watch:
    """It sees every statement, so it looks up as little as it can."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._epoch: object = None
        self._awaiting_commit: set[Channel] = set()

    @cached_property
    def _channels_by_table(self) -> Mapping[str, set[Channel]]:
        try:
            return _channels_by_table(get_config())
        except ImproperlyConfigured:
            return {}

    def __call__(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        result = execute(sql, *args)
        # A test has no sweeper, and may count the on_commit() callbacks.
        found = _WRITE.match(sql) if isinstance(sql, str) else None
        if found and environment.current().shares_database:
            for channel in self._channels_by_table.get(found[1].lower(), ()):
                if self._connection.in_atomic_block:
                    self._wake_after_commit(channel)
                else:
                    self._wake(channel)
        return result

    def _wake_after_commit(self, channel: Channel) -> None:
        connection = self._connection
        if self._epoch is not (epoch := private.commit_epoch(connection)):
            self._epoch, self._awaiting_commit = epoch, set()
        if channel not in self._awaiting_commit:
            self._awaiting_commit.add(channel)
            connection.on_commit(partial(self._wake, channel))

    def _wake(self, channel: Channel) -> None:
        bell = _bell()
        # During migrations, the models may not fit the tables yet.
        if channel not in bell.pending and not migrating.is_under_way(self._connection):
            background.start(self._connection.alias)
            bell.ring(channel)


@lru_cache(maxsize=1)
def _channels_by_table(config: Config) -> dict[str, set[Channel]]:
    found = defaultdict(set)
    for each in listed.everywhere():
        for source in each.sources:
            found[triggers.bare_name(source.table)].add(config.channels[each.channel])
    return found


class _Bell:
    """Calls Redis from a thread of its own, so that no write waits for it."""

    def __init__(self) -> None:
        self.pending: set[Channel] = set()
        self._rung = threading.Event()
        with suppress(RuntimeError):  # The process is ending, or out of threads.
            threading.Thread(target=self._run, name="pubsub-changes", daemon=True).start()

    def ring(self, channel: Channel) -> None:
        self.pending.add(channel)
        self._rung.set()

    def _run(self) -> None:
        with environment.pinned(environment.PRODUCTION), untraced():
            while self._rung.wait():
                self._rung.clear()
                for _ in range(len(self.pending)):
                    with suppress(BrokerError, ImproperlyConfigured):
                        sending.wake_sweeper(self.pending.pop(), timer_due=LONG_AGO)
                time.sleep(GAP)


_bell = forks.per_process(_Bell)
