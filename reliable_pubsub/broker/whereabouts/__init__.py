"""Tells where a group's messages are, and changes nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.records import Delivery, Details
from ...transport.client import get_client
from .. import old_formats
from ..inspection import delivery
from ..scripts import Script

_OLDEST = Script("whereabouts/oldest")
_LOCATE = Script("whereabouts/locate")
_PAGE = Script("whereabouts/page")
_IN_STREAM = Script("whereabouts/find_in_stream")
_IN_COPIES = Script("whereabouts/find_in_copies")
_REMEMBERED = Script("whereabouts/is_remembered")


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


def oldest(groups: Sequence[tuple[Channel, str]]) -> list[list[Oldest]]:
    """Return each group's first message that is retrying, and its first that is running."""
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


def is_remembered(channel: Channel, id: str, scope: str = "") -> bool:
    command = _REMEMBERED.on(channel.name, id=id, name=Details(scope=scope).name_of(id))
    return bool(get_client().call(command))


def _located(channel: Channel, entry: list[Any], record: bytes | None, place: bytes) -> Located:
    return Located(delivery(channel, entry, record), msgspec.msgpack.decode(place, type=Place))
