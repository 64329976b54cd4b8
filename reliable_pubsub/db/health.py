"""Keeps a thread's database connections usable in a process that has no requests."""

import enum
import sys
import threading
from contextlib import suppress
from time import monotonic
from typing import Any

from django.db import Error, connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from ..runtime import private

REFRESH_INTERVAL = 0.1


class Health(enum.IntEnum):
    FINE = enum.auto()
    RECONNECTED = enum.auto()
    DOWN = enum.auto()


class _ThreadState(threading.local):
    refresh_at = 0.0
    seen: frozenset[str] = frozenset()  # The aliases that have been connected before.
    replaced = False  # Django itself has replaced a broken connection.


_thread = _ThreadState()


def refresh() -> None:
    """
    Do what Django does between requests, but keep connections under CONN_MAX_AGE = 0.

    Each is checked when it is next used, so a restarted database costs a reconnect only.
    """
    now = monotonic()
    if now < _thread.refresh_at:
        return
    _thread.refresh_at = now + REFRESH_INTERVAL
    # Forget errors that receivers have caught, or the next failure would be blamed on the database.
    heal()
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.connection is None or connection.in_atomic_block:
            continue
        if connection.settings_dict["CONN_MAX_AGE"] and now >= (connection.close_at or now):
            with suppress(Error):
                connection.close()
        else:
            private.check_at_next_use(connection)


def heal() -> Health:
    """After an error, replace the connections that broke, and tell how that went."""
    replaced = _thread.replaced
    health = Health.FINE
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:
            continue
        suspect = connection.errors_occurred or (replaced and connection.connection is not None)
        connection.errors_occurred = False
        if suspect and (connection.connection is None or not connection.is_usable()):
            health = max(health, _reconnect(connection))
    _thread.replaced = False
    return max(health, Health.RECONNECTED) if replaced else health


def _reconnect(connection: Any) -> Health:
    try:
        connection.close()
        if is_pooled(connection):
            connection.pool.check()  # What broke this one has probably broken the idle ones.
        connection.ensure_connection()
    except Error:
        connection.errors_occurred = False  # Or the next failure would be blamed on this one.
        return Health.DOWN
    return Health.RECONNECTED


def is_pooled(connection: Any) -> bool:
    return bool(connection.settings_dict["OPTIONS"].get("pool"))


def return_pooled() -> None:
    """Hand pooled connections back, as the end of a request does: other threads may need them."""
    for connection in connections.all(initialized_only=True):
        if is_pooled(connection) and not connection.in_atomic_block:
            with suppress(Error):
                connection.close()


@receiver(connection_created)
def _note_replacement(connection: Any, **kwargs: Any) -> None:
    # When atomic() can't roll back it reconnects on its way out, and forgets the error.
    if sys.exception() is not None and connection.alias in _thread.seen:
        _thread.replaced = True
    _thread.seen = _thread.seen | {connection.alias}
