"""Finds the databases that have an outbox, and tells a database from a copy of it."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections, router
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from ...db.tables import VENDORS, fetch, outbox_table, seat_table

_POSTGRES_FACTS = """
    SELECT oid, to_regclass(%s)::oid FROM pg_database WHERE datname = current_database()
"""
_MYSQL_FACTS = """
    SELECT unix_timestamp(create_time) FROM information_schema.tables
    WHERE table_schema = database() AND table_name = %s
"""
_IS_READ_ONLY = {
    "postgresql": "SELECT current_setting('transaction_read_only') = 'on'",
    "mysql": "SELECT @@read_only NOT IN ('0', 'OFF')",
}

_identities: dict[str, str] = {}
_swept: set[str] = set()


def candidates() -> list[str]:
    """Return the aliases that may have an outbox, without connecting. The usual one comes first."""
    usual = outbox_table.alias
    return [usual, *(alias for alias in connections if alias != usual and _may_have_one(alias))]


def _may_have_one(alias: str) -> bool:
    settings = connections.settings[alias]
    if settings["TEST"]["MIRROR"] or not settings["AUTOCOMMIT"]:
        return False
    is_supported = connections[alias].vendor in VENDORS
    return is_supported and router.allow_migrate_model(alias, outbox_table.model)


def has_outbox(alias: str) -> bool:
    """A replica has the tables too, but they are its primary's."""
    if not seat_table.exists(alias):  # The migration makes this one last of the three.
        return False
    question = _IS_READ_ONLY.get(connections[alias].vendor)
    return (
        alias == outbox_table.alias or not question or not fetch(connections[alias], question)[0][0]
    )


def outbox_connections() -> Iterator[Any]:
    """Yield the databases that have an outbox. Health reports any other that can't be reached."""
    for alias in candidates():
        try:
            has_one = has_outbox(alias)
        except DatabaseError:
            if alias == outbox_table.alias:
                raise
        else:
            if has_one:
                yield connections[alias]


def takes_rows(alias: str) -> bool:
    """Tell whether a caller may write to this database's outbox: a sweeper must come for it."""
    if alias in _swept:
        return seat_table.exists(alias)
    if (alias == outbox_table.alias or _may_have_one(alias)) and has_outbox(alias):
        _swept.add(alias)
    return alias in _swept


def identity(connection: Any) -> str:
    """Return what read_identity() last found."""
    return _identities.get(connection.alias) or read_identity(connection)


def read_identity(connection: Any) -> str:
    """
    Return a hash of the database's address, and of facts that restoring a dump changes.

    A restart or a failover behind one address changes neither.
    """
    settings = connection.settings_dict
    address = (settings["HOST"], str(settings["PORT"]), str(settings["NAME"]))
    text = repr((address, _facts(connection))).encode()
    _identities[connection.alias] = hashlib.blake2b(text, digest_size=4).hexdigest()
    return _identities[connection.alias]


def _facts(connection: Any) -> object:
    if connection.vendor == "postgresql":
        return fetch(connection, _POSTGRES_FACTS, [seat_table.quoted(connection)])
    if connection.vendor == "mysql":
        return fetch(connection, _MYSQL_FACTS, [seat_table.model._meta.db_table])
    [(_, _, path), *_] = fetch(connection, "PRAGMA database_list")
    return path and (path, os.stat(path).st_ino)


@receiver(post_migrate)
def _forget(**kwargs: Any) -> None:
    _identities.clear()
    _swept.clear()
