"""
A primary key below which a channel has no NEW outbox row, nor ever will.

Behind an open snapshot, PostgreSQL keeps deleted rows in its indexes, and every query from the
start walks past them. Keys are not in commit order, so the floor can rise only past transactions
that have ended. Other databases do without one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections

from .rows import table

_LAST_KEY = """
    SELECT CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE')
        THEN pg_sequence_last_value(name::regclass) END
    FROM pg_get_serial_sequence(%s, 'id') AS name
"""
# A transaction takes this lock before it draws a key, and keeps it to its end.
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = to_regclass(%s) AND mode = 'RowExclusiveLock'
"""


class Floor:
    def __init__(self) -> None:
        self.pk = 0
        self._next: tuple[int, set[str]] = (0, set())  # A key, and who may still commit below it.

    @contextmanager
    def rising(self) -> Iterator[None]:
        """The block must deal with every NEW row above the floor that it can see, or raise."""
        connection = connections[table.alias]
        if connection.vendor != "postgresql":
            yield
            return
        with connection.cursor() as cursor:
            cursor.execute(_LAST_KEY, [table.quoted(connection)])
            last = cursor.fetchone()[0] or 0
            cursor.execute(_WRITERS, [table.quoted(connection)])
            writers = {name for (name,) in cursor.fetchall()}
        settled, awaited = self._next
        if last < max(self.pk, settled):  # The database was restored, or its keys restarted.
            self.pk, settled, awaited = 0, 0, set()
        if awaited & writers:
            settled = 0
        else:
            self._next, settled = (last, writers), settled if writers else last
        yield
        self.pk = max(self.pk, settled)
