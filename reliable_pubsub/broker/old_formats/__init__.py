"""
All that is here only because of what 0.1.0 and 0.2.0 have stored in Redis.

A group is converted once, by the first consumer of this release that finds the older ones gone.
"""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from ...conf import Channel, get_config
from ...exceptions import OperationError, Refused
from ...transport.client import get_client
from ...transport.command import Command
from .. import upkeep
from ..constants import OLD_RECORD_ERROR
from ..scripts import Script

_CONVERT = Script("old_formats/convert")
_WITHDRAW_TIMERS = Script("old_formats/withdraw_timers")
_COUNT_STRAYS = Script("old_formats/count_strays")


def convert(channel: Channel, group: str, until: float = float("inf")) -> bool:
    """Convert a group's data, until a time on the monotonic clock. Return whether it is done."""
    while True:
        answer = get_client().call(_CONVERT.on(channel.name, group=group))
        if answer == b"done":
            upkeep.free(channel, group)
            return True
        if answer != b"more" or monotonic() > until:
            return False


def call_on_records(channel: Channel, group: str, command: Command) -> Any:
    """Run an operator's command that reads a group's records, converting them if need be."""
    try:
        return get_client().call(command)
    except Refused as error:
        if OLD_RECORD_ERROR not in str(error):
            raise
    # Another service may start its own release again, which could then not read its messages.
    if group != get_config().group or not convert(channel, group):
        raise OperationError(
            f"The failed messages of group {group!r} are stored as django-reliable-pubsub 0.1 "
            "keeps them. Upgrade that group's consumers, or use their release for this."
        )
    return get_client().call(command)


def has_cleared_the_way(channel: Channel, refusal: Refused, deadline: float) -> bool:
    """If strays at the stream's end have kept a message out, deal with them. See fence.lua."""
    if "equal or smaller than the target stream top item" not in str(refusal):
        return False
    return bool(get_client().call(_COUNT_STRAYS.on(channel.name), deadline=deadline))


def withdraw_timers(
    channel: Channel, ids_by_receipt: Mapping[str, str], cancellations: Sequence[tuple[str, int]]
) -> None:
    """Take off the schedule the timers of 0.2.0's outbox rows, and those that it has cancelled."""
    command = _WITHDRAW_TIMERS.on(
        channel.name, ids_by_receipt=ids_by_receipt, cancellations=cancellations
    )
    get_client().call(command)
