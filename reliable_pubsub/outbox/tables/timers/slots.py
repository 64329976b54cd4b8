"""What a row of the table can be, and how it is found and locked."""

import enum
from collections.abc import Sequence
from typing import Any

import msgspec

from ....db import planner
from ....db.tables import fetch, having
from ....db.tables import timer_table as table
from ....runtime.clock import now_in_ms

BATCH = 500


class State(enum.IntEnum):
    WAITING = 0
    HELD = 1  # It came with a copy of another installation's database.
    MARK = 2


class Ending(enum.StrEnum):
    FIRED = "fired"  # Its id stays taken.
    CANCELLED = "cancelled"
    FREED = "freed"  # It fired, and then cancel() freed its id.


class Slot(msgspec.Struct, frozen=True):
    pk: int
    slot: str
    message_id: str
    state: int
    ending: str
    due: int
    checksum: int
    receipt: str

    @property
    def is_taken(self) -> bool:
        has_fired = self.ending == Ending.FIRED and self.due > now_in_ms()
        return self.state == State.WAITING or has_fired


def locks_by_primary_key(connection: Any) -> bool:
    """
    In a secondary index, MySQL may lock a row's neighbours too, as it does for a refused INSERT.

    So find the rows with no lock first, unless such a read could be stale, or would take locks.
    """
    return bool(connection.vendor == "mysql" and connection.isolation_level == "read committed")


def lock(connection: Any, index: str, condition: str, values: Sequence[Any]) -> list[Slot]:
    if not locks_by_primary_key(connection):
        return select_for_update(connection, index, condition, values)
    query = f"SELECT id FROM {table.source(connection, index)} WHERE {condition}"
    pks = [pk for (pk,) in fetch(connection, query, values)]
    if not pks:
        return []
    still_so = f"{having(connection, pks)} AND {condition}"
    return select_for_update(connection, "PRIMARY", still_so, values)


def select_for_update(
    connection: Any, index: str, condition: str, values: Sequence[Any]
) -> list[Slot]:
    names = "id, slot, message_id, state, ending, due, checksum, receipt"
    locking = " FOR UPDATE" if connection.features.has_select_for_update else ""
    query = f"SELECT {names} FROM {table.source(connection, index)} WHERE {condition}{locking}"
    return [Slot(*row) for row in fetch(connection, query, values)]


def has_id(connection: Any) -> str:
    """With stale statistics, a channel's million timers can look fewer than an id's one."""
    return f"message_id = %s AND {planner.unindexed(connection, 'channel')} = %s"
