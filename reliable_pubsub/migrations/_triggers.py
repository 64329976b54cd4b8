"""Finds and drops the triggers that write to the table of changes. Migrations rely on this."""

from typing import Any, NamedTuple

PREFIX = "reliable_pubsub_note_"
TABLE = "reliable_pubsub_change"


class Installed(NamedTuple):
    """On PostgreSQL, this is a function together with its two triggers."""

    name: str
    table: str  # Empty unless it is in working order.
    schema: str
    is_here: bool  # It is in the current schema, and not in another tenant's.


_CHANGES_ON_POSTGRES = f"""
    SELECT format('%I.%I', nspname, relname)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = to_regclass('{TABLE}')
"""
_INSTALLED = {
    "postgresql": f"""
        SELECT proname, CASE WHEN count(tgname) = 2 THEN min(relname) ELSE '' END,
            nspname, nspname = current_schema()
        FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
        LEFT JOIN pg_trigger ON tgfoid = pg_proc.oid AND tgparentid = 0 AND tgenabled IN ('O', 'A')
        LEFT JOIN pg_class ON pg_class.oid = tgrelid
        WHERE proname LIKE '{PREFIX}%'
            AND (nspname = current_schema() OR strpos(prosrc, ' ' || ({_CHANGES_ON_POSTGRES})) > 0)
        GROUP BY proname, nspname
    """,
    "mysql": f"""
        SELECT trigger_name, event_object_table, '', true FROM information_schema.triggers
        WHERE trigger_schema = database() AND trigger_name LIKE '{PREFIX}%'
    """,
    "sqlite": f"""
        SELECT name, tbl_name, '', true FROM sqlite_master
        WHERE type = 'trigger' AND name LIKE '{PREFIX}%'
    """,
}


def installed(connection: Any) -> list[Installed]:
    if connection.vendor not in _INSTALLED:
        return []
    with connection.cursor() as cursor:
        cursor.execute(_INSTALLED[connection.vendor])
        return [Installed(*row) for row in cursor.fetchall()]


def table_of_changes(connection: Any) -> str | None:
    """Return its name as a trigger must spell it, or None if it doesn't exist."""
    if connection.vendor != "postgresql":
        return TABLE if TABLE in connection.introspection.table_names() else None
    with connection.cursor() as cursor:
        cursor.execute(_CHANGES_ON_POSTGRES)
        row = cursor.fetchone()
    return str(row[0]) if row else None


def drop(connection: Any, trigger: Installed) -> None:
    quote = connection.ops.quote_name
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            function = f"{quote(trigger.schema)}.{quote(trigger.name)}"
            cursor.execute(f"DROP FUNCTION IF EXISTS {function}() CASCADE")
        else:
            cursor.execute(f"DROP TRIGGER IF EXISTS {quote(trigger.name)}")


def drop_all(apps: Any, schema_editor: Any) -> None:
    """Run this before the table of changes is dropped or altered. `migrate` puts them back."""
    for trigger in installed(schema_editor.connection):
        drop(schema_editor.connection, trigger)
