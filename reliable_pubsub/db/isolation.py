"""Recognises conflicts between transactions, and keeps our own statements from causing any."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.db import transaction
from django.db.models.signals import post_migrate
from django.db.transaction import TransactionManagementError
from django.dispatch import receiver

STRICT_LEVELS = ("REPEATABLE_READ", "SERIALIZABLE")
POSTGRES_CONFLICTS = ("40001", "40P01")  # serialization_failure, deadlock_detected.
MYSQL_CONFLICTS = (1020, 1213)  # ER_CHECKREAD, ER_LOCK_DEADLOCK.
MYSQL_DRIVERS = ("MySQLdb", "pymysql", "mysql")

_default_levels: dict[str, str] = {}


def is_conflict(error: BaseException | None) -> bool:
    """Tell whether this is, or was raised from, a serialization failure or a deadlock."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, TransactionManagementError):
            return False  # Django may give it the error of an earlier transaction as its cause.
        if isinstance(error, BaseExceptionGroup):
            return all(map(is_conflict, error.exceptions))
        if _is_drivers_conflict(error):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def _is_drivers_conflict(error: Any) -> bool:
    driver = type(error).__module__.partition(".")[0]
    if driver == "psycopg":
        return getattr(error, "sqlstate", None) in POSTGRES_CONFLICTS
    if driver == "psycopg2":
        return getattr(error, "pgcode", None) in POSTGRES_CONFLICTS
    if driver == "sqlite3":
        return getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY_SNAPSHOT"
    return driver in MYSQL_DRIVERS and bool(error.args) and error.args[0] in MYSQL_CONFLICTS


def is_strict(postgres: Any) -> bool:
    """Tell whether Django's settings, or the server's, ask for more than READ COMMITTED."""
    if postgres.connection is None:
        postgres.ensure_connection()
    if postgres.alias not in _default_levels:
        with postgres.cursor() as cursor:
            cursor.execute("SHOW default_transaction_isolation")
            _default_levels[postgres.alias] = cursor.fetchone()[0].upper().replace(" ", "_")
    by_default = _default_levels[postgres.alias]
    return by_default in STRICT_LEVELS or postgres.isolation_level.name in STRICT_LEVELS


@receiver(post_migrate)
def _forget(**kwargs: Any) -> None:
    _default_levels.clear()


def read_committed(connection: Any) -> AbstractContextManager[None]:
    """
    Run the block at the level that our SQL is written for, unless a transaction is already open.

    Under SERIALIZABLE, PostgreSQL notes every index page that is read, and may fail a transaction
    that writes to one. MySQL takes no read locks outside a transaction.
    """
    if connection.vendor == "postgresql" and connection.get_autocommit() and is_strict(connection):
        return _transaction_at_read_committed(connection)
    return nullcontext()


@contextmanager
def _transaction_at_read_committed(postgres: Any) -> Iterator[None]:
    with transaction.atomic(postgres.alias):
        with postgres.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


@contextmanager
def atomic(connection: Any) -> Iterator[None]:
    """Join the open transaction, or else begin one at that level."""
    with read_committed(connection), transaction.atomic(connection.alias, savepoint=False):
        yield
