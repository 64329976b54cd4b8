"""
Spells the triggers for each database.

A trigger names only the key's columns and the table of changes. If either has gone, the write that
fired it still succeeds. Only SQLite can't do that, and there migrating.py keeps them in step.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from ..migrations._triggers import PREFIX
from . import tenants
from .listed import Listed, Source

_NAME = "\0"  # Stands for the trigger's name, which is a hash of all the rest.


class Trigger(NamedTuple):
    name: str
    source: Source
    statements: list[str]


def triggers_for(connection: Any, changes: str, listed: Listed, source: Source) -> list[Trigger]:
    """`changes` is the name of the table of changes."""
    spelling = _SPELLINGS[connection.vendor](connection, changes, listed, source)
    found = []
    for statements in spelling.definitions():
        name = PREFIX + hashlib.blake2b(repr(statements).encode(), digest_size=10).hexdigest()
        found.append(Trigger(name, source, [each.replace(_NAME, name) for each in statements]))
    return found


class _Spelling:
    now: str  # In seconds since the epoch.

    def __init__(self, connection: Any, changes: str, listed: Listed, source: Source) -> None:
        quote = connection.ops.quote_name
        self.changes, self.source, self.table = changes, source, quote(source.table)
        self.columns = [quote(column) for column in source.columns]
        self._tenant = "TG_TABLE_SCHEMA" if tenants.current(connection) else "''"
        self._constants = (listed.channel, listed.label, source.via)

    def definitions(self) -> list[list[str]]:
        """Return the statements that make each trigger."""
        raise NotImplementedError

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def columns_of(self, row: str) -> str:
        return ", ".join(f"{row}.{column}" for column in self.columns)

    @property
    def insert(self) -> str:
        return f"INSERT INTO {self.changes} (channel, model, via, tenant, noted_at, object_key)"

    @property
    def constants(self) -> str:
        """The values for all of those columns but the last."""
        return ", ".join([*map(self.literal, self._constants), self._tenant, self.now])

    def note(self, key: str) -> str:
        return f"{self.insert} VALUES ({self.constants}, {key});"


class _SQLite(_Spelling):
    now = "CAST(strftime('%s', 'now') AS integer)"

    def definitions(self) -> list[list[str]]:
        old, new = (f"json_array({self.columns_of(row)})" for row in ("OLD", "NEW"))
        note_former_key = f"{self.insert} SELECT {self.constants}, {old} WHERE {old} <> {new};"
        bodies = {
            "INSERT": self.note(new),
            "UPDATE": f"{note_former_key} {self.note(new)}",
            "DELETE": self.note(old),
        }
        return [
            [f"CREATE TRIGGER {_NAME} AFTER {event} ON {self.table} BEGIN {body} END"]
            for event, body in bodies.items()
        ]


class _MySQL(_Spelling):
    now = "UNIX_TIMESTAMP()"

    def literal(self, text: str) -> str:
        # In quotes, its meaning would depend on the session's character set and SQL mode.
        return f"_utf8mb4 x'{text.encode().hex()}'"

    def definitions(self) -> list[list[str]]:
        old, new = (f"JSON_ARRAY({self.columns_of(row)})" for row in ("OLD", "NEW"))
        has_new_key = f"CAST({old} AS BINARY) <> CAST({new} AS BINARY)"
        bodies = {
            "INSERT": self.note(new),
            "UPDATE": f"IF {has_new_key} THEN {self.note(old)} END IF; {self.note(new)}",
            "DELETE": self.note(old),
        }
        unknown_column, unknown_table = 1054, 1146
        handler = f"DECLARE EXIT HANDLER FOR {unknown_column}, {unknown_table} BEGIN END;"
        return [
            [
                f"CREATE TRIGGER {_NAME} AFTER {event} ON {self.table} FOR EACH ROW "
                f"BEGIN {handler} {body} END"
            ]
            for event, body in bodies.items()
        ]


class _Postgres(_Spelling):
    now = "date_part('epoch', statement_timestamp())"

    def literal(self, text: str) -> str:
        return "E" + super().literal(text.replace("\\", "\\\\"))

    def definitions(self) -> list[list[str]]:
        # It runs with its owner's rights, so that the table's other writers need no further ones.
        function = (
            f"CREATE FUNCTION {_NAME}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f"SET search_path = pg_catalog, pg_temp AS {self.literal(self._body())}"
        )
        call = f"EXECUTE FUNCTION {_NAME}()"
        on_rows = f"AFTER INSERT OR UPDATE OR DELETE ON {self.table} FOR EACH ROW {call}"
        on_truncate = f"BEFORE TRUNCATE ON {self.table} FOR EACH STATEMENT {call}"
        return [
            [
                function,
                f"CREATE TRIGGER {_NAME} {on_rows}",
                f"CREATE TRIGGER {_NAME}_all {on_truncate}",
            ]
        ]

    def _body(self) -> str:
        # A session remembers the key's type, and fails once a migration has changed that. The way
        # through to_jsonb() never fails, but it is slow, since it reads the whole row. The block
        # that catches errors writes nothing, and so uses up no transaction id.
        old, new = (f"jsonb_build_array({self.columns_of(row)})" for row in ("OLD", "NEW"))
        slow_old, slow_new = map(self._key_through_json, ("OLD", "NEW"))
        every_key = self.literal(f"SELECT jsonb_build_array({self.columns_of('source')}) FROM ")
        return f"""
DECLARE old_key jsonb; new_key jsonb;
BEGIN
    IF to_regclass({self.literal(self.changes)}) IS NULL THEN RETURN NULL; END IF;
    IF TG_OP = 'TRUNCATE' THEN
        BEGIN
            FOR old_key IN EXECUTE {every_key} || TG_RELID::regclass || ' source' LOOP
                {self.note("old_key")}
            END LOOP;
        EXCEPTION WHEN undefined_column THEN NULL;
        END;
        RETURN NULL;
    END IF;
    BEGIN
        old_key := {old}; new_key := {new};
    EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
        old_key := {slow_old}; new_key := {slow_new};
    END;
    IF TG_OP <> 'INSERT' AND old_key <> new_key THEN {self.note("old_key")} END IF;
    IF TG_OP <> 'DELETE' THEN {self.note("new_key")} END IF;
    RETURN NULL;
END"""

    def _key_through_json(self, row: str) -> str:
        values = [f"to_jsonb({row}) -> {self.literal(column)}" for column in self.source.columns]
        return f"jsonb_build_array({', '.join(values)})"


_SPELLINGS: dict[str, Callable[[Any, str, Listed, Source], _Spelling]] = {
    "postgresql": _Postgres,
    "mysql": _MySQL,
    "sqlite": _SQLite,
}
