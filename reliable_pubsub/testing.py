"""Helpers for a project's own tests. They need no Redis, and work inside a test's transaction."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction

from . import codec, publisher
from .conf import Channel, get_config
from .consumer.dispatch import Handler
from .consumer.event_loop import wait_anywhere
from .consumer.lane import Lane
from .entries import prepare
from .exceptions import InvalidMessage
from .identity import new_id
from .message import Delivery, Entry, Message

__all__ = ["Published", "capture_published", "deliver"]


class Published(Sequence[Message]):
    """The messages published so far, as receivers would get them, less those rolled back."""

    def __init__(self) -> None:
        self._items: list[tuple[Message, Callable[[], bool]]] = []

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
        return [message for message, stands in self._items if stands()]

    def _add(self, channel: Channel, entries: Sequence[Entry]) -> None:
        stands = _watch_transaction()
        for entry in entries:
            data = codec.decoder(channel)(entry.body)
            self._items.append((_delivery(channel, entry).message(data), stands))


@contextmanager
def capture_published() -> Iterator[Published]:
    """Collect what is published in the block, from any thread, instead of sending it."""
    published = Published()
    publisher.captures.append(published._add)
    try:
        yield published
    finally:
        publisher.captures.remove(published._add)


def deliver(
    channel: str, data: Any, *, id: str | None = None, headers: Mapping[str, str] | None = None
) -> Message:
    """Encode a message, decode it and run its receivers. The first one's exception is raised."""
    config = get_config()
    options = config.channel(channel, InvalidMessage)
    entry = prepare(options, data, id, headers)
    entry.id = entry.id or new_id()
    delivery = _delivery(options, entry)
    handler = Handler(Lane(options), config.group or "test", wait_anywhere)
    message, receivers = handler.open(delivery)
    for error in handler.run(delivery, message, receivers):
        raise error.exception
    return message


def _delivery(channel: Channel, entry: Entry) -> Delivery:
    return Delivery(channel.name, 0, int(time.time() * 1000), entry.id, entry.body, entry.extras)


def _watch_transaction() -> Callable[[], bool]:
    """Return a function that turns false if the current transaction or savepoint rolls back."""
    open_now = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    committed: list[bool] = []

    def on_commit() -> None:
        committed.append(True)

    if not open_now:
        return lambda: True
    # A test's own transaction never commits, but a rollback drops the callback.
    connection = open_now[0]
    transaction.on_commit(on_commit, connection.alias)
    return lambda: bool(committed) or any(on_commit in hook for hook in connection.run_on_commit)
