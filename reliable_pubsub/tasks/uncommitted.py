"""
Remembers the tasks that are stored nowhere yet, so that their results can be asked for.

That is so in a transaction that can't hold an outbox row, until it commits.
"""

from weakref import WeakValueDictionary

from django.db import connections

from ..content.records import Entry
from ..db.transactions import after_commit


class _Body:
    """Only the transaction's list of callbacks keeps it alive, and so it ends with that."""

    def __init__(self, encoded: bytes) -> None:
        self.encoded = encoded

    def __call__(self) -> None:
        pass


_bodies = WeakValueDictionary[str, _Body]()


def note(alias: str, entry: Entry) -> None:
    body = _bodies[entry.id] = _Body(entry.body)
    after_commit(connections[alias], body)


def body_of(id: str) -> bytes | None:
    body = _bodies.get(id)
    return body.encoded if body else None
