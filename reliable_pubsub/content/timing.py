"""Delayed messages, and the times that publishers give."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone

from ..conf import Channel
from ..exceptions import LONGEST_DURATION, InvalidMessage, seconds_in
from ..message import Outgoing
from .entries import refusal
from .identity import checked_id, current_scope, new_id
from .records import Details, Entry

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Delayed(Entry, gc=False):
    """Never counts as `generated`, since its id must last, and may be cancelled and used again."""

    debounce_key: str = ""
    wait: int = 0  # In ns, as the caller gave it.
    set_at: int = 0  # In ns. It orders timers that are due together.


class Cancellation(msgspec.Struct, frozen=True):
    id: str
    scope: str
    using: str | None = None

    @property
    def name(self) -> str:
        return Details(scope=self.scope).name_of(self.id)


def delayed(channel: Channel, entry: Entry, item: Outgoing) -> Entry:
    """Return the entry with the item's due time."""
    now = time.time_ns()
    try:
        wait, debounce_key = _wait_of(channel, item, now), _debounce_key_of(channel, item)
    except ValueError as error:
        raise refusal(channel, error) from error
    # A time that has passed means now. But a timer's id or key counts among the other timers.
    is_among_timers = channel.outbox and (debounce_key or not entry.generated)
    if wait <= 0 and not is_among_timers:
        return entry
    due = (now + wait + 10**6 - 1) // 10**6 if wait > 0 else now // 10**6  # Never early.
    details = msgspec.structs.replace(entry.details, published=now // 10**6, due=due)
    return Delayed(
        entry.id or new_id(),
        entry.body,
        details=details,
        debounce_key=debounce_key,
        wait=max(wait, 0),
    )


def cancellation(channel: Channel, id: Any, using: str | None) -> Cancellation:
    try:
        return Cancellation(checked_id(id), current_scope(channel), using)
    except ValueError as error:
        raise InvalidMessage(f"Nothing was cancelled on {channel.name!r}: {error}.") from error


def _wait_of(channel: Channel, item: Outgoing, now: int) -> int:
    """In ns."""
    if channel.plain_pubsub:
        raise ValueError("it has PLAIN_PUBSUB, whose subscribers know no delays")
    if item.delay is not None and item.at is not None:
        raise ValueError("give either delay or at, not both")
    if item.delay is None and item.at is None:
        raise ValueError("debounce_key needs a delay")
    wait = _of_delay(item.delay) if item.at is None else _of_moment(item.at) - now
    if wait > LONGEST_DURATION * 10**9:
        raise ValueError(f"it can wait ten years at most, not {item.delay or item.at!r}")
    return wait


def _debounce_key_of(channel: Channel, item: Outgoing) -> str:
    if item.debounce_key is None:
        return ""
    if not channel.outbox:
        raise ValueError("debounce_key needs the timers' table, and its OUTBOX is False")
    try:
        return checked_id(item.debounce_key)
    except ValueError as error:
        raise ValueError(f"debounce_key must be what could be an id, and {error}") from None


def _of_delay(delay: Any) -> int:
    """In ns."""
    if (seconds := seconds_in(delay)) is None:
        advice = "; for a datetime, use at" if isinstance(delay, datetime) else ""
        raise ValueError(f"delay must be a number of seconds or a timedelta, not {delay!r}{advice}")
    bounded: float = min(max(seconds, 0), 2 * LONGEST_DURATION)
    return math.ceil(bounded * 10**9)


def _of_moment(at: Any) -> int:
    """In ns since the epoch."""
    if not isinstance(at, datetime):
        raise ValueError(f"at must be a datetime, not {at!r}")
    if timezone.is_naive(at):
        if settings.USE_TZ:
            raise ValueError(f"at needs a time zone, and {at} has none: see timezone.make_aware()")
        at = timezone.make_aware(at, timezone.get_default_timezone())
    since: timedelta = at - _EPOCH
    return since // timedelta(microseconds=1) * 1000
