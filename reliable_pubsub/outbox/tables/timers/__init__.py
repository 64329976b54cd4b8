"""
The timers' table.

Each id, and each debounce key, has one row: its slot. When a timer fires or is cancelled, its row
stays for DEDUP_TTL as a mark. Every change locks the row, so a cancellation either wins, or knows
that it has lost.
"""

from .ending import (
    cancel,
    cancel_rows,
    cancel_set_by,
    delete_first,
    fire_due,
    lock_first,
    move,
    states_of,
)
from .reading import Timer, body_of, count, page, with_bodies, with_id
from .setting import add
from .slots import BATCH, Ending, State

__all__ = [
    "BATCH",
    "Ending",
    "State",
    "Timer",
    "add",
    "body_of",
    "cancel",
    "cancel_rows",
    "cancel_set_by",
    "count",
    "delete_first",
    "fire_due",
    "lock_first",
    "move",
    "page",
    "states_of",
    "with_bodies",
    "with_id",
]
