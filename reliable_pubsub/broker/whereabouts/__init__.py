"""Tells where a group's messages are, and changes nothing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.records import Delivery, Details
from ...transport.client import get_client
from ...transport.command import Command
from .. import old_formats
from ..inspection import delivery
from ..scripts import Script, base_key

_OLDEST = Script("whereabouts/oldest")
_LOCATE = Script("whereabouts/locate")
_PAGE = Script("whereabouts/page")
_IN_STREAM = Script("whereabouts/find_in_stream")
_IN_COPIES = Script("whereabouts/find_in_copies")
_SIFT = Script("whereabouts/sift")
_ENDING = Script("whereabouts/ending")

SKIPS_READ_AT_ONCE = 1000


class Place(msgspec.Struct):
    state: str  # waiting, running, retrying, dead or finished.
    clock_offset: int = 0  # The channel's clock's lead over Redis's.
    ahead: int | None = None  # Messages before it, if the group has yet to read it.
    consumer: str | None = None
    abandoned: bool = False  # That consumer's lease has run out.
    due: int | None = None  # Of its next attempt. None while it waits for a receiver that is down.
    key: str | None = None
    behind: str | None = None  # The id of its key's first message, if that is another.
    holds_up: int = 0  # Later messages of its key.


class Located(NamedTuple):
    message: Delivery
    place: Place


class Oldest(NamedTuple):
    message: Delivery
    place: Place
    since: int  # Its admission, or its replay or rewind.


class Ending(msgspec.Struct):
    """What Redis can tell of how a message ended for a group. Times are on the channel's clock."""

    is_remembered: bool  # Its id is.
    remembered_since: int | None = None  # Its admission, unless DEDUP_TTL has changed since.
    cancelled_at: int | None = None
    discarded_at: int | None = None
    discarded_by: str = ""
    # Of the group. One that an earlier release began has only `converted_at`.
    began_after: int | None = None  # A position.
    began_at: int | None = None
    converted_at: int | None = None
    passed_over_at: int | None = None  # When it last met an entry that was not for it.


def oldest(groups: Sequence[tuple[Channel, str]]) -> list[list[Oldest]]:
    """Return each group's first and last retrying message, and its first running one."""
    replies = get_client().call_many(
        [_OLDEST.on(channel.name, group=group) for channel, group in groups]
    )
    return [
        [Oldest(*_located(channel, *row), since) for row, since in rows]
        for (channel, _), rows in zip(groups, replies, strict=True)
    ]


def locate(
    channel: Channel, group: str, positions: Sequence[int], whole: bool = False
) -> list[Located]:
    """Unless `whole`, leave out bodies, headers and tracebacks."""
    command = _LOCATE.on(channel.name, group=group, positions=positions, whole=whole)
    rows = old_formats.call_on_records(channel, group, command)
    return [_located(channel, *row) for row in rows]


def page(
    channel: Channel, group: str, state: str, after: int, most: int
) -> tuple[list[Located], int | None]:
    """Return waiting or running messages, and the position to go on after if there are more."""
    rows, last = get_client().call(
        _PAGE.on(channel.name, group=group, state=state, after=after, most=most)
    )
    return [_located(channel, *row) for row in rows], last


def find_in_stream(channel: Channel, id: str, last: int) -> list[int]:
    """Read the stream in short calls. An index by id would cost every publish() a write."""
    found, after = [], 0
    while after < last:
        before = after
        after, positions = get_client().call(_IN_STREAM.on(channel.name, id=id, after=after))
        found += positions
        if after <= before:  # Redis has come back empty.
            break
    return found


def find_in_copies(channel: Channel, group: str, id: str) -> list[int]:
    found, after = [], 0
    while reply := get_client().call(_IN_COPIES.on(channel.name, group=group, id=id, after=after)):
        after, positions = reply
        found += positions
    return found


def sift(
    channel: Channel, group: str | None, part: str | None, key: str | None
) -> Iterator[Delivery]:
    """
    Yield the messages whose body holds `part`, or that have the ordering `key`, oldest first.

    They are the stream's or, with a `group`, its unfinished ones that have left the stream.
    """
    after = 0
    while reply := get_client().call(
        _SIFT.on(channel.name, group=group, after=after, part=part, key=key)
    ):
        after, entries = reply
        yield from (delivery(channel, entry) for entry in entries)


def ending(channel: Channel, group: str, id: str, scope: str) -> Ending:
    name = Details(scope=scope).name_of(id)
    command = _ENDING.on(channel.name, group=group, id=id, scope=scope, name=name)
    return msgspec.msgpack.decode(get_client().call(command), type=Ending)


def last_skip_note(channel: Channel, group: str, position: int) -> str:
    """Return "skipped" or "rewound", whichever befell the message last, or "" for neither."""
    key, start, notes = f"{base_key(channel.name)}:skips", 0, [(0, "")]
    words = ("ZRANGE", key, position, "+inf", "BYSCORE", "LIMIT")
    while page := get_client().call(Command(key, (*words, start, SKIPS_READ_AT_ONCE))):
        for note in page:
            its_group, time, kind, positions = note.decode().split(" ", 3)
            if its_group == group and f" {position} " in f" {positions}":
                notes.append((int(time), kind))
        start += len(page)
    return max(notes)[1]


def _located(channel: Channel, entry: list[Any], record: bytes | None, place: bytes) -> Located:
    return Located(delivery(channel, entry, record), msgspec.msgpack.decode(place, type=Place))
