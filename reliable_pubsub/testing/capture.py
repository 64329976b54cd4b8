"""capture_published(), and the back end that collects for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple, overload

from ..conf import Channel
from ..content.bodies import codec
from ..content.records import moment
from ..content.timing import Cancellation, Delayed
from ..message import Message
from ..publishing.batch import Batch
from ..publishing.routing import Detour, Transactions
from . import feeding
from .store import as_delivered
from .transactions import Transaction


class DelayedMessage(NamedTuple):
    message: Message
    delay: timedelta
    due: datetime
    debounce_key: str | None


class Cancelled(NamedTuple):
    channel: str
    id: str


class _Call(NamedTuple):
    transaction: Transaction
    message: Message | None = None
    delayed: DelayedMessage | None = None
    cancelled: Cancelled | None = None


class Published(Sequence[Message]):
    """The messages published so far, as receivers would get them, less those rolled back."""

    def __init__(self, calls: Sequence[_Call] = ()) -> None:
        self._calls = calls  # They grow while the capture lasts.

    @property
    def delayed(self) -> list[DelayedMessage]:
        """Those of the messages that have a delay."""
        return [call.delayed for call in self._calls if call.delayed and call.transaction.stands]

    @property
    def cancelled(self) -> list[Cancelled]:
        """The calls of cancel(), whether or not they found a message."""
        return [
            call.cancelled for call in self._calls if call.cancelled and call.transaction.stands
        ]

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
        if active and active[-1].calls is self._calls:
            feeding.publish_what_waits()
        return [call.message for call in self._calls if call.message and call.transaction.stands]


class _Capture:
    def __init__(self) -> None:
        self.calls: list[_Call] = []

    def detour(self, channel: Channel, in_transaction: bool, has_delays: bool) -> Detour:
        return self._add

    def cancel(self, channel: Channel, cancellation: Cancellation) -> bool:
        """Return whether this capture has a delayed message of that id, which is not cancelled."""
        cancelled, is_waiting = Cancelled(channel.name, cancellation.id), False
        for call in self.calls:
            message = call.delayed.message if call.delayed else None
            concerns_it = call.cancelled == cancelled or (
                message and (message.channel, message.id) == cancelled
            )
            if concerns_it and call.transaction.stands:
                is_waiting = not call.cancelled
        self.calls.append(_Call(Transaction(cancellation.using), cancelled=cancelled))
        return is_waiting

    def _add(self, batch: Batch, transactions: Transactions) -> bool:
        transaction, decode = Transaction(batch.using), codec.decoder(batch.channel)
        for entry in batch.entries:
            message, delayed = as_delivered(batch.channel, entry).message(decode(entry.body)), None
            if isinstance(entry, Delayed):
                delay, due = timedelta(microseconds=entry.wait // 1000), moment(entry.details.due)
                delayed = DelayedMessage(message, delay, due, entry.debounce_key or None)
            self.calls.append(_Call(transaction, message, delayed))
        return True


active: list[_Capture] = []  # The innermost is last, and gets the messages.


@contextmanager
def capture_published() -> Iterator[Published]:
    """Collect what is published in the block, from any thread, instead of sending it."""
    feeding.publish_what_waits()  # Earlier changes of MODELS are not this block's.
    capture = _Capture()
    active.append(capture)
    try:
        yield Published(capture.calls)
        feeding.publish_what_waits()
    finally:
        active.remove(capture)
