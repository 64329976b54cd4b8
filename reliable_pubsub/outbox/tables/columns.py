"""How an entry is spread over the columns that an outbox row and a timer have in common."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from django.db import transaction

from ...content.records import NO_DETAILS, Details, Entry
from ...db.tables import MOST_PARAMETERS, Table, fetch, statement_limit
from ...exceptions import InvalidMessage

# Each row's values start with these.
SHARED = ("body", "receipt", "extras", "channel", "message_id", "key_hash")
OTHER_BYTES = 2048  # At most, in a row besides its body and extras.

Values = Sequence[Any]


class Extras(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    origin: str = ""  # The identity of the database in which it was written.
    details: Details = NO_DETAILS
    generated: bool = False
    is_conflict: bool = False
    reuses_id: bool = False


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Extras).decode


def values_of(entry: Entry, channel: str, origin: str) -> Values:
    extras = _encode(
        Extras(origin, entry.details, entry.generated, entry.is_conflict, entry.reuses_id)
    )
    key = entry.details.key
    return (
        entry.body,
        entry.receipt,
        extras,
        channel,
        entry.id,
        None if key is None else key_hash(channel, key),
    )


@lru_cache(maxsize=1024)
def key_hash(channel: str, key: str) -> int:
    digest = hashlib.blake2b(f"{channel}\0{key}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def read_extras(stored: Any) -> Extras | None:
    """Return None if they are damaged."""
    try:
        return _decode(stored)
    except msgspec.DecodeError:
        return None


def refuse_oversized(connection: Any, entries: Sequence[Entry]) -> None:
    limit = statement_limit(connection)
    for entry in entries if limit else ():
        if limit and len(entry.body) + OTHER_BYTES > limit:
            raise InvalidMessage(
                f"The outbox can't hold a body of {len(entry.body):,} bytes: the database's "
                f"max_allowed_packet is {limit:,}."
            )


def insert(
    table: Table,
    connection: Any,
    columns: tuple[str, ...],
    rows: Sequence[Values],
    tail: str = "",
    open_cursor: Any = None,
) -> int:
    """Write all of the rows or none, in as few statements as will do. Return how many were new."""
    if len(rows) == 1 and _fit(connection, rows):
        try:
            return int(table.insert(connection, columns, rows, tail, open_cursor))
        except Exception:  # Entering the block for every row would slow each publish().
            with transaction.mark_for_rollback_on_error(connection.alias):
                raise
    step = MOST_PARAMETERS // len(columns)
    with transaction.atomic(connection.alias, savepoint=False):
        portions = (rows[start : start + step] for start in range(0, len(rows), step))
        return sum(_insert_portion(table, connection, columns, each, tail) for each in portions)


def _insert_portion(
    table: Table, connection: Any, columns: tuple[str, ...], rows: Sequence[Values], tail: str
) -> int:
    if _fit(connection, rows):
        return int(table.insert(connection, columns, rows, tail))
    if len(rows) > 1:
        halves = (rows[: len(rows) // 2], rows[len(rows) // 2 :])
        return sum(_insert_portion(table, connection, columns, each, tail) for each in halves)
    body, receipt, *others = rows[0]
    table.insert(connection, columns, [(b"", receipt, *others)], tail)
    [(pk,)] = fetch(connection, "SELECT LAST_INSERT_ID()")  # Only MySQL has a limit.
    if table.on(connection).filter(pk=pk, receipt=receipt).exists():
        write_body(table, connection, pk, body)
    return 1


def write_body(table: Table, connection: Any, pk: int, body: bytes) -> None:
    """Write it in pieces if one statement can't hold it."""
    limit = statement_limit(connection)
    step = limit // 4 if limit else max(len(body), 1)
    table.update(connection, [pk], "body = %s", [body[:step]])
    for start in range(step, len(body), step):
        table.update(connection, [pk], "body = CONCAT(body, %s)", [body[start : start + step]])


def _fit(connection: Any, rows: Sequence[Values]) -> bool:
    """Escaping can double a statement's size."""
    limit = statement_limit(connection)
    return not limit or sum(2 * (len(row[0]) + len(row[2]) + OTHER_BYTES) for row in rows) < limit
