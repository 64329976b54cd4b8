"""What listeners read in tests, in place of Redis, and lose_history()."""

import os
from bisect import bisect_left
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured

from ..broker.broadcast import Mark, Reading
from ..conf import Channel, get_config
from ..content.records import Delivery
from ..listening import feeds, pages
from ..listening.slots import Slot
from . import memory
from .store import Store

PAGE = 1000

_eras: WeakKeyDictionary[Store, dict[str, int]] = WeakKeyDictionary()
_last_era = 0


def join(channel: Channel, listener: object) -> feeds.Feed:
    if get_config().why_no_redis:
        return MemoryFeed(channel)
    return feeds.join_redis_feed(channel, listener)


def lose_history(channel: str) -> None:
    """Act as if Redis had lost a BROADCAST channel's messages: its listeners raise Missed."""
    config = get_config()
    if not config.channel(channel, ValueError).broadcast:
        raise ValueError(f"Channel {channel!r} has no listeners, since it lacks BROADCAST.")
    if not config.why_no_redis:
        raise ImproperlyConfigured(
            "lose_history() is for tests that reach no Redis. With "
            "RELIABLE_PUBSUB['TEST']['REDIS'], flush that."
        )
    _eras.get(memory.BACKEND.store(), {}).pop(channel, None)


def _era(store: Store, channel: str) -> int:
    """Each test has its own, so that a listener which outlives one is told."""
    global _last_era
    _last_era += 1
    return _eras.setdefault(store, {}).setdefault(channel, _last_era)


class MemoryFeed:
    """It has no thread: a listener sees what has been committed at the moment that it asks."""

    ask_again_after = 0.005

    def __init__(self, channel: Channel) -> None:
        self.pid = os.getpid()
        self._channel = channel

    def start(self) -> Slot:
        return Slot(pages.empty(self._read(None).end))

    look = start

    def after(self, mark: Mark) -> Slot:
        page = pages.of(self._channel, self._read(mark))
        return Slot(None if page.end == mark else page)

    def leave(self, listener: object) -> None:
        pass

    def _read(self, after: Mark | None) -> Reading:
        channel, store = self._channel, memory.BACKEND.store()
        stream, now = store.stream(channel), int(store.now * 1000)
        end = Mark(_era(store, channel.name), len(stream), stream[-1][1] if stream else 0)
        expired = bisect_left(stream, now - channel.history_ttl * 1000, key=lambda each: each[1])
        trimmed = max(expired, len(stream) - channel.history)
        if after is None or after.era != end.era or not trimmed <= after.position <= end.position:
            return Reading(now, None, end, None, [])
        deliveries = [
            Delivery(channel.name, position, at, entry.id, entry.body, entry.details)
            for position, (_, at, entry) in enumerate(
                stream[after.position : after.position + PAGE], after.position + 1
            )
        ]
        return Reading(now, None, end, after, deliveries)
