"""The back end that keeps messages in memory, in a new store for each test."""

import threading

from ..conf import Channel
from ..content.timing import Cancellation
from ..db.transactions import open_transactions
from ..publishing.batch import Batch
from ..publishing.routing import Detour, Transactions, refuse_wrong_thread
from . import detection
from .store import Store


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._test: detection.Test = {}
        self._store = Store()

    def store(self) -> Store:
        """Return the running test's messages."""
        with self._lock:
            test = detection.current_test()
            if test != self._test:
                self._test, self._store = test, Store()
            return self._store

    def detour(self, channel: Channel, in_transaction: bool, has_delays: bool) -> Detour:
        return self._add

    def cancel(self, channel: Channel, cancellation: Cancellation) -> bool:
        refuse_wrong_thread("cancel", open_transactions(cancellation.using), cancellation.using)
        return self.store().cancel(channel, cancellation)

    def _add(self, batch: Batch, transactions: Transactions) -> bool:
        refuse_wrong_thread("publish", transactions, batch.using)
        self.store().add(batch.channel, batch.entries, batch.using)
        return True


BACKEND = Memory()
