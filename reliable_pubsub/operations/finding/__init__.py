"""Says where a message is in each group, and why."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, islice

import msgspec
from django.db import Error as DatabaseError

from ...broker import conflicts, inspection, receipts, schedule, whereabouts
from ...broker.inspection import GroupState
from ...broker.whereabouts import Located
from ...conf import Channel
from ...content import identity
from ...content.records import Entry, moment
from ...db import processed
from ...exceptions import OperationError
from ...outbox.tables import rows, timers
from ...outbox.tables.databases import outbox_connections
from ...outbox.tables.timers import Ending, State, Timer
from ...telemetry.log import logger
from .. import contents, scheduled
from ..groups import kept_since
from ..status import backup_lengths, groups_of
from ..wording import age, counted, when
from . import outcomes
from .explaining import Finding, due_reason, explain, without_consumer
from .outcomes import Outcome

MOST_MATCHES = 50
LOCATED_AT_ONCE = 20


def find(channel: Channel, id: str, scope: str | None = None) -> list[Finding]:
    """Without a `scope`, look in each in which the id has left a trace, or else the caller's."""
    try:
        id, own_scope = identity.checked_id(id), identity.current_scope(channel)
    except ValueError as error:
        raise OperationError(f"No message can have that id: {error}.") from None
    trail = _Trail(
        channel, id, own_scope if scope is None else scope, list(conflicts.read(channel))
    )
    scopes = trail.scopes() if scope is None else [scope]
    return [trail.in_group(group, each) for each in scopes for group in trail.groups]


def find_by_content(
    channel: Channel, wanted: contents.Wanted, scope: str | None = None
) -> tuple[list[Finding], bool]:
    """Return the findings of the newest matches, oldest first, and whether there are more."""
    [state] = inspection.states([channel])
    groups = [each.name for each in state.groups]
    stored = (
        (each.position, each.id, each.details.scope)
        for each in contents.in_redis(channel, groups, wanted)
    )
    kept = heapq.nlargest(MOST_MATCHES + 1, {each for each in stored if scope in (None, each[2])})
    waiting = (
        (0, each.id, each.details.scope)
        for each, body in scheduled.with_bodies(channel)
        if scope in (None, each.details.scope) and wanted.is_in(each.details, body)
    )
    matches = [*reversed(kept), *islice(waiting, MOST_MATCHES + 1)]
    turned_away, found = list(conflicts.read(channel)), []
    for position, id, its_scope in matches[-MOST_MATCHES:]:
        trail = _Trail(channel, id, its_scope, turned_away, [position] if position else [])
        found += [trail.in_group(group, its_scope) for group in trail.groups]
    return found, len(matches) > MOST_MATCHES


class _Trail:
    """What is stored under one id. It is read in the order in which a message moves."""

    def __init__(
        self,
        channel: Channel,
        id: str,
        scope: str,
        turned_away: Sequence[conflicts.Conflict],
        positions: Sequence[int] | None = None,
    ) -> None:
        """With `positions`, it is about the message there, and no other that has its id."""
        self._channel, self._id, self._scope, self._database_is_down = channel, id, scope, False
        self._timers, self._rows = self._read_outboxes()
        self._due = {
            each.details.scope: each.due for each in self._timers if each.state == State.WAITING
        }
        if in_redis := schedule.find(channel, id, scope):
            self._due[scope] = in_redis.details.due
        [self._state] = inspection.states([channel])
        self.groups = groups_of(self._state)
        self._is_one_message = positions is not None
        if positions is None:
            positions = whereabouts.find_in_stream(channel, id, self._state.added)
        elif positions:
            self._due, self._timers, self._rows = {}, [], []
        self._positions = positions
        names = [group.name if group else "" for group in self.groups]
        self._located = {name: self._copies(name) for name in names}
        self._logged = self._log_rows()
        self._conflicts = [each for each in turned_away if each.id == id]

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
            reasons = [due_reason(self._channel, self._due[scope]), *without_consumer(group)]
            found = finding("scheduled", " ".join(reasons))
            return msgspec.structs.replace(found, due=moment(self._due[scope]))
        if any(each.state == State.HELD for each in own_timers):
            return finding(
                "outbox", "It is held, since the database is another installation's copy."
            )
        if unsent := [entry for entry, is_sent in own_rows if not is_sent]:
            written = when(moment(unsent[0].details.published))
            return finding("outbox", f"It was written at {written}, and Redis has yet to get it.")
        found = explain(copies[-1], self._state, group) if copies else finding("finished", "")
        if outcome := self._outcome(group, scope, found.position, own_timers, bool(own_rows)):
            found.outcome, found.reason, found.finished_at, found.discarded_by = outcome
            if outcome.name == "handled" and (name, scope) in self._logged:
                found.attempts = self._logged[name, scope][0]
        else:
            found.state, found.known_since = "unknown", kept_since(self._channel)
            found.reason = " ".join(self._reach(found.known_since))
        return found

    def _outcome(
        self,
        group: GroupState | None,
        scope: str,
        position: int | None,
        marks: Sequence[Timer],
        has_row: bool,
    ) -> Outcome | None:
        """Tell of the latest message with the id. Return None if none has left a trace."""
        channel, state, group = self._channel, self._state, group or GroupState("", 0)
        ending = whereabouts.ending(channel, group.name, self._id, scope)
        # Only the whole entry says which groups it is for.
        found = whereabouts.locate(channel, group.name, [position], whole=True) if position else []
        admitted_at = found[0].message.admitted_at if found else ending.remembered_since or 0
        logged = self._logged.get((group.name, scope))

        ttl = round(channel.dedup_ttl * 1000)
        cancellations = [each.due - ttl for each in marks if each.ending == Ending.CANCELLED]
        if ending.cancelled_at and not self._is_one_message:
            cancellations.append(ending.cancelled_at - state.clock_offset)
        last_seen = max(admitted_at, ending.discarded_at or 0) - state.clock_offset
        if logged:
            last_seen = max(last_seen, round(logged[1].timestamp() * 1000))
        if cancellations and max(cancellations) > last_seen:
            return outcomes.cancelled(max(cancellations))
        if discard := outcomes.discarded(ending, admitted_at, state):
            return discard
        if logged:
            return outcomes.logged(logged[1])
        if found:
            return outcomes.of_entry(channel, group, found[0].message, ending)
        if ending.is_remembered or has_row or marks:
            return outcomes.of_id(group, ending)
        return None

    def _copies(self, group: str) -> list[Located]:
        """An id may come again after DEDUP_TTL. The latest that is unfinished goes last."""
        copied = []
        if not self._is_one_message:
            copied = whereabouts.find_in_copies(self._channel, group, self._id)
        positions = sorted({*self._positions, *copied})
        copies: list[Located] = []
        for start in range(0, len(positions), LOCATED_AT_ONCE):
            some = positions[start : start + LOCATED_AT_ONCE]
            located = whereabouts.locate(self._channel, group, some)
            copies += [each for each in located if each.message.id == self._id]
        return sorted(copies, key=lambda each: each.place.state != "finished")

    def _reach(self, since: datetime | None) -> Iterator[str]:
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
        yield f"A cancelled message would be remembered for {age(channel.dedup_ttl)}."
        if self._database_is_down:
            yield "The database can't be read, so it may be in the outbox or the log."
        elif channel.db_log:
            yield "DB_LOG has no row for it either, though `pubsub prune` may have deleted one."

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
