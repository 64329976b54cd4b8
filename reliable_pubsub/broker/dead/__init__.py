"""Reads and acts on a group's failed messages: dead letters, and those that are retrying."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...conf import Channel
from ...content.identity import new_id
from ...content.records import Delivery, Report, read_report
from ...exceptions import BrokerError
from ...transport.client import get_client
from ...transport.command import Command
from .. import old_formats
from ..inspection import delivery
from ..scripts import Script, base_key

BATCH = 100

Names = Sequence[int | str]  # Positions, or names that choice.lua can check.

_PAGE = Script("dead/page")
_CAUSES = Script("dead/causes")
_REPLAY = Script("dead/replay")
_DISCARD = Script("dead/discard")
_RETRY_NOW = Script("dead/retry_now")


class Unsure(BrokerError):
    """An action on so many `messages` got no answer, so it may have been done, or may yet be."""

    uncertain = True

    def __init__(self, error: BrokerError, messages: int) -> None:
        super().__init__(str(error))
        self.messages = messages


class StoredCause(NamedTuple):
    name: str
    messages: int
    report: Report  # Of the first of them.


def page(channel: Channel, group: str, start: int, stop: int, state: str) -> list[Delivery]:
    """Return a slice of the messages, oldest first, without their bodies."""
    if stop <= start:
        return []
    return _page(channel, group, state=state, first_rank=start, count=stop - start)


def batches(
    channel: Channel, group: str, state: str = "dead", first: int = 1, last: float = math.inf
) -> Iterator[list[Delivery]]:
    """Go through the messages once, without their bodies, even while they come and go."""
    after = first - 1
    while after < last and (batch := _page(channel, group, state=state, after=after, count=BATCH)):
        yield batch
        after = batch[-1].position


def causes(channel: Channel, group: str, state: str) -> list[StoredCause]:
    rows = get_client().call(_CAUSES.on(channel.name, group=group, state=state))
    return [StoredCause(name.decode(), count, read_report(report)) for name, count, report in rows]


def traceback(channel: Channel, group: str, cause: str) -> str:
    key = f"{base_key(channel.name)}:group:{group}:tracebacks"
    return (get_client().call(Command(key, ("HGET", key, cause))) or b"").decode()


def replay(channel: Channel, group: str, names: Names) -> int:
    return _act(_REPLAY, channel, group, names, is_ordered=channel.ordering_key is not None)


def discard(channel: Channel, group: str, names: Names, by: str = "", state: str = "dead") -> int:
    return _act(_DISCARD, channel, group, names, by=by, state=state)


def retry_now(channel: Channel, group: str, names: Names) -> int:
    return _act(_RETRY_NOW, channel, group, names)


def _act(script: Script, channel: Channel, group: str, names: Names, **arguments: Any) -> int:
    texts = [str(name) for name in names]
    command = script.on(channel.name, group=group, names=texts, token=new_id(), **arguments)
    try:
        return int(old_formats.call_on_records(channel, group, command))
    except BrokerError as error:
        if error.uncertain:
            raise Unsure(error, len(names)) from error
        raise


def _page(channel: Channel, group: str, **choice: Any) -> list[Delivery]:
    command = _PAGE.on(channel.name, group=group, **choice)
    return [delivery(channel, *row) for row in old_formats.call_on_records(channel, group, command)]
