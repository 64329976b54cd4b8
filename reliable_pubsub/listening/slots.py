"""The place of a page that may be yet to come. Threads and coroutines wait at it."""

import asyncio
import threading
from collections.abc import Iterable
from contextlib import suppress

from .pages import Page

Waiter = threading.Event | asyncio.Future[None]


class Slot:
    def __init__(self, page: Page | None = None) -> None:
        self.page = page
        self._lock = threading.Lock()
        self._waiters: set[Waiter] = set()

    def fill(self, page: Page) -> None:
        with self._lock:
            self.page = page
            waiters, self._waiters = self._waiters, set()
        wake(waiters)

    def add(self, waiter: Waiter) -> bool:
        """Return False if there is nothing left to wait for."""
        with self._lock:
            if self.page is None:
                self._waiters.add(waiter)
            return self.page is None

    def discard(self, waiter: Waiter) -> None:
        if self.page is None:
            with self._lock:
                self._waiters.discard(waiter)


def wake(waiters: Iterable[Waiter]) -> None:
    """Any thread may call this. It disturbs each event loop once, however many wait on it."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for waiter in waiters:
        if isinstance(waiter, threading.Event):
            waiter.set()
        else:
            by_loop.setdefault(waiter.get_loop(), []).append(waiter)
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(resolve, futures)


def resolve(futures: Iterable[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
