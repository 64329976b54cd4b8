"""Writes a caller's messages to the outbox, and sees to what must follow the commit."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from time import monotonic
from typing import Any

import msgspec
from django.db import transaction

from ..conf import Channel
from ..content.identity import new_id
from ..content.records import Details, Entry
from ..content.timing import Delayed
from ..db import isolation
from ..db.boundary import has_failed_transaction
from ..db.transactions import after_commit
from ..runtime import private
from ..runtime.clock import now_in_ms
from . import sending
from .sweeping import background
from .sweeping.relay import SEND_WITHIN
from .sweeping.sweeper import LONGEST_NAP
from .tables import columns, rows, timers

MOST_BYTES = 8 * 1024 * 1024  # Of a transaction's messages, that are kept in memory.
ENTRY_BYTES = 200  # About, besides the body.


def store(connection: Any, channel: Channel, entries: Sequence[Entry], has_delays: bool) -> None:
    """Write rows and timers in the connection's transaction. With none, they are committed now."""
    columns.refuse_oversized(connection, entries)
    if connection.in_atomic_block:
        _written_on(connection, channel).add(entries, has_delays)
    elif has_delays:  # Timers take several statements.
        with isolation.atomic(connection):
            _written_on(connection, channel).add(entries, has_delays)
    else:
        written = _written_on(connection, channel)
        written.add(entries, has_delays)
        if connection.get_autocommit():
            written.send()


def free_id(
    connection: Any, channel: Channel, name: str, free_in_redis: Callable[[], object]
) -> None:
    """
    Tell Redis after the commit, between the messages written so far and later ones.

    Redis may lose that, so the transaction's next row with this name says it too.
    """
    watch = _watch_of(connection)
    watch.written.pop(channel, None)
    watch.freed[channel, name] = private.commit_epoch(connection)
    with isolation.atomic(connection):  # With autocommit switched off, on_commit() needs a block.
        after_commit(connection, free_in_redis)


class _Written:
    """What one transaction has published on one channel, kept so that sending needs no query."""

    def __init__(self, connection: Any, channel: Channel, watch: "_Watch") -> None:
        self._connection, self._channel, self._watch = connection, channel, watch
        self._mishaps_before = watch.mishaps
        self._send_by = monotonic() + SEND_WITHIN
        self._token = new_id()[:16]
        self._entries: list[Entry] = []
        self._rows = self._bytes = 0
        self._first_due: int | None = None
        self._cursor: Any = None
        self.epoch: object = None  # That of the transaction, while more may be added.

    def add(self, entries: Sequence[Entry], has_delays: bool) -> None:
        if has_delays:
            with transaction.mark_for_rollback_on_error(self._connection.alias):
                entries = self._add_timers(entries)
        if entries:
            self._add_rows(entries)

    def _add_timers(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return what needs an outbox row."""
        delayed = [each for each in entries if isinstance(each, Delayed)]
        instead_of_timers = timers.add(self._connection, self._channel, delayed)
        first_due = min(each.details.due for each in delayed)
        self._first_due = min(first_due, self._first_due or first_due)
        return [each for each in entries if not isinstance(each, Delayed)] + instead_of_timers

    def _add_rows(self, entries: Sequence[Entry]) -> None:
        now = now_in_ms()
        for number, entry in enumerate(entries, self._rows):
            entry.details = _stamped(entry.details, now)
            entry.receipt = f"{now}.{self._token}.{number}"
            self._bytes += len(entry.body) + ENTRY_BYTES
        if self._rows and not self._cursor:  # A new one for each row would take a third longer.
            self._cursor = self._connection.cursor()
        if freed := self._watch.freed:
            epoch = private.commit_epoch(self._connection)
            for entry in entries:
                entry.reuses_id = freed.pop((self._channel, entry.name), None) is epoch
        self._rows += len(entries)
        rows.add(self._connection, self._channel.name, entries, self._cursor)
        if self._bytes <= MOST_BYTES:
            self._entries += entries

    def send(self) -> None:
        entries, self._entries, self.epoch = self._entries, [], None
        self._cursor = None
        is_sure = self._watch.mishaps == self._mishaps_before and monotonic() < self._send_by
        if entries and is_sure and len(entries) == self._rows:
            sending.send(self._connection, self._channel, entries)
        elif self._rows:
            sending.send_from_table(self._connection, self._channel, self._token)
        # The sweeper finds a later timer at its next look.
        if self._first_due and self._first_due / 1000 < time.time() + 2 * LONGEST_NAP:
            sending.wake_sweeper(self._channel, self._first_due)


@lru_cache(maxsize=64)  # A call's entries often have the same.
def _stamped(details: Details, published: int) -> Details:
    return msgspec.structs.replace(details, published=published)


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
        self.freed: dict[tuple[Channel, str], object] = {}  # Names, each with its cancel()'s epoch.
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
        if has_failed_transaction(self._connection):  # As by a fetch, or COPY.
            self.mishaps += 1
        self.written.clear()
        self.freed.clear()
        commit()


def _watch_of(connection: Any) -> _Watch:
    for wrapper in connection.execute_wrappers:
        if type(wrapper) is _Watch:
            return wrapper
    return _Watch(connection)


def _written_on(connection: Any, channel: Channel) -> _Written:
    """One callback sends for all of a transaction's calls, unless a savepoint is rolled back."""
    watch = _watch_of(connection)
    written = watch.written.get(channel)
    if written and written.epoch is private.commit_epoch(connection):
        return written
    background.start(connection.alias)
    written = _Written(connection, channel, watch)
    if connection.in_atomic_block:  # With autocommit just switched off, the sweeper sends.
        after_commit(connection, written.send)
        written.epoch, watch.written[channel] = private.commit_epoch(connection), written
    return written
