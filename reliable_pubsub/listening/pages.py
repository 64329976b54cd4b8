"""A run of decoded messages, which all of a process's listeners share."""

from typing import NamedTuple

from msgspec.structs import replace

from ..broker.broadcast import Mark, Reading
from ..conf import Channel
from ..content.bodies import codec
from ..content.bodies.unlisted import Unlisted
from ..content.records import Delivery
from ..message import Message
from ..telemetry.log import about, brief, describe, logger
from . import cursors

MESSAGE_OVERHEAD = 500  # About the bytes that a decoded message takes, besides its body.


class Gap(NamedTuple):
    """Stands where a listener is to raise Missed."""

    text: str
    cursor: str


class Page(NamedTuple):
    items: list[Message | Gap]
    end: Mark
    size: int = 0
    is_loss: bool = False  # It leads to the stream's end of the moment, so it is not for later.


def empty(end: Mark) -> Page:
    return Page([], end)


def of(channel: Channel, reading: Reading) -> Page:
    if reading.start is None:
        text = f"Channel {channel.name!r} no longer has some messages that were still to come here."
        gap = Gap(text, cursors.write(channel.name, reading.end))
        return Page([gap], reading.end, is_loss=True)
    items, size = [], 0
    era, position, stamp = reading.start
    for delivery in reading.deliveries:
        position, stamp = delivery.position, delivery.admitted_at
        if item := _decode(channel, delivery, cursors.write(channel.name, (era, position, stamp))):
            items.append(item)
        size += len(delivery.body) + len(delivery.details.headers) + MESSAGE_OVERHEAD
    return Page(items, Mark(era, position, stamp), size)


def _decode(channel: Channel, delivery: Delivery, cursor: str) -> Message | Gap | None:
    """Return None for what is not meant for this service's listeners."""
    details = delivery.details
    if details.to:  # Its publisher lacks BROADCAST.
        return None
    problem = details.problem or details.missing
    if not problem:
        try:
            data = codec.decoder(channel, details.from_hash)(delivery.body)
            if isinstance(data, Unlisted):
                return None
            return replace(delivery.message(data), cursor=cursor)
        except Exception as error:  # A class's own validation may raise anything.
            problem = brief(describe(error))
    fields = about(channel.name, delivery.id)
    logger.error("Listeners miss %r on %s: %s", delivery.id, channel.name, problem, extra=fields)
    return Gap(f"Message {delivery.id!r} on {channel.name!r} can't be read: {problem}", cursor)
