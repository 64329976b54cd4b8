"""Adds, removes, pauses and rewinds groups."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from ..broker import groups, inspection
from ..broker.groups import PauseChanged as PauseChanged
from ..broker.inspection import ChannelState, GroupState
from ..broker.scripts import milliseconds
from ..conf import Channel, get_config, values
from ..content.records import moment
from ..db import processed
from ..exceptions import BrokerError, OperationError
from .wording import redis_failure


class PauseUnsure(OperationError):
    """Redis gave no answer to a pause or a resume, which may have taken effect, or may yet."""


def find(channel: Channel, name: str | None) -> GroupState:
    return choose(channel, inspection.states([channel])[0], name)


def choose(channel: Channel, state: ChannelState, name: str | None) -> GroupState:
    """Return the named group; with no name, the GROUP setting's, or else the only one."""
    known = {group.name: group for group in state.groups}
    if name is None:  # Not if it is empty: an unset shell variable must not choose a group.
        name = get_config().group
    if name is None and len(known) == 1:
        [name] = known
    if name is None:
        raise OperationError(
            f"Name a group of {channel.name!r}: {', '.join(sorted(known)) or 'it has none'}."
        )
    if name not in known:
        advice = values.nearest(name, known)
        raise OperationError(f"Channel {channel.name!r} has no group {name!r}. {advice}")
    return known[name]


def add(channel: Channel, name: str, start: str | None = None) -> bool:
    """Register a group, so that messages wait for it. Return False if it was there."""
    if channel.broadcast:
        raise OperationError(f"Channel {channel.name!r} has BROADCAST, and so takes no groups.")
    try:
        values.group_name(name)
    except ValueError as error:
        raise OperationError(f"A group's name {error}") from None
    return groups.add(channel, name, start or channel.start)


def remove(channel: Channel, name: str) -> Iterator[int]:
    """Remove a group, yielding how many unfinished messages each batch takes with it."""
    gone = False
    while not gone:
        gone, count = groups.remove_batch(channel, name)
        yield count


class PauseResult(NamedTuple):
    was_paused: bool
    caveat: str = ""  # A sentence, if no replica has confirmed the change.


def pause(
    channel: Channel, name: str, seconds: float | None, by: str, seen: str | None = None
) -> PauseResult:
    """Pause for so long, or else until resume(). `seen` is as in broker.groups.pause()."""
    if seconds is not None and seconds < 0.001:
        raise OperationError("A pause must last longer than 0 s.")
    return _set_pause(channel, name, seconds, by, seen)


def resume(channel: Channel, name: str, seen: str | None = None) -> PauseResult:
    return _set_pause(channel, name, 0, "", seen)


def _set_pause(
    channel: Channel, name: str, seconds: float | None, by: str, seen: str | None
) -> PauseResult:
    try:
        return PauseResult(groups.pause(channel, name, seconds, by, seen))
    except groups.Unconfirmed as doubt:
        return PauseResult(doubt.was_paused, str(doubt))
    except BrokerError as error:
        if not error.uncertain:
            raise
        text = f"It is unsure whether {name} on {channel.name} was"
        raise PauseUnsure(
            f"{text} {'resumed' if seconds == 0 else 'paused'}. {redis_failure(error)}."
        ) from error


def kept_since(channel: Channel) -> datetime | None:
    """Return the time before which messages are no longer kept, or None if all are."""
    [state] = inspection.states([channel])
    oldest_at = (state.oldest_at or state.now) - state.clock_offset
    return moment(oldest_at) if state.length < state.added else None


def rewind(channel: Channel, name: str, since: datetime | None, forget: bool) -> Iterator[int]:
    """Hand the group its finished messages again, yielding each batch's count."""
    first, last = groups.span(channel, name, milliseconds(since.timestamp()) if since else 0)
    for batch in inspection.read_range(channel, first, last):
        if forget:
            # Only finished ones: the row of a message that may come again must stay.
            finished = groups.finished(channel, name, batch)
            processed.forget(channel.name, name, finished, milliseconds(channel.dedup_ttl))
        yield groups.rewind(channel, name, batch)
