"""Makes `migrate` install, update and remove the triggers, and keep them while it runs."""

import re
from collections.abc import Callable
from typing import Any

from django.db import connections

from ..conf import SettingsError, environment, get_config
from ..db.tables import VENDORS
from ..management.base import as_sentences
from ..migrations._triggers import drop, table_of_changes
from . import listed, notes, triggers

# SQLite remakes a table under another name, and drops the old one with its triggers.
_ALTERATION = re.compile(
    r"""ALTER\ TABLE\ (?:["`]new__.+\ RENAME\ TO\ )?["`]([^"`]+)["`]
        (?:$|\ RENAME\ COLUMN|\ CHANGE\ |\ (?P<drops>DROP\ COLUMN))""",
    re.VERBOSE,
)


class _Keeper:
    """
    Mends a table's triggers straight after a statement that may have spoilt them.

    At the end of `migrate` would be too late for the writes of the migrations in between.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._tables = {each.table.lower() for each in triggers.here(connection)}

    def __call__(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        found = _ALTERATION.match(sql) if self._tables and isinstance(sql, str) else None
        if not found or (table := found[1].lower()) not in self._tables:
            return execute(sql, *args)
        if found["drops"] and self._connection.vendor == "sqlite":
            for each in triggers.on_table(self._connection, table):
                drop(self._connection, each)  # It refuses to drop a column that a trigger names.
        result = execute(sql, *args)
        with as_sentences():
            triggers.mend(self._connection, table)
        return result


def is_under_way(connection: Any) -> bool:
    return any(isinstance(each, _Keeper) for each in connection.execute_wrappers)


def before(sender: Any, using: str, **kwargs: Any) -> None:
    connection = connections[using]
    if _concerns_us(sender, connection):
        _stop_keeping(connection)  # An earlier run may have failed.
        connection.execute_wrappers.insert(0, _Keeper(connection))  # Others are popped off the end.


def after(sender: Any, using: str, **kwargs: Any) -> None:
    connection = connections[using]
    if not _concerns_us(sender, connection):
        return
    if "plan" not in kwargs:  # It is `flush` that calls.
        _forget_the_flush_of_a_test(connection)
        return
    _stop_keeping(connection)
    with as_sentences():
        triggers.bring_up_to_date(connection)
        if table_of_changes(connection):
            notes.discard_unlisted(connection, listed.everywhere())


def _concerns_us(sender: Any, connection: Any) -> bool:
    """Both signals are sent once for each app. Settings that can't be read change no trigger."""
    if sender.name != "reliable_pubsub" or connection.vendor not in VENDORS:
        return False
    try:
        get_config()
    except SettingsError:
        return False
    return True


def _stop_keeping(connection: Any) -> None:
    wrappers = connection.execute_wrappers
    wrappers[:] = [each for each in wrappers if not isinstance(each, _Keeper)]


def _forget_the_flush_of_a_test(connection: Any) -> None:
    """It empties the tables in any order, so the next test could be told of its deletions."""
    is_test = not environment.current().shares_database
    if is_test and any(listed.everywhere()) and table_of_changes(connection):
        notes.discard_unlisted(connection, [])
