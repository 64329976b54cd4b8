"""
Operations that change a table while publishers go on writing to it.

They need a migration with `atomic = False`. Each passes over what is already done, so such a
migration can be run again after an interruption. Django's loader skips this file for its name.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import OperationalError, migrations, models, transaction

from ..telemetry.log import logger

POSTGRES_LOCK_TIMEOUT = "250ms"
MYSQL_LOCK_TIMEOUT = 1  # In whole seconds.
PAUSE_BETWEEN_TRIES = 2.0

_POSTGRES_TIMED_OUT = "55P03"
_MYSQL_TIMED_OUT = 1205


class AddField(migrations.AddField):
    """For a field that allows NULL or has a constant `db_default`, and has no index."""

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = after.apps.get_model(app_label, self.model_name)
        if self._is_due(editor, model, should_exist=True):
            change = partial(super().database_forwards, app_label, editor, before, after)
            with_brief_lock(editor, change)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = before.apps.get_model(app_label, self.model_name)
        if self._is_due(editor, model, should_exist=False):
            change = partial(super().database_backwards, app_label, editor, before, after)
            with_brief_lock(editor, change)

    def _is_due(self, editor: Any, model: Any, should_exist: bool) -> bool:
        connection = editor.connection
        if not self.allow_migrate_model(connection.alias, model):
            return False
        if editor.collect_sql:
            return True
        with connection.cursor() as cursor:
            columns = connection.introspection.get_table_description(cursor, model._meta.db_table)
        exists = model._meta.get_field(self.name).column in [each.name for each in columns]
        return exists != should_exist


class AddIndex(migrations.AddIndex):
    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = after.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(editor.connection.alias, model):
            _build_index(editor, model, self.index)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = before.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(editor.connection.alias, model):
            _drop_index(editor, model, self.index)


class RemoveIndex(migrations.RemoveIndex):
    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._addition(app_label, before).database_backwards(app_label, editor, before, after)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._addition(app_label, after).database_forwards(app_label, editor, before, after)

    def _addition(self, app_label: str, state: Any) -> AddIndex:
        """Return the operation that this one undoes."""
        index = state.models[app_label, self.model_name_lower].get_index_by_name(self.name)
        return AddIndex(self.model_name, index)


def with_brief_lock(editor: Any, change: Callable[[], object]) -> None:
    """
    Make a change that locks its table for a moment.

    While it waits for the lock, as behind a backup, every INSERT waits behind it. So it soon gives
    up, lets those through, and tries again.
    """
    if not editor.connection.get_autocommit():
        change()  # The caller's transaction decides how long its locks last.
        return
    while True:
        try:
            with _lock_timeout(editor):
                change()
            return
        except OperationalError as error:
            if not _is_lock_timeout(error):
                raise
        logger.warning("The migration waits for a long transaction that has used its table.")
        time.sleep(PAUSE_BETWEEN_TRIES)


@contextmanager
def _lock_timeout(editor: Any) -> Iterator[None]:
    connection = editor.connection
    if connection.vendor == "mysql":
        editor.execute("SET @pubsub_lock_wait_timeout = @@SESSION.lock_wait_timeout")
        editor.execute(f"SET SESSION lock_wait_timeout = {MYSQL_LOCK_TIMEOUT}")
        try:
            yield
        finally:
            editor.execute("SET SESSION lock_wait_timeout = @pubsub_lock_wait_timeout")
    else:
        # SQLite needs the transaction too, since it adds a column by copying the table.
        with transaction.atomic(connection.alias):
            if connection.vendor == "postgresql":
                editor.execute(f"SET LOCAL lock_timeout = '{POSTGRES_LOCK_TIMEOUT}'")
            yield


def _is_lock_timeout(error: OperationalError) -> bool:
    cause = error.__cause__
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)  # psycopg 3, or 2.
    return state == _POSTGRES_TIMED_OUT or error.args[:1] == (_MYSQL_TIMED_OUT,)


def _build_index(editor: Any, model: Any, index: models.Index) -> None:
    if not editor.collect_sql and _has_index(editor, model, index):
        if not _is_half_built(editor, index):
            return
        _drop_index(editor, model, index)
    if _works_concurrently(editor):
        editor.add_index(model, index, concurrently=True)
    else:
        with_brief_lock(editor, partial(editor.add_index, model, index))


def _drop_index(editor: Any, model: Any, index: models.Index) -> None:
    if not editor.collect_sql and not _has_index(editor, model, index):
        return
    if _works_concurrently(editor):
        editor.remove_index(model, index, concurrently=True)
    else:
        with_brief_lock(editor, partial(editor.remove_index, model, index))


def _works_concurrently(editor: Any) -> bool:
    """PostgreSQL must be asked, and refuses in a transaction. MySQL does so by itself."""
    return bool(editor.connection.vendor == "postgresql" and editor.connection.get_autocommit())


def _has_index(editor: Any, model: Any, index: models.Index) -> bool:
    connection = editor.connection
    with connection.cursor() as cursor:
        return index.name in connection.introspection.get_constraints(cursor, model._meta.db_table)


def _is_half_built(editor: Any, index: models.Index) -> bool:
    """An interrupted concurrent build leaves an index that no query can use."""
    if editor.connection.vendor != "postgresql":
        return False
    with editor.connection.cursor() as cursor:
        query = "SELECT NOT indisvalid FROM pg_index WHERE indexrelid = %s::regclass"
        cursor.execute(query, [editor.quote_name(index.name)])
        return bool(cursor.fetchone()[0])
