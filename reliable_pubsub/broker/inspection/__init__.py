"""Reads a channel's state, and changes nothing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.records import NO_RECORD, Delivery, Details, read_record
from ...transport.client import get_client
from ...transport.command import Command
from ..scripts import Script, base_key

LATELY = 600  # Seconds for which something that has happened still counts as trouble.

_STATUS = Script("inspection/status")
_READ = Script("inspection/read")
_UNFINISHED = Script("inspection/unfinished")


class LiveConsumer(msgspec.Struct):
    name: str
    settings: dict[str, Any]
    lacks: list[str] = []  # Receivers of the leading release. With any, it stands by.
    waits_for: str = ""  # One of HELD_BY_…, if the group's format keeps it from working.
    is_older: bool = False  # It runs an older release of this app.


class Down(msgspec.Struct):
    """A receiver that fails for every message."""

    receiver: str
    error: str
    since: int
    waiting: int


class Paused(msgspec.Struct):
    since: int
    by: str
    version: str
    ends: int | None = None
    changed_at: int | None = None  # If someone else has given it another end.
    changed_by: str = ""
    set_at: int | None = None  # When an operator last set it. None if only a receiver has.


class LostPause(msgspec.Struct):
    """An operator's pause that went with Redis's data."""

    by: str
    at: int  # When that was noticed.
    is_restored: bool


class BlockedKey(msgspec.Struct):
    key: str
    parked: int


class Fault(msgspec.Struct):
    at: int
    successes: int  # Of the group, since then. A skipped event is none.


class Failures(msgspec.Struct):
    """The last messages that failed, until enough have succeeded."""

    latest: list[Fault]  # Newest first.
    receiver: str  # Of the last failure, as is the error.
    error: str


class GroupState(msgspec.Struct):
    name: str
    backlog: int
    in_flight: int = 0
    retrying: int = 0
    dead: int = 0
    parked: int = 0
    finished: int = 0
    oldest_at: int | None = None
    waiting_since: int | None = None  # Unlike `oldest_at`, it starts anew at a replay or rewind.
    failures: Failures | None = None
    blocked_keys: int = 0
    blocked: list[BlockedKey] = []
    consumers: list[LiveConsumer] = []
    down: list[Down] = []
    needs: list[tuple[str, int]] = []  # Each Lack's `need`, with the messages put aside for it.
    has_stalled_release: bool = False  # It has lost the lead, since it finished nothing.
    pause: Paused | None = None
    lost_pause: LostPause | None = None
    limit: str = ""  # Its RATE_LIMIT, while that lets no message start.
    skipped: int = 0
    discards: list[tuple[int, int]] = []  # Recent minutes, each with its count.


class ChannelState(msgspec.Struct):
    now: int  # On the channel's clock, which is ahead of Redis's by `clock_offset`.
    clock_offset: int
    added: int
    length: int
    duplicates: int
    dropped: int
    conflicts: int = 0
    conflicts_dropped: int = 0  # For want of room, since there were last none.
    oldest_at: int | None = None
    groups: list[GroupState] = []
    keyless: list[tuple[str, int]] = []  # Publishers without ORDERING_KEY, and when last seen.
    dropped_at: int | None = None
    dropped_lately: int = 0
    lost_at: int | None = None
    may_read_backup: bool = False  # Asked beforehand, since Redis logs each refusal.

    def since(self, then: int) -> float:
        """Return the seconds since a time on the channel's clock."""
        return max(self.now - then, 0) / 1000


class Sample(NamedTuple):
    """The counters as they stood when a minute began."""

    minute: int
    added: int
    finished: dict[str, int]


def states(channels: Sequence[Channel]) -> list[ChannelState]:
    replies = get_client().call_many(
        [_STATUS.on(each.name, backup_list=each.backup_list) for each in channels]
    )
    return [msgspec.json.decode(reply, type=ChannelState) for reply in replies]


def samples(channels: Sequence[Channel]) -> list[list[Sample]]:
    """Return each channel's samples, oldest first. A minute in which nothing ran has none."""
    keys = [f"{base_key(channel.name)}:samples" for channel in channels]
    replies = get_client().call_many([Command(key, ("LRANGE", key, 0, -1)) for key in keys])
    return [[_sample(*line.decode().split()) for line in reversed(reply)] for reply in replies]


def _sample(minute: str, added: str, *scores: str) -> Sample:
    counts = [int(float(score)) for score in scores[1::2]]  # Redis may spell one as 1e+8.
    finished = dict(zip(scores[::2], counts, strict=True))
    return Sample(int(minute), int(added), finished)


def read(channel: Channel, after: int | None) -> tuple[int, list[Delivery]]:
    """Return the last position read, and a batch of entries. None stands for the stream's end."""
    last, entries = get_client().call(_READ.on(channel.name, after=after))
    return last, [delivery(channel, entry) for entry in entries]


def read_range(channel: Channel, first: int, last: int) -> Iterator[list[Delivery]]:
    while first <= last:
        reached, batch = read(channel, first - 1)
        if reached < first:
            return
        yield [each for each in batch if each.position <= last]
        first = reached + 1


def unfinished_since(channel: Channel, group: str) -> int:
    """Return a time in ms before which the group has finished everything, dead letters aside."""
    return int(get_client().call(_UNFINISHED.on(channel.name, group=group)))


def delivery(channel: Channel, entry: list[Any], record: bytes | None = None) -> Delivery:
    entry_id, (_, message_id, _, body, *optional) = entry
    position, admitted_at = map(int, entry_id.split(b"-"))
    if not (optional or record):  # Listeners read most entries this way, so it is kept quick.
        return Delivery(channel.name, position, admitted_at, message_id.decode(), body)
    texts = map(bytes.decode, optional)
    fields = dict(zip(texts, texts, strict=True))
    return Delivery(
        *(channel.name, position, admitted_at, message_id.decode(), body),
        details=msgspec.convert(fields, Details, strict=False),
        record=read_record(record) if record else NO_RECORD,
    )
