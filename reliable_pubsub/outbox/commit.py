"""Keeps a transaction's messages in memory, so that its commit can send them without a query."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from ..conf import Channel
from ..content.records import Entry
from ..db.boundary import has_failed_transaction
from ..runtime import private
from . import relay
from .keeper import get_keeper
from .sweep import SEND_WITHIN

MOST_BYTES = 8 * 1024 * 1024


class _Watch:
    """
    Sees a connection's queries and commits, and counts the failures and partial rollbacks.

    After either, a commit may have kept fewer rows than were written, though Django calls every
    callback: PostgreSQL turns the commit of a failed transaction into a rollback, and Django
    doesn't follow savepoints that are made by hand.
    """

    def __init__(self, connection: Any) -> None:
        self.mishaps = 0
        self.written: dict[Channel, _Written] = {}
        self._connection = connection
        connection.execute_wrappers.insert(0, self)  # Others are popped off the end.
        private.around_commit(connection, self._commit)

    def __call__(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        if type(sql) is str and sql[:16].lstrip()[:8].upper() == "ROLLBACK":
            self.mishaps += 1
        try:
            return execute(sql, *args)
        except BaseException:
            self.mishaps += 1
            raise

    def _commit(self, commit: Callable[[], None]) -> None:
        if self.written and has_failed_transaction(self._connection):  # As by a fetch, or COPY.
            self.mishaps += 1
        try:
            commit()
        finally:
            while self.written:
                _, written = self.written.popitem()
                get_keeper().expect(written.relay, written)


class _Written:
    """What one transaction has published on one channel. It is the commit's callback."""

    def __init__(self, channel: Channel, connection: Any, watch: _Watch) -> None:
        self.relay, self._watch, self._mishaps = relay.of(channel), watch, watch.mishaps
        self._entries: list[Entry] = []
        self._rows = self._bytes = 0
        self._send_by = monotonic() + SEND_WITHIN
        if connection.in_atomic_block:  # With autocommit off there are no callbacks.
            connection.on_commit(self)
        self.epoch = private.commit_epoch(connection)

    def add(self, entries: Sequence[Entry]) -> None:
        self._rows += len(entries)
        self._bytes += sum([len(each.body) + 200 for each in entries])
        if self._bytes <= MOST_BYTES:
            self._entries += entries

    def __call__(self) -> None:
        is_sure = self._watch.mishaps == self._mishaps and monotonic() < self._send_by
        entries = self._entries if is_sure and len(self._entries) == self._rows else None
        self._entries, self.epoch = [], None
        self.relay.uncalled.discard(self)
        get_keeper().send(self.relay, entries, self._rows)


def send_on_commit(connection: Any, channel: Channel, entries: Sequence[Entry]) -> None:
    """Call this after writing the entries' rows. One callback sends for many publish() calls."""
    found = [each for each in connection.execute_wrappers if type(each) is _Watch]
    watch = found[0] if found else _Watch(connection)
    written = watch.written.get(channel)
    if written is None or written.epoch is not private.commit_epoch(connection):
        written = watch.written[channel] = _Written(channel, connection, watch)
    written.add(entries)
