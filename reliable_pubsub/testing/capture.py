"""capture_published(), and the back end that collects for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, overload

from ..conf import Channel
from ..content import codec
from ..content.records import Entry
from ..message import Message
from ..publishing.batch import Batch
from ..publishing.routing import Detour, Transactions
from .store import as_delivered
from .transactions import Transaction


class Published(Sequence[Message]):
    """The messages published so far, as receivers would get them, less those rolled back."""

    def __init__(self, items: Sequence[tuple[Message, Transaction]] = ()) -> None:
        self._items = items  # They grow while the capture lasts.

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Message]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._standing()[index]

    def __iter__(self) -> Iterator[Message]:
        return iter(self._standing())

    def __len__(self) -> int:
        return len(self._standing())

    def __eq__(self, other: object) -> bool:
        return self._standing() == other

    def __repr__(self) -> str:
        return repr(self._standing())

    def _standing(self) -> list[Message]:
        return [message for message, transaction in self._items if transaction.stands]


class _Capture:
    def __init__(self) -> None:
        self.items: list[tuple[Message, Transaction]] = []

    def detour(self, channel: Channel, in_transaction: bool, has_delays: bool) -> Detour:
        return self._add

    def cancel(self, channel: Channel, cancellation: Entry) -> None:
        return None

    def _add(self, batch: Batch, transactions: Transactions) -> bool:
        transaction, decode = Transaction(), codec.decoder(batch.channel)
        for entry in batch.entries:
            message = as_delivered(batch.channel, entry).message(decode(entry.body))
            self.items.append((message, transaction))
        return True


active: list[_Capture] = []  # The innermost is last, and gets the messages.


@contextmanager
def capture_published() -> Iterator[Published]:
    """Collect what is published in the block, from any thread, instead of sending it."""
    capture = _Capture()
    active.append(capture)
    try:
        yield Published(capture.items)
    finally:
        active.remove(capture)
