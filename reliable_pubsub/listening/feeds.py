"""Reads a channel from Redis, once for all of a process's listeners."""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from time import monotonic, sleep
from typing import Any, Protocol
from weakref import WeakSet, WeakValueDictionary

from ..broker import broadcast
from ..broker.broadcast import Mark, Reading
from ..broker.scripts import base_key
from ..conf import Channel
from ..runtime import forks
from ..runtime.backoff import backoff
from ..runtime.waker import Waker
from ..telemetry.log import Outage, about, logger
from ..transport.client import PATIENCE, get_client
from ..transport.subscription import Subscription
from . import intake, pages, threads
from .pages import Page
from .slots import Slot

POLL_INTERVAL = 1.0  # In case a wake-up was lost.
IDLE_FOR = 10.0  # With no listener for so long, a feed ends.
CACHED_BYTES = 16 * 1024 * 1024
CATCH_UPS_PER_ROUND = 4  # Between two looks for new messages.


class Feed(Protocol):
    pid: int
    ask_again_after: float  # Seconds, for a feed that never fills a slot later.

    def start(self) -> Slot:
        """Return the slot of a page that ends where the stream did at this call, or earlier."""

    def look(self) -> Slot:
        """Return the slot of a page that ends where the stream does a moment after this call."""

    def after(self, mark: Mark) -> Slot:
        """Return the slot of the page that follows. Keep it, or it may never be filled."""

    def leave(self, listener: object) -> None: ...


class RedisFeed:
    """
    Its thread follows the stream's end, and reads earlier pages for listeners that are behind.

    Listeners pull, so a slow one costs only the page that it is on, and nobody waits for it.
    """

    ask_again_after = math.inf

    def __init__(self, channel: Channel, process: "_Process") -> None:
        self.pid = os.getpid()
        self.listeners: WeakSet[object] = WeakSet()  # Under the process's lock.
        self.joined_at = self._created_at = monotonic()
        self._channel, self._process = channel, process
        self._waker = Waker()
        self._outage = Outage(f"Listeners of {channel.name} wait")
        self._start = Slot()
        self._read_at = 0.0  # When to look for new messages, unless woken.

        self._lock = threading.Lock()  # For what follows, which only the thread fills.
        self._head: Mark | None = None  # How far it has followed the stream.
        self._look: Slot | None = None
        self._wanted: WeakValueDictionary[Mark, Slot] = WeakValueDictionary()
        self._cached: OrderedDict[Mark, Slot] = OrderedDict()
        self._cached_bytes = 0
        threads.start("pubsub-listen", self._run)

    # Any thread.

    def start(self) -> Slot:
        head = self._head
        return Slot(pages.empty(head)) if head else self._start

    def look(self) -> Slot:
        with self._lock:
            self._look = self._look or Slot()
            self._waker.wake()
            return self._look

    def after(self, mark: Mark) -> Slot:
        with self._lock:
            slot = self._cached.get(mark) or self._wanted.get(mark)
            if slot is None:
                slot = self._wanted[mark] = Slot()
                if mark != self._head:
                    self._waker.wake()
            return slot

    def leave(self, listener: object) -> None:
        with self._process.lock:
            self.listeners.discard(listener)

    # Its own thread.

    def _run(self) -> None:
        channel, failures = self._channel, 0
        subscription = Subscription([broadcast.wake_up_name(channel)], base_key(channel.name))
        with closing(subscription), closing(self._waker):
            while self._is_wanted():
                self._waker.clear()
                try:
                    self._take_turn(subscription)
                except Exception as error:
                    failures += 1
                    self._outage.failed(error)
                    sleep(backoff(failures, 0.05, POLL_INTERVAL))
                    self._read_at = 0
                else:
                    failures = 0
                    self._outage.ended()

    def _is_wanted(self) -> bool:
        with self._process.lock:
            is_used = bool(self.listeners) or monotonic() < self.joined_at + IDLE_FOR
            if is_used and threads.is_current(self._channel):
                return True
            del self._process.feeds[self._channel]
            return False

    def _take_turn(self, subscription: Subscription) -> None:
        connections = subscription.connections
        if subscription.read() or subscription.connections != connections:
            self._read_at = 0
        if self._look or monotonic() >= self._read_at:
            self._follow(self._head or self._begin())
        with self._lock:
            elsewhere = (mark for mark in self._wanted if mark != self._head)
            marks = list(islice(elsewhere, CATCH_UPS_PER_ROUND))
        for mark in marks:
            self._catch_up(mark)
        if not marks:
            subscription.wait(self._read_at - monotonic(), self._waker.socket)

    def _begin(self) -> Mark:
        """Find where the stream ended when the first listener came, who could not wait for it."""
        if self._channel.plain_pubsub and (running := intake.start()):
            running.has_begun.wait(PATIENCE)
        now = broadcast.read(self._channel).now
        since = now - math.ceil((monotonic() - self._created_at) * 1000)
        _, page = self._read(since=since, last=0)
        self._head = page.end
        self._start.fill(page)
        return page.end

    def _follow(self, head: Mark) -> None:
        with self._lock:
            look, self._look = self._look, None
        reading, page = self._read(after=head)
        if page.is_loss:
            name = self._channel.name
            text = "Listeners of %s have missed messages, which Redis has lost or no longer keeps."
            logger.warning(text, name, extra=about(name))
        if page.end != head:
            self._hand_out(head, page, is_head=True)
        if look:
            look.fill(pages.empty(reading.end))
        due_in = math.inf if reading.next_due is None else (reading.next_due - reading.now) / 1000
        self._read_at = monotonic() + min(POLL_INTERVAL, due_in) if page.end == reading.end else 0

    def _catch_up(self, mark: Mark) -> None:
        # The page stops at the head, so that its listeners go on with the pages of all the others.
        head = self._head
        _, page = self._read(after=mark, last=head.position if head and mark < head else None)
        if page.end == mark:  # It comes from a process that was further on than this one.
            self._read_at = 0
        else:
            self._hand_out(mark, page)

    def _read(self, **where: Any) -> tuple[Reading, Page]:
        reading = broadcast.read(self._channel, **where)
        return reading, pages.of(self._channel, reading)

    def _hand_out(self, mark: Mark, page: Page, is_head: bool = False) -> None:
        with self._lock:
            slot = self._wanted.pop(mark, None) or Slot()
            if is_head:
                self._head = page.end
            if not page.is_loss and mark not in self._cached:
                self._cached[mark] = slot
                self._cached_bytes += page.size
            slot.fill(page)
            while self._cached_bytes > CACHED_BYTES:
                _, oldest = self._cached.popitem(last=False)
                self._cached_bytes -= oldest.page.size if oldest.page else 0


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.feeds: dict[Channel, RedisFeed] = {}


_process = forks.per_process(_Process)


def join_redis_feed(channel: Channel, listener: object) -> Feed:
    get_client()  # The caller, and not the thread, is to hear of a wrong REDIS setting.
    process = _process()
    with process.lock:
        if channel not in process.feeds:
            process.feeds[channel] = RedisFeed(channel, process)
        feed = process.feeds[channel]
        feed.listeners.add(listener)
        feed.joined_at = monotonic()
        return feed


# At start-up, a layer above may put its own function here.
join: Callable[[Channel, object], Feed] = join_redis_feed
