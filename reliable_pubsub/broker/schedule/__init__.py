"""The delayed messages that wait outside a channel's stream: reading and withdrawing them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.records import Details, Entry, moment
from ...transport.client import get_client
from ...transport.command import Command
from ..scripts import Script, base_key

LONGEST_PAGE = 200

_READ = Script("schedule/read")
_CANCEL = Script("schedule/cancel")


class Scheduled(NamedTuple):
    count: int  # type: ignore[assignment]
    next_due: datetime | None  # In the past while no consumer runs, or they are far behind.


class Waiting(NamedTuple):
    channel: str
    number: str  # Redis's name for it.
    id: str
    size: int  # Of its body.
    details: Details

    @property
    def due(self) -> datetime:
        return moment(self.details.due)

    @property
    def published_at(self) -> datetime:
        return moment(self.details.published)

    @property
    def headers(self) -> dict[str, str]:
        return msgspec.json.decode(self.details.headers or "{}", type=dict[str, str])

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


def cancel(channel: Channel, cancellation: Entry) -> bool:
    """Withdraw a message that has no outbox row, and wait until a replica knows."""
    command = _cancel(channel, [(cancellation, ())], are_rows=False)
    return bool(get_client().call(command, durable=True)[0])


def cancel_rows(
    channel: Channel, cancellations: Sequence[tuple[Entry, Sequence[str]]], deadline: float
) -> list[int]:
    """
    Carry out cancellations from the outbox, each only once, given the receipts that they cancel.

    Return when each one's message would have been due, in ms, or 0 if there was none.
    """
    command = _cancel(channel, cancellations, are_rows=True)
    return list(get_client().call(command, deadline=deadline))


def _cancel(
    channel: Channel, cancellations: Sequence[tuple[Entry, Sequence[str]]], are_rows: bool
) -> Command:
    described = [
        {
            "id": each.id,
            "name": each.name,
            "at": each.details.published,
            "receipt": each.receipt,
            "rows": rows,
        }
        for each, rows in cancellations
    ]
    return _CANCEL.on(channel.name, cancellations=described, are_rows=are_rows)
