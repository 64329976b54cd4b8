"""Delayed messages and cancellations, and the times that publishers give."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone

from ..conf import Channel
from ..exceptions import LONGEST_DURATION, InvalidMessage, seconds_in
from .entries import refusal
from .identity import checked_id, current_scope, new_id
from .records import Details, Entry

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Timed(Entry, gc=False):
    # One id can be scheduled, cancelled and scheduled again within a millisecond.
    token: str = msgspec.field(default_factory=lambda: new_id()[:16])

    @property
    def receipt(self) -> str:
        """Scripts read the time at its start: trim.lua to judge its age, and cancel.lua."""
        return f"{self.details.due or self.details.published}.{self.token}"


class Delayed(Timed, gc=False):
    """Never counts as `generated`, since its id must last, and may be cancelled and used again."""

    has_new_id: bool = False  # We have just made it up, so no cancellation can have it.


class Cancellation(Timed, gc=False):
    """Has no body. It was made at `details.published`."""


def delayed(channel: Channel, entry: Entry, delay: Any, at: Any) -> Entry:
    """Return the entry with its due time, or as it is if that has passed."""
    now = time.time_ns()
    try:
        if channel.plain_pubsub:
            raise ValueError("it has PLAIN_PUBSUB, whose subscribers know no delays")
        if delay is not None and at is not None:
            raise ValueError("give either delay or at, not both")
        wait = _of_delay(delay) if at is None else _of_moment(at) - now
        if wait > LONGEST_DURATION * 10**9:
            raise ValueError(f"it can wait ten years at most, not {delay or at!r}")
    except ValueError as error:
        raise refusal(channel, error) from error
    if wait <= 0:
        return entry
    due = -(-(now + wait) // 10**6)  # Rounded up.
    details = msgspec.structs.replace(entry.details, published=now // 10**6, due=due)
    return Delayed(entry.id or new_id(), entry.body, False, details, has_new_id=entry.generated)


def cancellation(channel: Channel, id: Any) -> Cancellation:
    try:
        details = Details(published=time.time_ns() // 10**6, scope=current_scope(channel))
        return Cancellation(checked_id(id), b"", False, details)
    except ValueError as error:
        raise InvalidMessage(f"Nothing was cancelled on {channel.name!r}: {error}.") from error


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
