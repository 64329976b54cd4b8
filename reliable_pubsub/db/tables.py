"""Finds our tables, and spells values so that every database takes them alike."""

from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import cached_property
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models.signals import post_migrate
from django.dispatch import receiver
from django.utils import timezone

from ..conf import get_config
from .isolation import read_committed

MOST_PARAMETERS = 900  # In one statement. Below SQLite's limit.
VENDORS = ("postgresql", "mysql", "sqlite")

_found: set[tuple[str, str]] = set()
_statement_limits: dict[str, int] = {}


class Table:
    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._inserts: dict[object, str] = {}

    @cached_property
    def model(self) -> Any:
        return apps.get_model("reliable_pubsub", self._model_name)

    @property
    def alias(self) -> str:
        return get_config().database or router.db_for_write(self.model)

    @property
    def rows(self) -> Any:
        """All rows, from the database that is written to: a replica may lag."""
        return self.model.objects.using(self.alias)

    def quoted(self, connection: Any) -> str:
        return str(connection.ops.quote_name(self.model._meta.db_table))

    def insert(
        self,
        connection: Any,
        columns: tuple[str, ...],
        rows: Sequence[Sequence[Any]],
        tail: str = "",
        open_cursor: Any = None,
    ) -> Any:
        """
        Write values that are ready for the driver. The ORM would take longer than the database.

        Return the first row of the result, if the `tail` asks for one, or else the rows written.
        """
        key = (connection.vendor, columns, len(rows))
        if not (statement := self._inserts.get(key)):
            names = ", ".join(map(connection.ops.quote_name, columns))
            places = ", ".join([f"({', '.join(['%s'] * len(columns))})"] * len(rows))
            statement = f"INSERT INTO {self.quoted(connection)} ({names}) VALUES {places}"
            self._inserts[key] = statement
        with nullcontext(open_cursor) if open_cursor else connection.cursor() as cursor:
            cursor.execute(statement + tail, [value for row in rows for value in row])
            return cursor.fetchone() if "RETURNING" in tail else cursor.rowcount

    def on(self, connection: Any) -> Any:
        """Return all rows in that connection's database."""
        return self.model.objects.using(connection.alias)

    def channels(self, connection: Any) -> list[str]:
        """Step through the index, so that a million rows cost no more than one."""
        names, found = self.on(connection).order_by("channel").values_list("channel", flat=True), []
        name = names.first()
        while name is not None:
            found.append(name)
            name = names.filter(channel__gt=name).first()
        return found

    def source(self, connection: Any, index: str) -> str:
        """Return what to select from, so that MySQL walks this index. See also planner.py."""
        hint = f" FORCE INDEX ({index})" if connection.vendor == "mysql" else ""
        return self.quoted(connection) + hint

    def update(
        self, connection: Any, pks: Sequence[int], assignments: str, values: Sequence[Any] = ()
    ) -> int:
        if not pks:
            return 0
        start = f"UPDATE {self.source(connection, 'PRIMARY')} SET {assignments}"
        return _change(connection, f"{start} WHERE {having(connection, pks)}", values)

    def delete(self, connection: Any, pks: Sequence[int]) -> int:
        if not pks:
            return 0
        name = self.quoted(connection)
        if connection.vendor != "mysql":
            return _change(connection, f"DELETE FROM {name} WHERE {having(connection, pks)}")
        # For IN, MySQL scans a small table and waits for others' uncommitted rows. A join doesn't.
        chosen = " UNION ALL ".join([f"SELECT {pk:d} AS id" for pk in sorted(pks)])
        join = f"({chosen}) AS chosen STRAIGHT_JOIN {self.source(connection, 'PRIMARY')}"
        return _change(connection, f"DELETE {name} FROM {join} WHERE {name}.id = chosen.id")

    def exists(self, alias: str | None = None) -> bool:
        """Ask the catalogue, since a failed query would break the caller's transaction."""
        key = (alias or self.alias, self._model_name)
        if key not in _found and self._is_visible(connections[key[0]]):
            _found.add(key)
        return key in _found

    def is_known_to_exist(self, alias: str) -> bool:
        return (alias, self._model_name) in _found

    def _is_visible(self, connection: Any) -> bool:
        if connection.vendor not in VENDORS:
            return False
        if connection.vendor != "postgresql":
            return self.model._meta.db_table in connection.introspection.table_names()
        # This follows the search path, as queries do. django-tenants lists one schema's tables.
        with connection.cursor() as cursor:
            cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [self.quoted(connection)])
            return bool(cursor.fetchone()[0])


def having(connection: Any, pks: Sequence[int]) -> str:
    """Return the condition for these rows. PostgreSQL reads one array faster than a list."""
    numbers = ",".join([f"{pk:d}" for pk in pks])
    is_postgres = connection.vendor == "postgresql"
    return f"id = ANY('{{{numbers}}}')" if is_postgres else f"id IN ({numbers})"


def fetch(connection: Any, query: str, values: Sequence[Any] = ()) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(query, values or None)  # With None, the driver doesn't parse the query.
        return list(cursor.fetchall())


def _change(connection: Any, statement: str, values: Sequence[Any] = ()) -> int:
    with read_committed(connection), connection.cursor() as cursor:
        cursor.execute(statement, values)
        return int(cursor.rowcount)


outbox_table, log_table = Table("OutboxMessage"), Table("ProcessedMessage")
timer_table, seat_table = Table("Timer"), Table("SweeperSeat")
former_outbox_table = Table("FormerOutboxMessage")


def aliases_in_use() -> set[str]:
    """Return the databases to which some channel's OUTBOX or DB_LOG writes."""
    channels = get_config().channels.values()
    tables = {log_table for each in channels if each.db_log}
    tables |= {outbox_table for each in channels if each.outbox}
    return {each.alias for each in tables}


@receiver(post_migrate)
def _forget(**kwargs: Any) -> None:
    _found.clear()


def is_dummy(connection: Any) -> bool:
    """Tell whether it stands in for the database of a project that has none."""
    return bool(connection.settings_dict["ENGINE"] == "django.db.backends.dummy")


def statement_limit(connection: Any) -> int | None:
    """Return the most bytes in a statement. MySQL drops a connection that sends more."""
    if connection.vendor != "mysql":
        return None
    if connection.alias not in _statement_limits:
        with connection.cursor() as cursor:
            cursor.execute("SELECT @@max_allowed_packet")
            _statement_limits[connection.alias] = cursor.fetchone()[0]
    return _statement_limits[connection.alias]


def storable(when: datetime) -> datetime:
    return when if settings.USE_TZ else timezone.make_naive(when, timezone.get_default_timezone())
