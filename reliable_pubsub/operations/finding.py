"""Says where a message is in each group, and why."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain

import msgspec
from django.db import Error as DatabaseError

from ..broker import conflicts, inspection, receipts, schedule, whereabouts
from ..broker.inspection import ChannelState, GroupState
from ..broker.whereabouts import Located
from ..conf import Channel, get_config
from ..content import identity
from ..content.records import Entry, moment
from ..db import processed
from ..exceptions import OperationError
from ..outbox.tables import rows, timers
from ..outbox.tables.timers import Ending, State, Timer
from ..telemetry.log import logger
from .failures.dead_letters import died_at
from .groups import kept_since
from .scheduled import outbox_connections
from .status import backup_lengths, groups_of
from .wording import age, counted, when

DONE = "The group has handled or discarded it, or began after it."
LOCATED_AT_ONCE = 20


class Finding(msgspec.Struct, kw_only=True):
    channel: str
    group: str | None  # None while the channel has no group.
    id: str
    scope: str | None = None  # The tenant within which the id counts.
    state: str
    reason: str  # In sentences.
    position: int | None = None
    stamp: int | None = None  # With the position, its entry's id in the stream.
    admitted_at: datetime | None = None
    attempts: int | None = None
    receiver: str | None = None
    error: str | None = None
    failed_at: datetime | None = None
    next_attempt: datetime | None = None
    due: datetime | None = None
    consumer: str | None = None
    key: str | None = None
    behind: str | None = None
    known_since: datetime | None = None  # For `unknown`, unless every message is still kept.
    conflicts: int = 0  # Messages with its id and another body, which were turned away.

    def details(self) -> dict[str, str]:
        """Label what the reason leaves out."""
        values = {
            "Scope": self.scope,
            "Error": self.error,
            "Receiver": self.receiver,
            "Attempts": self.attempts,
            "Failed": self.failed_at,
            "Next attempt": self.next_attempt,
            "Admitted": self.admitted_at,
        }
        return {k: when(v) if isinstance(v, datetime) else str(v) for k, v in values.items() if v}


def find(channel: Channel, id: str, scope: str | None = None) -> list[Finding]:
    """Without a `scope`, look in each in which the id has left a trace, or else the caller's."""
    try:
        id, own_scope = identity.checked_id(id), identity.current_scope(channel)
    except ValueError as error:
        raise OperationError(f"No message can have that id: {error}.") from None
    trail = _Trail(channel, id, own_scope if scope is None else scope)
    scopes = trail.scopes() if scope is None else [scope]
    return [trail.in_group(group, each) for each in scopes for group in trail.groups]


class _Trail:
    """What is stored under one id. It is read in the order in which a message moves."""

    def __init__(self, channel: Channel, id: str, scope: str) -> None:
        self._channel, self._id, self._scope, self._database_is_down = channel, id, scope, False
        self._timers, self._rows = self._read_outboxes()
        self._due = {
            each.details.scope: each.due for each in self._timers if each.state == State.WAITING
        }
        if in_redis := schedule.find(channel, id, scope):
            self._due[scope] = in_redis.details.due
        [self._state] = inspection.states([channel])
        self.groups = groups_of(self._state)
        self._positions = whereabouts.find_in_stream(channel, id, self._state.added)
        names = [group.name if group else "" for group in self.groups]
        self._located = {name: self._copies(name) for name in names}
        self._logged = self._log_rows()
        self._conflicts = [each for each in conflicts.read(channel) if each.id == id]

    def scopes(self) -> list[str]:
        found = {*self._due, *(each.details.scope for each in self._timers)}
        found |= {entry.details.scope for entry, _ in self._rows}
        found |= {each.message.details.scope for each in chain(*self._located.values())}
        found |= {scope for _, scope in self._logged}
        found |= {each.details.scope for each in self._conflicts}
        return sorted(found) or [self._scope]

    def in_group(self, group: GroupState | None, scope: str) -> Finding:
        found = self._locate(group, scope)
        found.conflicts = sum(each.details.scope == scope for each in self._conflicts)
        if found.conflicts:
            found.reason += (
                f" {counted(found.conflicts, 'later message')} had its id and another body: see "
                f"`pubsub conflict list {self._channel.name}`."
            )
        return found

    def _locate(self, group: GroupState | None, scope: str) -> Finding:
        name = group.name if group else ""
        copies = [each for each in self._located[name] if each.message.details.scope == scope]
        if copies and copies[-1].place.state != "finished":
            return explain(copies[-1], self._state, group)

        def finding(state: str, reason: str) -> Finding:
            return Finding(
                channel=self._channel.name,
                group=name or None,
                id=self._id,
                scope=scope or None,
                state=state,
                reason=reason,
            )

        own_rows = [
            (entry, is_sent) for entry, is_sent in self._rows if entry.details.scope == scope
        ]
        own_timers = [each for each in self._timers if each.details.scope == scope]
        if scope in self._due:
            found = finding("scheduled", f"It is due at {when(moment(self._due[scope]))}.")
            return msgspec.structs.replace(found, due=moment(self._due[scope]))
        if any(each.state == State.HELD for each in own_timers):
            return finding(
                "outbox", "It is held, since the database is another installation's copy."
            )
        if unsent := [entry for entry, is_sent in own_rows if not is_sent]:
            written = when(moment(unsent[0].details.published))
            return finding("outbox", f"It was written at {written}, and Redis has yet to get it.")
        endings = {each.ending for each in own_timers}
        was_sent = bool(own_rows or endings - {Ending.CANCELLED})
        ttl = round(self._channel.dedup_ttl * 1000)
        cancelled_at = max(
            (t.due - ttl for t in own_timers if t.ending == Ending.CANCELLED), default=0
        )
        found = explain(copies[-1], self._state, group) if copies else finding("finished", DONE)
        if logged := self._logged.get((name, scope)):
            found.attempts, found.reason = logged[0], f"It was handled at {when(logged[1])}."
        elif not (copies or was_sent or whereabouts.is_remembered(self._channel, self._id, scope)):
            found.state, found.known_since = "unknown", kept_since(self._channel)
            found.reason = " ".join(self._reach(found.known_since, cancelled_at))
        return found

    def _copies(self, group: str) -> list[Located]:
        """An id may come again after DEDUP_TTL. The latest that is unfinished goes last."""
        copied = whereabouts.find_in_copies(self._channel, group, self._id)
        positions = sorted({*self._positions, *copied})
        copies: list[Located] = []
        for start in range(0, len(positions), LOCATED_AT_ONCE):
            some = positions[start : start + LOCATED_AT_ONCE]
            located = whereabouts.locate(self._channel, group, some)
            copies += [each for each in located if each.message.id == self._id]
        return sorted(copies, key=lambda each: each.place.state != "finished")

    def _reach(self, since: datetime | None, cancelled_at: int) -> Iterator[str]:
        channel = self._channel
        if since:
            yield f"It is not unfinished, and has not come since {when(since)}."
            yield f"An id that you gave, or an ID rule did, is known for {age(channel.dedup_ttl)}."
        elif first := self._state.oldest_at:
            at = when(moment(first - self._state.clock_offset))
            yield f"It has not come since {at}, when this Redis got the channel's first message."
        else:
            yield "This Redis has admitted no message of the channel, or has lost them all."
        waiting = backup_lengths([(channel, self._state)]).get(channel.name, 0)
        if waiting is None:
            yield "It may be on the backup list, which can't be read."
        elif waiting:
            yield f"It may be on the backup list, which holds {counted(waiting, 'message')}."
        if cancelled_at:
            yield f"It was cancelled at {when(moment(cancelled_at))}."
        else:
            yield "If it was delayed, it may have been cancelled."
        if self._database_is_down:
            yield "The database can't be read, so it may be in the outbox or the log."
        elif channel.db_log:
            yield "The log of processed messages lacks it too, as far as that is not pruned."

    def _read_outboxes(self) -> tuple[list[Timer], list[tuple[Entry, bool]]]:
        """Return the id's timers and marks; and its rows, each with whether Redis has it."""
        found_timers, entries = [], []
        try:
            for connection in outbox_connections():
                found_timers += timers.with_id(connection, self._channel.name, self._id)
                entries += rows.with_id(connection, self._channel.name, self._id)
        except DatabaseError as error:
            logger.warning("The outbox can't be read: %s", error)
            self._database_is_down = True
        entries = [entry for entry in entries if not entry.is_conflict]
        scores = receipts.scores(self._channel, [entry.receipt for entry in entries])
        return found_timers, [
            (e, score is not None) for e, score in zip(entries, scores, strict=True)
        ]

    def _log_rows(self) -> dict[tuple[str, str], tuple[int, datetime]]:
        """Return the latest attempt and time, by group and scope. Any group may keep a log here."""
        if self._database_is_down or not processed.table.exists():
            return {}
        logged = processed.table.rows.filter(channel=self._channel.name, message_id=self._id)
        columns = logged.order_by("processed_at").values_list(
            "group", "scope", "attempt", "processed_at"
        )
        return {(group, scope or ""): (attempt, at) for group, scope, attempt, at in columns}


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
        yield from _why_nobody_runs_it(group)


def _why_nobody_runs_it(group: GroupState | None) -> Iterator[str]:
    if not group:
        yield "The channel has no group yet."
    elif group.pause:
        yield f"The group is paused, by {group.pause.by}."
    elif not group.consumers:
        yield "The group has no live consumer."


def _is_put_aside(located: Located) -> bool:
    place = located.place
    is_leased = place.consumer or place.abandoned
    return place.state == "retrying" and place.due is None and not is_leased


def _whereabouts(located: Located, state: ChannelState) -> str:
    place = located.place
    if place.state == "finished":
        return DONE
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
    if place.behind:
        return f"It waits behind {place.behind!r}, the first message of its key {place.key!r}."
    if place.ahead:
        return f"It waits behind {counted(place.ahead, 'other')}."
    return "It is ready for a consumer."
