"""The delayed messages that wait in Redis, since their channel has no outbox."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.identity import new_id
from ...content.records import Details, moment
from ...content.timing import Cancellation
from ...transport.client import get_client
from ...transport.command import Command
from .. import constants
from ..scripts import Script, base_key

LONGEST_PAGE = 200

_READ = Script("schedule/read")
_CANCEL = Script("schedule/cancel")


class Withdrawal(IntEnum):
    NONE = constants.NOTHING_WITHDRAWN
    IN_TIME = constants.WITHDRAWN_IN_TIME
    PERHAPS_TOO_LATE = constants.WITHDRAWN_PERHAPS_TOO_LATE


class Scheduled(NamedTuple):
    count: int  # type: ignore[assignment]
    next_due: datetime | None  # In the past while no consumer runs, or they are far behind.


class Waiting(NamedTuple):
    channel: str
    number: str  # Redis's name for it.
    id: str
    size: int  # Of its body.
    details: Details

    def read_body(self) -> bytes | None:
        """Ask Redis. None means that the message has fallen due, or was cancelled."""
        key = f"{base_key(self.channel)}:schedule_bodies"
        body: bytes | None = get_client().call(Command(key, ("HGET", key, self.number)))
        return body


class _Timer(msgspec.Struct):
    number: str
    id: str
    size: int
    details: Details


class _Timers(msgspec.Struct):
    count: int  # Of all that are scheduled.
    timers: list[_Timer]


_decode_timers = msgspec.msgpack.Decoder(_Timers, strict=False).decode


def counts(channels: Sequence[Channel]) -> list[Scheduled]:
    commands = [_READ.on(each.name, first_rank=0, last_rank=0) for each in channels]
    replies = map(_decode_timers, get_client().call_many(commands))
    return [
        Scheduled(reply.count, moment(reply.timers[0].details.due) if reply.timers else None)
        for reply in replies
    ]


def find(channel: Channel, id: str, scope: str = "") -> Waiting | None:
    found = _read(channel, id=id, name=Details(scope=scope).name_of(id))
    return found[0] if found else None


def page(channel: Channel, start: int, stop: int) -> list[Waiting]:
    """Return a slice of the messages, soonest first, cut to LONGEST_PAGE."""
    stop = min(stop, start + LONGEST_PAGE)
    return _read(channel, first_rank=start, last_rank=stop - 1) if 0 <= start < stop else []


def _read(channel: Channel, **choice: Any) -> list[Waiting]:
    timers = _decode_timers(get_client().call(_READ.on(channel.name, **choice))).timers
    return [Waiting(channel.name, each.number, each.id, each.size, each.details) for each in timers]


def cancel(channel: Channel, cancellation: Cancellation, deadline: float = 0) -> Withdrawal:
    """Withdraw a message if it waits here, free its id, and wait until a replica knows."""
    command = _CANCEL.on(channel.name, id=cancellation.id, name=cancellation.name, token=new_id())
    return Withdrawal(get_client().call(command, durable=True, deadline=deadline))
