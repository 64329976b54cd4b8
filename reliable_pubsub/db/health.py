"""Keeps a thread's database connections usable in a process that has no requests."""

import enum
import threading
from time import monotonic

from django.db import Error, connections

REFRESH_INTERVAL = 0.1

_thread = threading.local()


class Health(enum.Enum):
    FINE = enum.auto()
    RECONNECTED = enum.auto()
    DOWN = enum.auto()


def refresh() -> None:
    """
    Do what Django does between requests, but keep connections under CONN_MAX_AGE = 0.

    Each is checked when it is next used, so a restarted database costs a reconnect only.
    """
    now = monotonic()
    if now < getattr(_thread, "due", 0):
        return
    _thread.due = now + REFRESH_INTERVAL
    for connection in connections.all(initialized_only=True):
        if connection.connection is None or connection.in_atomic_block:
            continue
        connection.queries_log.clear()
        if connection.settings_dict["CONN_MAX_AGE"] and now >= (connection.close_at or now):
            connection.close()
        else:
            connection.health_check_enabled, connection.health_check_done = True, False


def heal() -> Health:
    """After an error, replace the connections that broke, and tell how that went."""
    health = Health.FINE
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block or not connection.errors_occurred:
            continue
        connection.errors_occurred = False
        if connection.connection is not None and connection.is_usable():
            continue
        try:
            connection.close()
            connection.ensure_connection()
        except Error:
            connection.errors_occurred = False  # Or the next failure would be excused as well.
            health = Health.DOWN
        else:
            health = Health.RECONNECTED if health is Health.FINE else health
    return health
