"""Puts into words where one stored message is for a group, and what it waits for."""

import time
from collections.abc import Iterator
from datetime import datetime

import msgspec

from ...broker.inspection import ChannelState, GroupState
from ...broker.whereabouts import Located
from ...conf import Channel, get_config
from ...content.records import moment
from ..failures.dead_letters import died_at
from ..wording import age, counted, when

OVERDUE = 1.0  # Seconds.


class Finding(msgspec.Struct, kw_only=True):
    channel: str
    group: str | None  # None while the channel has no group.
    id: str
    scope: str | None = None  # The tenant within which the id counts.
    state: str
    reason: str  # In sentences.
    outcome: str | None = None  # If it is finished: see Outcome.
    finished_at: datetime | None = None  # If that is known.
    discarded_by: str | None = None
    position: int | None = None
    stamp: int | None = None  # With the position, its entry's id in the stream.
    admitted_at: datetime | None = None
    attempts: int | None = None
    receiver: str | None = None
    error: str | None = None
    other_errors: list[str] = []  # Those that led to `error`, or came with it.
    failed_at: datetime | None = None
    next_attempt: datetime | None = None
    due: datetime | None = None
    consumer: str | None = None
    key: str | None = None
    behind: str | None = None
    known_since: datetime | None = None  # For `unknown`, unless every message is still kept.
    conflicts: int = 0  # Messages with its id and another body, which were turned away.

    @property
    def heading(self) -> str:
        return self.state if self.outcome in (None, "unknown") else f"{self.state}, {self.outcome}"

    def details(self) -> dict[str, str]:
        """Label what the reason leaves out."""
        values = {
            "Scope": self.scope,
            "Error": self.error,
            "Along with": "\n".join(self.other_errors),
            "Receiver": self.receiver,
            "Attempts": self.attempts,
            "Failed": self.failed_at,
            "Next attempt": self.next_attempt,
            "Admitted": self.admitted_at,
        }
        return {k: when(v) if isinstance(v, datetime) else str(v) for k, v in values.items() if v}


def explain(located: Located, state: ChannelState, group: GroupState | None) -> Finding:
    message, place = located
    report = message.report
    return Finding(
        channel=message.channel,
        group=group.name if group else None,
        id=message.id,
        scope=message.details.scope or None,
        state=place.state,
        reason=" ".join(_reasons(located, state, group)),
        position=message.position,
        stamp=message.admitted_at,
        admitted_at=moment(message.admitted_at - place.clock_offset),
        attempts=None if place.state == "finished" else message.attempts,
        receiver=report.receiver or None,
        error=report.error or None,
        other_errors=message.other_errors,
        failed_at=died_at(message) if message.record.failed_at else None,
        next_attempt=moment(place.due - place.clock_offset) if place.due else None,
        consumer=place.consumer,
        key=place.key,
        behind=place.behind,
    )


def _reasons(located: Located, state: ChannelState, group: GroupState | None) -> Iterator[str]:
    place = located.place
    addressee = located.message.details.to
    if group and addressee not in ("", group.name):
        yield f"It is only for group {addressee}."
        return
    if not group and get_config().channel(located.message.channel).broadcast:
        yield "It is kept for listeners, and waits for nobody, since the channel has BROADCAST."
        return
    yield _whereabouts(located, state)
    if _is_put_aside(located) and group:
        for down in group.down:
            if down.receiver in located.message.report.unfinished:
                yield f"{down.receiver} fails with {down.error.rstrip('.')}."
    if place.holds_up:
        yield f"It holds up {counted(place.holds_up, 'message')} of its key {place.key!r}."
    if place.state in ("waiting", "retrying"):
        yield from _why_nobody_runs_it(located, state, group)
    elif place.abandoned:
        yield from without_consumer(group)


def _why_nobody_runs_it(
    located: Located, state: ChannelState, group: GroupState | None
) -> Iterator[str]:
    place = located.place
    is_due = not (place.behind or _is_put_aside(located) or (place.due or 0) > state.now)
    if group and group.pause:
        yield f"The group is paused, by {group.pause.by}."
    elif group and group.limit and is_due:
        yield f"It waits for the group's RATE_LIMIT of {group.limit}."
    yield from without_consumer(group)


def without_consumer(group: GroupState | None) -> Iterator[str]:
    if not group:
        yield "The channel has no group yet."
    elif not group.consumers:
        yield "The group has no live consumer."


def due_reason(channel: Channel, due: int) -> str:
    late_by = time.time() - due / 1000
    if late_by <= OVERDUE:
        return f"It is due at {when(moment(due))}."
    firer = "the outbox's sweeper" if channel.outbox else "a consumer"
    text = f"It was due at {when(moment(due))}, and is overdue by {age(late_by)}"
    return f"{text}: it waits for {firer}."


def _is_put_aside(located: Located) -> bool:
    place = located.place
    is_leased = place.consumer or place.abandoned
    return place.state == "retrying" and place.due is None and not is_leased


def _whereabouts(located: Located, state: ChannelState) -> str:
    place = located.place
    if place.state == "finished":
        return "The group has finished it."
    if place.state == "dead":
        return "It is a dead letter, and stays until it is replayed or discarded."
    if place.abandoned:
        return f"{place.consumer} had it, and has gone. A live consumer will take it over."
    if place.consumer:
        return f"{place.consumer} is running it, or is about to."
    if _is_put_aside(located):
        return "It is put aside until its receiver works again."
    if place.due and place.due > state.now:
        return f"Its next attempt is in {age((place.due - state.now) / 1000)}."
    if place.due and state.since(place.due) > OVERDUE:
        return f"Its next attempt is overdue by {age(state.since(place.due))}."
    if place.behind:
        return f"It waits behind {place.behind!r}, the first message of its key {place.key!r}."
    if place.ahead:
        return f"It waits behind {counted(place.ahead, 'other')}."
    return "It is ready for a consumer."
