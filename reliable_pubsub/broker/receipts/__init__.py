"""
What the outbox keeps in Redis, to tell what Redis has, and what it has lost.

A receipt shows that Redis has admitted a row. It is written with the message, and so is lost with
it. Its score is the message's position. Once the row is deleted, the score is the time, negated,
until which the receipt is kept for a process that is only just sending that row.

A checkpoint is left by each of a sweeper's surveys. Redis loses its newest writes first, so while
it has a checkpoint, all that the survey saw is still true.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence

import msgspec

from ...conf import Channel
from ...transport.client import get_client
from ...transport.command import Command
from .. import roster
from ..admission import RESEND_WINDOW
from ..inspection import Paused
from ..scripts import Script, base_key, milliseconds

_SURVEY = Script("receipts/survey")
_CONFIRM = Script("receipts/confirm")
_FORGET = Script("receipts/forget")


class DataLost(Exception):
    """Redis lacks the sweeper's checkpoint."""


class GroupProgress(msgspec.Struct):
    read_to: int
    unfinished: list[int]  # Of the positions up to that, in order.

    def has_finished(self, position: int) -> bool:
        index = bisect_left(self.unfinished, position)
        return position <= self.read_to and self.unfinished[index : index + 1] != [position]


class Survey(msgspec.Struct):
    checkpoint: str
    roster_version: str
    groups: list[str]
    registered: list[tuple[str, int]]  # By this call, each with the messages that it has missed.
    pauses: list[tuple[str, Paused]]  # Those of operators, each with its group.
    counts: str  # Changes whenever a group finishes a message.
    positions: list[int]  # Of the rows asked about: MISSING_RECEIPT, or 0 for a duplicate.
    finished: list[bool]  # For each of those rows, whether every group has finished it.
    read_by_all: int = 0
    progress: dict[str, GroupProgress] | None = None  # If it was asked for.


def survey(
    channel: Channel,
    sweeper: str,
    checkpoint: str,
    groups: Collection[str],
    *,
    pauses: Sequence[tuple[str, Paused]] = (),
    receipts: Sequence[str] | None = None,
    positions: Sequence[int] | None = None,
    with_progress: bool = False,
) -> Survey:
    """
    Restore the `groups` and `pauses` that Redis has forgotten, and look at the rows.

    Raise DataLost if Redis lacks the checkpoint.
    """
    if channel.groups:
        roster.register(channel)
    while True:
        command = _SURVEY.on(
            channel.name,
            sweeper=sweeper,
            checkpoint=checkpoint or None,
            groups=groups,
            pauses=pauses,
            receipts=receipts,
            positions=positions,
            with_progress=with_progress,
            is_broadcast=channel.broadcast,
        )
        reply = get_client().call(command)
        if reply is None:
            raise DataLost
        found = msgspec.msgpack.decode(reply, type=Survey)
        for name, missed in found.registered:
            roster.log_registration(channel, name, missed)
        # This process may know of yet another group. Until Redis does, nothing counts as finished.
        if not roster.merge_if_changed(channel, found.roster_version):
            return found


def has_checkpoint(channel: Channel, checkpoint: str, *, replicas_by: float = 0) -> bool:
    """With a deadline for the replicas, raise NotConfirmed unless they have the checkpoint too."""
    command = _CONFIRM.on(channel.name, checkpoint=checkpoint)
    return bool(get_client().call(command, durable=bool(replicas_by), deadline=replicas_by))


def scores(channel: Channel, receipts: Sequence[str], deadline: float = 0) -> list[float | None]:
    """Return None for each receipt that Redis lacks."""
    if not receipts:
        return []
    key = f"{base_key(channel.name)}:receipts"
    found = get_client().call(Command(key, ("ZMSCORE", key, *receipts)), deadline=deadline)
    return [None if score is None else float(score) for score in found]


def forget(channel: Channel, receipts: Sequence[str]) -> None:
    """Call this after deleting their rows."""
    if receipts:
        ttl = milliseconds(RESEND_WINDOW)
        get_client().call(_FORGET.on(channel.name, receipts=receipts, ttl=ttl))
