"""listen(), alisten(), and the iterators that they return."""

import asyncio
import math
import os
import threading
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, Self

from ..broker import broadcast
from ..broker.broadcast import Mark
from ..conf import get_config
from ..exceptions import Missed, Unavailable
from ..message import Message
from . import cursors, feeds, slots
from .pages import Gap, Page
from .slots import Slot, Waiter

START_PATIENCE = 2.0


def listen(channel: str, *, after: str | None = None) -> "Listener":
    """
    Iterate over a BROADCAST channel's messages, from this call on, or `after` a message's cursor.

    Iterating raises Missed where messages are gone, and may then go on. It waits out an outage.
    """
    return Listener(channel, after)


def alisten(channel: str, *, after: str | None = None) -> "AsyncListener":
    """As listen(), for `async for`. The call itself waits for nothing."""
    return AsyncListener(channel, after)


class _Place:
    """Where a listener is among the pages. One thread or task moves it, and any may close it."""

    def __init__(self, name: str, after: str | None) -> None:
        self._channel = channel = get_config().channel(name, ValueError)
        if not channel.broadcast:
            raise ValueError(f"Channel {name!r} has no listeners, since it lacks BROADCAST.")
        # The items that are left lead to this mark. It is None until the start is known.
        self._mark = None if after in (None, "") else cursors.read(channel.name, after)
        self._items: Sequence[Message | Gap] = ()
        self._index = 0
        self._before_items = self._mark
        self._is_closed = False
        self._waiter: Waiter | None = None

        # The feed may be a little behind, even behind what this process has just published.
        self._own_last = None if self._mark else broadcast.last_published(channel)
        self._feed = feeds.join(channel, self)
        self._slot: Slot | None = None if self._mark else self._feed.start()

    @property
    def cursor(self) -> str:
        """The cursor from which another listener would go on where this one is."""
        if self._mark is None:
            self._turn_page()
        if 0 < self._index < len(self._items):
            return self._items[self._index - 1].cursor
        mark = self._before_items if self._index < len(self._items) else self._mark
        if mark is None:
            raise Unavailable(f"Redis has not yet told where {self._channel.name!r} ends")
        return cursors.write(self._channel.name, mark)

    def close(self) -> None:
        """End the iteration, also one that is waiting. Dropping the listener does as well."""
        self._is_closed = True
        self._feed.leave(self)
        if waiter := self._waiter:
            slots.wake([waiter])

    @property
    def _has_item(self) -> bool:
        return self._index < len(self._items) and not self._is_closed

    def _waits(self, timeout: float | None) -> Iterator[tuple[Slot, float]]:
        """Turn pages until there is an item. Yield each slot to wait at, and for how long."""
        deadline = math.inf if timeout is None else monotonic() + timeout
        while not (self._has_item or self._is_closed):
            if slot := self._turn_page():
                left = deadline - monotonic()
                if left <= 0:
                    return
                yield slot, min(left, self._feed.ask_again_after)

    def _take(self) -> Message:
        item = self._items[self._index]
        self._index += 1
        if isinstance(item, Gap):
            raise Missed(item.text, item.cursor)
        return item

    def _turn_page(self) -> Slot | None:
        """Go on to the next page or, if it has yet to come, return its slot."""
        if self._feed.pid != os.getpid():  # The feed's thread has stayed in the parent.
            self._feed = feeds.join(self._channel, self)
            if not (self._slot and self._slot.page):
                self._slot = None if self._mark else self._feed.start()
        slot = self._slot
        if slot is None or (self._mark and slot.page is None):
            slot = self._slot = self._feed.after(self._mark) if self._mark else self._feed.start()
        if slot.page is None:
            return slot
        self._open(slot.page)
        return None

    def _open(self, page: Page) -> None:
        end = page.end
        if self._mark is None and self._own_last:
            end = max(end, self._own_last)
        self._before_items, self._mark, self._slot = self._mark or _NOWHERE, end, None
        self._items, self._index = page.items, 0


_NOWHERE = Mark(0, 0, 0)  # Before a start that is itself a gap. Listening after it raises Missed.


class Listener(_Place):
    def __init__(self, name: str, after: str | None) -> None:
        super().__init__(name, after)
        if self._mark is None:  # It may wait, so it can have an exact start if Redis answers.
            look = self._feed.look()
            self._wait(look, START_PATIENCE)
            if look.page:
                self._mark, self._slot = look.page.end, None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message[Any]:
        message = self.get()
        if message is None:
            raise StopIteration
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def get(self, timeout: float | None = None) -> Message[Any] | None:
        """Return the next message; or None after `timeout` seconds, or once it is closed."""
        for slot, seconds in self._waits(timeout):
            self._wait(slot, seconds)
        return self._take() if self._has_item else None

    def _wait(self, slot: Slot, seconds: float) -> None:
        self._waiter = event = threading.Event()
        try:
            if slot.add(event) and not self._is_closed:
                event.wait(None if seconds == math.inf else seconds)
        finally:
            slot.discard(event)


class AsyncListener(_Place):
    """Cancelling a wait loses no message."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message[Any]:
        if self._has_item:
            return self._take()
        message = await self.get()
        if message is None:
            raise StopAsyncIteration
        return message

    async def __aenter__(self) -> Self:
        """Wait until `cursor` is known."""
        while self._mark is None and not self._is_closed and (slot := self._turn_page()):
            await self._wait(slot, math.inf)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    async def aclose(self) -> None:
        """For contextlib.aclosing()."""
        self.close()

    async def get(self, timeout: float | None = None) -> Message[Any] | None:
        """Return the next message; or None after `timeout` seconds, or once it is closed."""
        owes_a_turn = not self._has_item  # One that is far behind must let the others run too.
        for slot, seconds in self._waits(timeout):
            await self._wait(slot, seconds)
            owes_a_turn = False
        if owes_a_turn:
            await asyncio.sleep(0)
        return self._take() if self._has_item else None

    async def _wait(self, slot: Slot, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = future = loop.create_future()
        timer = None if seconds == math.inf else loop.call_later(seconds, slots.resolve, [future])
        try:
            if slot.add(future) and not self._is_closed:
                await future
        finally:
            slot.discard(future)
            if timer:
                timer.cancel()
