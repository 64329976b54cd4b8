"""
The outbox's rows.

A request writes a row as NEW, and never changes it. The sweeper notes where Redis has it: at a
position, in an era. An era ends when Redis loses data, so all of its rows become lost at once.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

from ...content.records import Entry
from ...db import planner
from ...db.isolation import read_committed
from ...db.tables import fetch, having
from ...db.tables import outbox_table as table
from . import columns, databases

NEW = 0  # In place of an era.
BATCH = 500
FIRST_PK, LAST_PK = -(2**63) + 1, 2**63 - 1
# Of one key. Its newest row speaks for the older ones, unless their transactions overlapped.
ROWS_AHEAD = 4
KEYS_ASKED_SINGLY = 8


class Row(NamedTuple):
    pk: int
    receipt: str
    position: int
    key_hash: int | None
    size: int  # Of its body.
    finished_by: str | None  # The groups that finished it in earlier eras, with spaces between.


class Stored(NamedTuple):
    pk: int
    entry: Entry | None  # None if the row is damaged.
    origin: str


def time_of(receipt: str) -> int:
    """Return when the row was written, or its timer was due, in ms."""
    digits = re.match(r"\d*", receipt)
    return int(digits[0] or 0) if digits else 0


def add(connection: Any, channel: str, entries: Sequence[Entry], open_cursor: Any = None) -> None:
    origin = databases.identity(connection)
    values = [columns.values_of(entry, channel, origin) for entry in entries]
    columns.insert(table, connection, columns.SHARED, values, open_cursor=open_cursor)


def new(
    connection: Any, channel: str, after_pk: int = FIRST_PK, last_pk: int = LAST_PK
) -> list[Row]:
    """Return a batch of NEW rows, oldest first."""
    position = planner.equals(connection, "position", 0)
    return _batch(
        connection, channel, NEW, f"{position} AND id > {after_pk:d} AND id <= {last_pk:d}"
    )


def of_era(
    connection: Any, channel: str, era: int, after: int = 0, last: int = LAST_PK
) -> list[Row]:
    """Return a batch of rows, by position."""
    return _batch(connection, channel, era, f"position > {after:d} AND position <= {last:d}")


def _batch(connection: Any, channel: str, era: int, condition: str) -> list[Row]:
    query = (
        "SELECT id, receipt, position, key_hash, length(body), finished_by "
        f"FROM {table.source(connection, 'pubsub_outbox_place')} "
        f"WHERE channel = %s AND era = {era:d} AND {condition} ORDER BY position, id LIMIT {BATCH}"
    )
    with planner.on_indexes(connection):
        return [Row(*values) for values in fetch(connection, query, [channel])]


def load(connection: Any, rows: Sequence[Row], most_bytes: int) -> Iterator[list[Stored]]:
    """Yield the rows' entries in order, about `most_bytes` at a time. Deleted ones are left out."""
    start = size = 0
    for index, row in enumerate(rows, 1):
        size += row.size
        if size >= most_bytes or index == len(rows):
            pks = [each.pk for each in rows[start:index]]
            found = {each.pk: each for each in _read(connection, having(connection, pks))}
            yield [found[pk] for pk in pks if pk in found]
            start, size = index, 0


def with_id(connection: Any, channel: str, message_id: str) -> list[Entry]:
    """This reads all of the channel's rows, since an index would slow every request."""
    found = _read(connection, "channel = %s AND message_id = %s", [channel, message_id])
    return [each.entry for each in found if each.entry and each.entry.id == message_id]


def _read(connection: Any, condition: str, values: Sequence[Any] = ()) -> list[Stored]:
    names = "id, message_id, body, receipt, extras"
    query = f"SELECT {names} FROM {table.quoted(connection)} WHERE {condition}"
    with read_committed(connection):
        return [_stored(*row) for row in fetch(connection, query, values)]


def _stored(pk: int, message_id: str, body: Any, receipt: str, stored_extras: Any) -> Stored:
    extras = columns.read_extras(stored_extras)
    if not (extras and message_id):
        return Stored(pk, None, "")
    entry = Entry(
        message_id, bytes(body), extras.generated, extras.details, receipt, extras.is_conflict
    )
    entry.reuses_id = extras.reuses_id
    return Stored(pk, entry, extras.origin)


def note_finishers(connection: Any, finishers: Mapping[int, str]) -> None:
    """Note each row's `finished_by`, by its primary key."""
    for groups in set(finishers.values()) - {""}:
        pks = [pk for pk, its_groups in finishers.items() if its_groups == groups]
        table.update(connection, pks, "finished_by = %s", [groups])


def receipts_ahead(
    connection: Any, channel: str, entries: Sequence[Entry], before_pk: int = LAST_PK
) -> list[str] | None:
    """
    Return the receipts of the last rows that share an ordering key with the entries.

    Redis must have those before it gets these. None means that there are too many to tell.
    """
    hashes = {columns.key_hash(channel, entry.details.key or "") for entry in entries}
    own = {entry.receipt for entry in entries if entry.receipt}
    with read_committed(connection):
        if len(hashes) <= KEYS_ASKED_SINGLY:
            most = len(own) + ROWS_AHEAD
            found = list(
                chain(*[_last_of_key(connection, each, before_pk, most) for each in hashes])
            )
        else:
            found = _of_keys(connection, hashes, before_pk, most=len(own) + BATCH + 1)
    ahead = [receipt for (receipt,) in found if receipt not in own]
    return ahead if len(ahead) <= BATCH else None


def _before(pk: int) -> str:
    return "" if pk == LAST_PK else f" AND id < {pk:d}"


def _last_of_key(connection: Any, key_hash: int, before_pk: int, most: int) -> list[Any]:
    query = (
        f"SELECT receipt FROM {table.source(connection, 'pubsub_outbox_key')} "
        f"WHERE {planner.equals(connection, 'key_hash', key_hash)}{_before(before_pk)} "
        f"ORDER BY key_hash DESC, id DESC LIMIT {most:d}"
    )
    return fetch(connection, query)


def _of_keys(connection: Any, hashes: Collection[int], before_pk: int, most: int) -> list[Any]:
    query = (
        f"SELECT receipt FROM {table.source(connection, 'pubsub_outbox_key')} "
        f"WHERE key_hash IN ({','.join(map(str, hashes))}){_before(before_pk)} LIMIT {most:d}"
    )
    return fetch(connection, query)


def place(connection: Any, era: int, positions: Mapping[int, int]) -> None:
    """Note each row's position, by its primary key."""
    # The database tries each case for each row, so neighbours that went in together share one.
    runs = groupby(sorted(positions), key=lambda pk: positions[pk] - pk)
    cases = " ".join(f"WHEN id <= {max(pks):d} THEN {offset:d}" for offset, pks in runs)
    table.update(connection, list(positions), f"era = {era:d}, position = id + CASE {cases} END")


def delete(connection: Any, rows: Sequence[Row]) -> None:
    table.delete(connection, [row.pk for row in rows])


def count(connection: Any, channel: str, eras: Collection[int], after_pk: int = FIRST_PK) -> int:
    of_channel = f"{table.source(connection, 'pubsub_outbox_place')} WHERE channel = %s"
    order, start = ("position", "id"), (0, after_pk)
    return sum(
        planner.count(connection, f"{of_channel} AND era = {era:d}", [channel], order, start)
        for era in eras
    )
