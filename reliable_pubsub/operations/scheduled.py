"""Lists and cancels delayed messages, whether they wait in a database or in Redis."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from ..broker import schedule
from ..conf import Channel
from ..content.records import Details, moment
from ..content.timing import Cancellation
from ..exceptions import OperationError
from ..outbox.tables import timers
from ..outbox.tables.databases import outbox_connections
from ..outbox.tables.timers import State


class Scheduled(NamedTuple):
    id: str
    size: int  # Of its body.
    details: Details
    read_body: Callable[[], bytes | None]  # None means that it has fired, or was cancelled.
    cancel: Callable[[], bool]

    @property
    def due(self) -> datetime:
        return moment(self.details.due)

    @property
    def published_at(self) -> datetime:
        return moment(self.details.published)

    @property
    def headers(self) -> dict[str, str]:
        return msgspec.json.decode(self.details.headers or "{}", type=dict[str, str])


def count(channel: Channel) -> int:
    [in_redis] = schedule.counts([channel])
    return in_redis.count + sum(
        timers.count(each, channel.name, [State.WAITING]) for each in outbox_connections()
    )


def soonest_first(channel: Channel) -> Iterator[Scheduled]:
    sources = [_in_table(connection, channel) for connection in outbox_connections()]
    return heapq.merge(_in_redis(channel), *sources, key=lambda each: each.details.due)


def with_bodies(channel: Channel) -> Iterator[tuple[Scheduled, bytes]]:
    for connection in outbox_connections():
        for found in _batches(connection, channel):
            for timer, body in timers.with_bodies(connection, found):
                yield _from_table(connection, channel, timer), body
    yield from ((each, each.read_body() or b"") for each in _in_redis(channel))


def page(channel: Channel, start: int, stop: int) -> list[Scheduled]:
    return list(islice(soonest_first(channel), max(start, 0), stop))


def with_id(channel: Channel, id: str, scopes_in_redis: Sequence[str] = ("",)) -> list[Scheduled]:
    """Look in every scope of the tables, and in these of Redis, which has no index by id."""
    found = [
        _from_table(connection, channel, timer)
        for connection in outbox_connections()
        for timer in timers.with_id(connection, channel.name, id)
        if timer.state == State.WAITING
    ]
    in_redis = {
        each.number: each
        for scope in scopes_in_redis
        if (each := schedule.find(channel, id, scope))
    }
    return found + [_from_redis(channel, each) for each in in_redis.values()]


def with_ids(channel: Channel, ids: Sequence[str], scope: str | None) -> list[Scheduled]:
    """Without a `scope`, an id stands for its timers in all of them."""
    chosen = []
    for id in dict.fromkeys(ids):
        found = [
            each
            for each in with_id(channel, id, [scope or ""])
            if scope in (None, each.details.scope)
        ]
        if not found:
            raise OperationError(f"Channel {channel.name!r} has no scheduled message {id!r}.")
        chosen += found
    return chosen


def _batches(connection: Any, channel: Channel) -> Iterator[list[timers.Timer]]:
    after = None
    while found := timers.page(connection, channel.name, State.WAITING, timers.BATCH, after):
        yield found
        after = found[-1]


def _in_table(connection: Any, channel: Channel) -> Iterator[Scheduled]:
    for found in _batches(connection, channel):
        yield from (_from_table(connection, channel, timer) for timer in found)


def _in_redis(channel: Channel) -> Iterator[Scheduled]:
    start = 0
    while found := schedule.page(channel, start, start + schedule.LONGEST_PAGE):
        yield from (_from_redis(channel, each) for each in found)
        start += len(found)


def cancel_all(channel: Channel, scope: str | None) -> Iterator[int]:
    """Yield how many each batch has cancelled."""
    for connection in outbox_connections():
        for found in _batches(connection, channel):
            pks = [each.pk for each in found if scope in (None, each.details.scope)]
            yield timers.cancel_rows(connection, channel, pks)
    # Redis pages by rank, so its list is read before it changes.
    in_redis = [each for each in _in_redis(channel) if scope in (None, each.details.scope)]
    yield from (each.cancel() for each in in_redis)


def _from_table(connection: Any, channel: Channel, timer: timers.Timer) -> Scheduled:
    def cancel() -> bool:
        return bool(timers.cancel_rows(connection, channel, [timer.pk]))

    read_body = partial(timers.body_of, connection, timer.pk)
    return Scheduled(timer.id, timer.size, timer.details, read_body, cancel)


def _from_redis(channel: Channel, timer: schedule.Waiting) -> Scheduled:
    def cancel() -> bool:
        return bool(schedule.cancel(channel, Cancellation(timer.id, timer.details.scope)))

    return Scheduled(timer.id, timer.size, timer.details, timer.read_body, cancel)
