"""Tells what became of a message that a group has finished."""

from datetime import datetime
from typing import NamedTuple

from ...broker import whereabouts
from ...broker.inspection import ChannelState, GroupState
from ...broker.whereabouts import Ending
from ...conf import Channel
from ...content.records import Delivery, moment
from ..wording import when


class Outcome(NamedTuple):
    name: str  # handled, discarded, skipped, cancelled or unknown.
    reason: str
    at: datetime | None = None
    by: str | None = None


HANDLED = Outcome("handled", "The group has handled it.")
ONLY_ID_LEFT = Outcome(
    "unknown",
    "It was not discarded, but too little of it is kept to tell whether it was handled or skipped.",
)
PREDATES_NOTES = Outcome(
    "unknown", "It came under an earlier release, which kept no note of discards and skips."
)


def cancelled(at: int) -> Outcome:
    return Outcome("cancelled", f"It was cancelled at {when(moment(at))}.", moment(at))


def logged(at: datetime) -> Outcome:
    return Outcome("handled", f"It was handled at {when(at)}.", at)


def discarded(ending: Ending, admitted_at: int, state: ChannelState) -> Outcome | None:
    """A note from before its admission is about an earlier message with its id."""
    if ending.discarded_at is None or ending.discarded_at < admitted_at:
        return None
    at, by = moment(ending.discarded_at - state.clock_offset), ending.discarded_by or None
    return Outcome("discarded", f"It was discarded at {when(at)}, by {by or 'someone'}.", at, by)


def of_entry(channel: Channel, group: GroupState, message: Delivery, ending: Ending) -> Outcome:
    """Judge a message that is still in the stream, and was not discarded."""
    if message.details.to not in ("", group.name):
        return Outcome("skipped", f"It is only for group {message.details.to}.")
    if not message.details.is_for(group.name):
        return Outcome("unknown", "The group had finished it before Redis lost its data.")
    note = whereabouts.last_skip_note(channel, group.name, message.position)
    if note == "skipped":
        return Outcome("skipped", "The group had no receiver for its type.")
    if note == "rewound":
        return HANDLED
    if message.position <= (ending.began_after or 0):
        return Outcome("skipped", "The group began after it.")
    return HANDLED if _has_notes(ending, message.admitted_at) else PREDATES_NOTES


def of_id(group: GroupState, ending: Ending) -> Outcome:
    """Judge a message that has left the stream, and was not discarded."""
    admitted_at = ending.remembered_since
    if admitted_at is None:
        return ONLY_ID_LEFT
    if not _has_notes(ending, admitted_at):
        return PREDATES_NOTES
    may_predate_group = ending.began_after and admitted_at <= (ending.began_at or 0)
    may_be_anothers = (ending.passed_over_at or 0) >= admitted_at
    return ONLY_ID_LEFT if group.skipped or may_predate_group or may_be_anothers else HANDLED


def _has_notes(ending: Ending, admitted_at: int) -> bool:
    if ending.converted_at is not None:
        return admitted_at > ending.converted_at
    return ending.began_at is not None
