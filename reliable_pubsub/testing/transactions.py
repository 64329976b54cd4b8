"""Tells whether a message's transaction has committed, also inside that of a TestCase."""

import threading

from django.db import connections, transaction

from ..db.tables import outbox_table
from ..db.transactions import open_transactions
from ..runtime import private


class Transaction:
    """Follows the transaction that is open on this thread, if any, to its commit or rollback."""

    def __init__(self, using: str | None = None) -> None:
        aliases = sorted(open_transactions(using), key=lambda each: each != outbox_table.alias)
        self._committed, self._thread = not aliases, threading.get_ident()
        if aliases:
            # A TestCase opens a transaction on every alias. Prefer one that the code opened.
            alias = min(aliases, key=lambda each: not _own_blocks(each))
            self._connection, self._blocks = connections[alias], _own_blocks(alias)
            with transaction.atomic(alias, savepoint=False):  # In case autocommit is just off.
                self._index = private.count_commit_callbacks(self._connection)
                transaction.on_commit(self._commit, alias)

    def _commit(self) -> None:
        self._committed = True

    @property
    def stands(self) -> bool:
        """It has not been rolled back, which would have dropped the callback."""
        if self._committed:
            return True
        return private.has_commit_callback(self._connection, self._commit, self._index)

    @property
    def is_another_threads(self) -> bool:
        """From there, a commit looks like a rollback while its earlier callbacks run."""
        return self._thread != threading.get_ident()

    @property
    def is_open(self) -> bool:
        """The transaction that a TestCase never commits doesn't count."""
        open_now = () if self._committed else private.open_blocks(self._connection)
        return any(each in open_now for each in self._blocks) if open_now else False


def _own_blocks(alias: str) -> list[transaction.Atomic]:
    return private.open_blocks(connections[alias], of_tests=False)
