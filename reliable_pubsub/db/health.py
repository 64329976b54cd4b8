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

REFRESH_INTERVAL = 0.1


class Health(enum.Enum):
    FINE = enum.auto()
    RECONNECTED = enum.auto()
    DOWN = enum.auto()


class _Thread(threading.local):
    due = 0.0
    seen: frozenset[str] = frozenset()  # The aliases that have been connected before.
    replaced = False  # Django itself has replaced a broken connection.
    trouble = (Health.FINE, 0.0)  # The last that heal() found, and when.


_thread = _Thread()


def refresh() -> None:
    """
    Do what Django does between requests, but keep connections under CONN_MAX_AGE = 0.

    Each is checked when it is next used, so a restarted database costs a reconnect only.
    """
    now = monotonic()
    if now < _thread.due:
        return
    _thread.due = now + REFRESH_INTERVAL
    heal()  # Or the check below could replace a connection before a coroutine learns that it broke.
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.connection is None or connection.in_atomic_block:
            continue
        options = connection.settings_dict
        too_old = options["CONN_MAX_AGE"] and now >= (connection.close_at or now)
        if too_old or connection.autocommit != options["AUTOCOMMIT"]:
            with suppress(Error):
                connection.close()
        else:
            connection.health_check_enabled, connection.health_check_done = True, False


def heal(since: float = float("inf")) -> Health:
    """
    After an error, replace the connections that broke, and tell how that went.

    Coroutines share a thread, so the first to call would take the news from the others. With
    `since`, when the failed work began, trouble that an earlier call has dealt with counts too.
    """
    health = Health.RECONNECTED if _thread.replaced else Health.FINE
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
    _thread.replaced = False
    if health is not Health.FINE:
        _thread.trouble = (health, monotonic())
    return _thread.trouble[0] if _thread.trouble[1] >= since else health


@receiver(connection_created)
def _note_replacement(connection: Any, **kwargs: Any) -> None:
    # When atomic() can't roll back it reconnects on its way out, and forgets the error.
    if sys.exception() is not None and connection.alias in _thread.seen:
        _thread.replaced = True
    _thread.seen = _thread.seen | {connection.alias}
