"""
Finds a message by its id, on channels that keep results.

Admission notes each message's position under its id. While the message is unfinished, that leads
to all that its group knows of it anyway. The call that settles it stores its result instead.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from ...conf import Channel
from ...content import results
from ...content.results import Outcome, Stage, Try
from ...transport.client import get_client
from ..inspection import delivery
from ..scripts import Script
from ..whereabouts import Place

_READ = Script("results/read")


def find(channels: Sequence[Channel], group: str, id: str) -> Outcome | None:
    """Ask all the channels in one round trip."""
    replies = get_client().call_many([_READ.on(each.name, group=group, id=id) for each in channels])
    for channel, reply in zip(channels, replies, strict=True):
        if isinstance(reply, bytes):
            return results.finished(reply)
        if reply:
            return _unfinished(channel, *reply)
    return None


def _unfinished(
    channel: Channel, entry: list[Any], record: bytes | None, packed_place: bytes, leased_at: int
) -> Outcome:
    message = delivery(channel, entry, record)
    place = msgspec.msgpack.decode(packed_place, type=Place)
    if place.state == "dead":
        return results.unfinished(message, Stage.FAILED)
    if not place.consumer or place.abandoned:
        return results.unfinished(message, Stage.WAITING)
    outcome = results.unfinished(message, Stage.RUNNING)
    # A consumer's name is its process's, and a random suffix.
    outcome.result.tries.append(Try(place.consumer.rpartition("-")[0], leased_at / 1000))
    return outcome
