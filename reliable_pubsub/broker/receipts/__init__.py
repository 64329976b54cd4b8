"""
Receipts, which show that Redis has an outbox row's message, and how far that has got.

A receipt is written with its message, and so is lost with it. Its score is the message's position;
then 0, while the row is deleted; then, negated, the time until which it is kept for a relay that
has only just read the row. A scheduled message and a cancellation have no position, so their
scores are beyond any, and they count as unread.
"""

import enum
from collections.abc import Sequence

from ...conf import Channel
from ...content.records import Entry
from ...transport.client import get_client
from .. import constants, roster
from ..admission import RESEND_WINDOW
from ..scripts import Script, milliseconds

_READ = Script("receipts/read")
_SPEND = Script("receipts/spend")
_FORGET = Script("receipts/forget")


class Progress(enum.IntEnum):
    MISSING = constants.ROW_MISSING  # Never sent, or lost.
    UNREAD = constants.ROW_UNREAD
    DELAYED = constants.ROW_HELD_UP  # Retrying, parked or dead.
    UNDER_WAY = constants.ROW_UNDER_WAY
    FINISHED = constants.ROW_FINISHED


def progress(channel: Channel, receipts: Sequence[str], deadline: float = 0) -> list[int]:
    """Return each message's Progress in the group that is furthest behind with it."""
    version, stages = get_client().call(
        _READ.on(channel.name, receipts=receipts), deadline=deadline
    )
    if roster.is_current(channel, version.decode(), deadline):
        return list(stages)
    # A group may have been missing, so only a second look can show that all have finished.
    version, stages = get_client().call(
        _READ.on(channel.name, receipts=receipts), deadline=deadline
    )
    most = (
        Progress.FINISHED
        if roster.is_current(channel, version.decode(), deadline)
        else Progress.UNREAD
    )
    return [min(stage, most) for stage in stages]


def spend(channel: Channel, entries: Sequence[Entry], deadline: float) -> None:
    """Call this before deleting rows. It waits until a replica has all that came before."""
    receipts = [entry.receipt for entry in entries]
    get_client().call(_SPEND.on(channel.name, receipts=receipts), durable=True, deadline=deadline)


def forget(channel: Channel, entries: Sequence[Entry], deadline: float) -> None:
    """Call this after deleting rows."""
    command = _FORGET.on(
        channel.name,
        receipts=[entry.receipt for entry in entries],
        generated_names=[entry.name for entry in entries if entry.generated],
        ttl=milliseconds(RESEND_WINDOW),
    )
    get_client().call(command, deadline=deadline)
