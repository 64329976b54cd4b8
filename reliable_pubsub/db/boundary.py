"""Keeps what one message leaves on a thread's connections away from the next message."""

from typing import Any

from django.db import Error, connections
from django.db.transaction import TransactionManagementError

from ..runtime import forks, private
from . import health

IN_GOOD_TRANSACTION = 2  # libpq's PQTRANS_INTRANS.
IN_FAILED_TRANSACTION = 3  # PQTRANS_INERROR.
MYSQL_IN_TRANSACTION = 1  # The bit SERVER_STATUS_IN_TRANS.


class Boundary:
    """This thread's connections as they are now. In a project's tests, they are in transactions."""

    def __init__(self) -> None:
        found: list[Any] = list(connections.all())
        self._depths = [(each, len(private.open_blocks(each))) for each in found]
        self.depth = sum([depth for _, depth in self._depths])
        self._pid = forks.pid  # A forked child must not touch them.
        self._pooled = any(map(health.is_pooled, found))
        self._tenants = [  # Those of django-tenants.
            (each, each.tenant, each.include_public_schema)
            for each in found
            if hasattr(each, "set_schema_to_public")
        ]
        self.needs_restoring = bool(self._pooled or self._tenants)

    def present_tenants(self) -> list[tuple[str, Any, bool]]:
        """Return each alias with the arguments of its set_tenant(). Any thread may ask."""
        return [(each.alias, each.tenant, each.include_public_schema) for each, *_ in self._tenants]

    def is_untouched(self) -> bool:
        """Tell whether another message could use the connections as they are."""
        if any(each.tenant is not tenant for each, tenant, _ in self._tenants):
            return False
        return not any(
            each.connection is not None and _is_changed(each, depth) for each, depth in self._depths
        )

    def refuse_leftovers(self, logged: str | None = None) -> None:
        """Roll back and raise if a transaction is open, besides the log's on the alias `logged`."""
        left_on = None
        for connection, depth in self._depths:
            if connection.connection is not None and forks.pid == self._pid:
                if connection.alias == logged:
                    depth += 1
                if _is_changed(connection, depth) and _roll_back(connection, depth):
                    left_on = connection.alias
        if left_on:
            raise TransactionManagementError(
                f"The receiver left a transaction open on database {left_on!r}, so that was "
                "rolled back. Use `with transaction.atomic()`."
            )

    def restore(self) -> None:
        """End a message: go back to the first schema, and return what came from a pool."""
        for connection, tenant, include_public in self._tenants:
            if connection.tenant is not tenant:
                connection.set_tenant(tenant, include_public)
        if self._pooled:
            health.return_pooled()


def _is_changed(connection: Any, depth: int) -> bool:
    if depth or connection.in_atomic_block:
        return len(private.open_blocks(connection)) > depth
    return connection.autocommit != connection.settings_dict["AUTOCOMMIT"] or _is_open(connection)


def _is_open(connection: Any) -> bool:
    """Ask the driver, which also knows of a raw BEGIN."""
    driver = connection.connection
    if connection.vendor == "postgresql":
        return driver.info.transaction_status in (IN_GOOD_TRANSACTION, IN_FAILED_TRANSACTION)
    if connection.vendor == "sqlite":
        return bool(driver.in_transaction)
    # PyMySQL knows only of a BEGIN, and mysqlclient of nothing.
    switched = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
    return bool(switched or getattr(driver, "server_status", 0) & MYSQL_IN_TRANSACTION)


def has_failed_transaction(connection: Any) -> bool:
    """Tell whether PostgreSQL would answer a commit with a rollback."""
    driver = connection.connection if connection.vendor == "postgresql" else None
    return bool(driver and driver.info.transaction_status == IN_FAILED_TRANSACTION)


def _roll_back(connection: Any, depth: int) -> bool:
    """Tell whether there was anything to roll back."""
    blocks = private.open_blocks(connection)[depth:]
    was_open = bool(blocks) or _is_open(connection)
    try:
        for block in reversed(blocks):
            block.__exit__(Exception, None, None)
        if not depth:
            connection.rollback()
            connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
    except Error:
        connection.close()
    return was_open
