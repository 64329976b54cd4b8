"""Shares SQLite's one write lock between a consumer and the project's own transactions."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import OperationalError
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from ..conf import get_config
from ..runtime import private
from .tables import aliases_in_use, seat_table

LONGEST_TURN = 1.0
GAP = 0.12  # A writer that waits for the lock tries again at least every 0.1 s.
DEFAULT_TIMEOUT = 5.0  # That of Python's sqlite3.


@receiver(connection_created)
def _wait_for_the_write_lock(connection: Any, **kwargs: Any) -> None:
    """
    Make IMMEDIATE the default `transaction_mode` of a database that we write to.

    Otherwise a transaction that has read can't wait for another writer, or follow one in WAL mode:
    its first write fails at once with "database is locked". No care on the writer's side helps.
    """
    if connection.vendor == "sqlite" and not connection.is_in_memory_db():
        # Settings and routers that raise do so again where they are needed. Connecting must work.
        with suppress(Exception):
            if _is_written_to(connection.alias):
                private.default_to_immediate(connection)


def _is_written_to(alias: str) -> bool:
    is_any_swept = any(channel.outbox for channel in get_config().channels.values())
    return alias in aliases_in_use() or (is_any_swept and seat_table.exists(alias))


class WriteTurns:
    """
    Leaves gaps between a process's logged transactions.

    SQLite keeps no queue of writers, so one that begins again at once shuts out all the others.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # A turn is a run of transactions with no gap between them.
        self._began_at = 0.0
        self._ended_at = 0.0

    @contextmanager
    def take(self, connection: Any) -> Iterator[None]:
        timeout = connection.settings_dict["OPTIONS"].get("timeout", DEFAULT_TIMEOUT)
        if not self._lock.acquire(timeout=timeout):
            raise OperationalError("database is locked")
        try:
            if self._ended_at - self._began_at > LONGEST_TURN:
                time.sleep(max(self._ended_at + GAP - time.monotonic(), 0))
            now = time.monotonic()
            if now >= self._ended_at + GAP:
                self._began_at = now
            yield
        finally:
            self._ended_at = time.monotonic()
            self._lock.release()


write_turns = WriteTurns()
