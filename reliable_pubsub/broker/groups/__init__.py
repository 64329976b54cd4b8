"""Adds, removes, pauses and rewinds groups."""

from collections.abc import Sequence

from ...conf import Channel
from ...content.identity import new_id
from ...content.records import Delivery
from ...exceptions import BrokerError, OperationError
from ...transport.client import get_client
from ...transport.round_trip import NotConfirmed
from ..scripts import Script, milliseconds

_ADD = Script("groups/add")
_REMOVE = Script("groups/remove")
_PAUSE = Script("groups/pause")
_SPAN = Script("groups/span")
_REWIND = Script("groups/rewind")


class PauseChanged(OperationError):
    """The group has a pause that the caller has not seen."""


class Unconfirmed(OperationError):
    """The pause or resume has taken effect, but no replica has confirmed it."""

    def __init__(self, error: NotConfirmed, was_paused: bool) -> None:
        super().__init__(f"A failover could undo that, since {error}.")
        self.was_paused = was_paused


def add(channel: Channel, group: str, start: str) -> bool:
    command = _ADD.on(
        channel.name,
        group=group,
        start=start,
        history=channel.history,
        history_ttl=milliseconds(channel.history_ttl),
    )
    return bool(get_client().call(command, durable=True))


def remove_batch(channel: Channel, group: str) -> tuple[bool, int]:
    """Return whether the group is gone, and how many of its messages this batch removed."""
    reply = get_client().call(_REMOVE.on(channel.name, group=group))
    if reply is None:
        raise OperationError(f"Group {group!r} has a live consumer, which would add it again.")
    is_gone, removed = reply
    return bool(is_gone), removed


def pause(
    channel: Channel, group: str, seconds: float | None, by: str, seen: str | None = None
) -> bool:
    """
    Pause for a time, or with no end; 0 resumes. Return whether the group was paused before.

    With `seen`, change no pause but the one of that version.
    """
    length = None if seconds is None else milliseconds(seconds)
    command = _PAUSE.on(
        channel.name, group=group, length=length, by=by, call_id=new_id(), seen=seen
    )
    try:
        return _was_paused(channel, group, get_client().call(command, durable=True))
    except NotConfirmed as doubt:
        try:
            answer = get_client().call(command)  # A resend changes nothing, and gets the answer.
        except BrokerError:
            raise doubt from None
        raise Unconfirmed(doubt, _was_paused(channel, group, answer)) from doubt


def _was_paused(channel: Channel, group: str, answer: bytes) -> bool:
    if answer == b"no group":
        raise OperationError(f"Channel {channel.name!r} has no group {group!r}.")
    if answer == b"another pause":
        raise PauseChanged(f"Group {group!r} has been paused anew.")
    return answer == b"was paused"


def span(channel: Channel, group: str, since: int) -> tuple[int, int]:
    """Return the first and last kept positions that the group has read, from a time on."""
    first, last = get_client().call(_SPAN.on(channel.name, group=group, since=since))
    return first, last


def finished(channel: Channel, group: str, entries: Sequence[Delivery]) -> list[Delivery]:
    positions = set(_rewind(channel, group, entries, only_asks=True))
    return [entry for entry in entries if entry.position in positions]


def rewind(channel: Channel, group: str, entries: Sequence[Delivery]) -> int:
    return len(_rewind(channel, group, entries, only_asks=False))


def _rewind(
    channel: Channel, group: str, entries: Sequence[Delivery], only_asks: bool
) -> list[int]:
    def key_of(entry: Delivery) -> str | None:
        return (entry.details.key or "") if channel.ordering_key else None

    def name_of(entry: Delivery) -> dict[str, int | str]:
        return {"position": entry.position, "id": entry.id, "scope": entry.details.scope}

    named = [
        {**name_of(entry), "key": key_of(entry)}
        for entry in entries
        if entry.details.to in ("", group)
    ]
    command = _REWIND.on(channel.name, group=group, entries=named, only_asks=only_asks)
    return list(get_client().call(command))
