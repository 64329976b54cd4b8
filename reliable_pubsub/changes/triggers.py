"""Compares a database's triggers with those that the settings ask for, and mends the difference."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections, router, transaction

from ..db.tables import fetch
from ..exceptions import OperationError
from ..migrations._triggers import Installed, drop, installed, table_of_changes
from . import listed, tenants
from .listed import Listed, Source
from .trigger_sql import Trigger, triggers_for

_COLUMNS = {
    "postgresql": "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s)",
    "mysql": (
        "SELECT column_name FROM information_schema.columns "
        "WHERE table_schema = database() AND table_name = %s"
    ),
    "sqlite": "SELECT name FROM pragma_table_info(%s)",
}
_RIGHTS = {
    "postgresql": "It must own the table, and be allowed to create functions in the schema.",
    "mysql": (
        "It needs the TRIGGER privilege and, with binary logging, either SUPER or the server "
        "setting log_bin_trust_function_creators."
    ),
    "sqlite": "It must be able to write to the file.",
}


def lives_in(connection: Any, each: Listed) -> bool:
    """Migrations may use an alias of their own for the same database, as to have more rights."""
    written = connections[each.alias]
    is_same = (written.vendor, written.settings_dict["NAME"]) == (
        connection.vendor,
        connection.settings_dict["NAME"],
    )
    return is_same and router.allow_migrate_model(connection.alias, each.stored_in[0])


def wanted(connection: Any, changes: str, models: Iterable[Listed]) -> list[Trigger]:
    return [
        trigger
        for each in models
        if lives_in(connection, each)
        for source in each.sources
        for trigger in triggers_for(connection, changes, each, source)
    ]


def is_among(trigger: Trigger, found: Iterable[Installed]) -> bool:
    table = bare_name(trigger.source.table)
    return any(each.name == trigger.name and each.table.lower() == table for each in found)


def bare_name(table: str) -> str:
    """A `db_table` may be quoted, and have a schema. MySQL may change its case."""
    return table.rpartition('"."')[2].strip('"`').lower()


def here(connection: Any) -> list[Installed]:
    return [each for each in installed(connection) if each.is_here]


def bring_up_to_date(connection: Any) -> None:
    """Leave out the tables and columns that don't exist yet."""
    models = list(listed.everywhere())
    changes = table_of_changes(connection) if models else None
    triggers = wanted(connection, changes, models) if changes else []
    possible = [each for each in triggers if _exists(connection, each.source)]
    _replace(connection, here(connection), possible)


def mend(connection: Any, table: str) -> None:
    """Fit one table's triggers to it as it is now, in the middle of its migrations."""
    changes, triggers = table_of_changes(connection), []
    for each in listed.everywhere():
        sources = [source for source in each.sources if bare_name(source.table) == table]
        for source in sources if lives_in(connection, each) else ():
            present = _as_it_is_now(connection, source)
            if changes and present:
                triggers += triggers_for(connection, changes, each, present)
    if triggers:  # Otherwise the old ones are better than none.
        _replace(connection, on_table(connection, table), triggers)


def on_table(connection: Any, table: str) -> list[Installed]:
    return [each for each in here(connection) if each.table.lower() == table]


def _as_it_is_now(connection: Any, source: Source) -> Source | None:
    if _exists(connection, source):
        return source
    if not source.is_primary_key:
        return None
    with connection.cursor() as cursor:  # A later migration renames the key.
        columns = connection.introspection.get_primary_key_columns(cursor, source.table)
    return source._replace(columns=tuple(columns)) if columns else None


def _replace(connection: Any, found: list[Installed], triggers: list[Trigger]) -> None:
    """The new ones come first, so that no write falls between the two."""
    by_name = {each.name: each for each in found}
    for trigger in triggers:
        in_its_place = by_name.pop(trigger.name, None)
        if not is_among(trigger, found):
            _create(connection, trigger, in_its_place)
    for each in by_name.values():
        _remove(connection, each)


def _exists(connection: Any, source: Source) -> bool:
    name, quote = source.table, connection.ops.quote_name
    if connection.vendor == "postgresql":
        schema = tenants.current(connection)
        name = f"{quote(schema)}.{quote(name)}" if schema else quote(name)
    columns = {
        column.lower() for (column,) in fetch(connection, _COLUMNS[connection.vendor], [name])
    }
    return columns.issuperset(column.lower() for column in source.columns)


def _create(connection: Any, trigger: Trigger, broken: Installed | None) -> None:
    is_atomic = connection.features.can_rollback_ddl
    try:
        with transaction.atomic(connection.alias) if is_atomic else nullcontext():
            if broken:
                drop(connection, broken)
            with connection.cursor() as cursor:
                for statement in trigger.statements:
                    cursor.execute(statement)
    except DatabaseError as error:
        raise _refusal(connection, "create", trigger.source.table, error) from error


def _remove(connection: Any, trigger: Installed) -> None:
    try:
        drop(connection, trigger)
    except DatabaseError as error:
        raise _refusal(connection, "drop", trigger.table, error) from error


def _refusal(connection: Any, verb: str, table: str, error: Exception) -> OperationError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return OperationError(
        f"The user of database {connection.alias!r} can't {verb} the trigger for MODELS on table "
        f"{table!r}: {cause}. {_RIGHTS[connection.vendor]}"
    )
