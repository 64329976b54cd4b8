"""
Remembers the tasks that are stored nowhere yet, so that their results can be asked for.

That is so in a transaction that can't hold an outbox row, until it commits.
"""

from typing import Any
from weakref import WeakValueDictionary

from ..conf import Channel
from ..content.bodies import codec
from ..db.transactions import after_commit, open_transactions
from ..outbox.tables import databases
from ..publishing.routing import chosen_transaction


class _Body:
    """Only the transaction's list of callbacks keeps it alive, and so it ends with that."""

    def __init__(self, encoded: bytes) -> None:
        self.encoded = encoded

    def __call__(self) -> None:
        pass


_bodies = WeakValueDictionary[str, _Body]()


def note(channel: Channel, id: str, data: Any) -> None:
    if transactions := open_transactions(None):
        connection = chosen_transaction(channel, transactions)
        if not (channel.outbox and databases.takes_rows(connection.alias)):
            body = _bodies[id] = _Body(codec.encode(channel, data))
            after_commit(connection, body)


def body_of(id: str) -> bytes | None:
    body = _bodies.get(id)
    return body.encoded if body else None
