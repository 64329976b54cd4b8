"""The state of each channel and group."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from django.db import Error as DatabaseError
from django.db import connections

from ..broker import backup, inspection, schedule
from ..broker.inspection import BlockedKey, ChannelState, GroupState, Paused, Sample
from ..conf import Channel, get_config
from ..db.tables import outbox_table, seat_table
from ..outbox import inspection as outboxes
from ..outbox.tables import databases
from ..telemetry.log import logger
from .troubles import LATELY, Trouble
from .wording import age, pause_end


class PauseStatus(msgspec.Struct):
    by: str
    age: float
    ends_in: float | None
    changed_by: str | None = None  # Whoever has last given another's pause a new end.
    changed_age: float | None = None

    @classmethod
    def of(cls, pause: Paused, state: ChannelState) -> "PauseStatus":
        ends_in = (pause.ends - state.now) / 1000 if pause.ends else None
        changed_age = state.since(pause.changed_at) if pause.changed_at else None
        changed_by = pause.changed_by or None
        return cls(pause.by, state.since(pause.since), ends_in, changed_by, changed_age)

    def __str__(self) -> str:
        text = f"{self.by} paused it {age(self.age)} ago"
        if self.changed_by:
            text += f", and {self.changed_by} changed that {age(self.changed_age)} ago"
        return f"{text}, {pause_end(self.ends_in)}"


class FailingReceiver(msgspec.Struct):
    receiver: str
    error: str
    age: float
    waiting: int


class Status(msgspec.Struct, kw_only=True):
    """One channel and group. Ages are in seconds."""

    channel: str
    group: str | None  # None while the channel has no group.
    backlog: int = 0
    in_flight: int = 0
    retrying: int = 0
    dead: int = 0
    oldest_age: float | None = None
    finished: int = 0
    skipped: int = 0  # Events whose type has no receiver.
    consumers: list[str] = []
    standing_by: dict[str, list[str]] = {}  # Consumers, with the receivers that they lack.
    # Consumers that can't share the group with another release of this app, each with the reason.
    waiting_for_release: dict[str, str] = {}
    paused: PauseStatus | None = None
    down: list[FailingReceiver] = []
    parked: int = 0
    blocked_keys: int = 0
    blocked: list[BlockedKey] = []
    # For each option on which the channel's live consumers differ: consumer to value.
    disagreements: dict[str, dict[str, Any]] = {}
    keyless_publishers: list[str] = []
    troubles: list[Trouble] = []  # Filled in by health.examine().
    # The rest belongs to the channel, and is the same in each of its rows.
    published: int = 0
    broadcast: bool = False
    kept: int = 0  # Messages in the stream, finished or not.
    scheduled: int = 0
    scheduled_in_redis: int = 0  # Of those. Only these count towards MAX_BACKLOG.
    next_due_in: float | None = None  # Below 0 if the first scheduled message is overdue.
    duplicates: int = 0
    conflicts: int = 0
    dropped: int = 0
    backup: int | None = 0  # Waiting on the backup list. None if that can't be read.
    outbox: int | None = 0  # Rows that Redis lacks. None if the database can't be read.
    outbox_age: float | None = None
    held: int = 0  # Rows and timers that came with a copy of another installation's database.
    unreadable_databases: list[str] = []  # Aliases that may have an outbox.
    configured: bool = True  # False if only the outbox knows the channel.


class Minute(NamedTuple):
    minute: int  # Since the epoch.
    published: int
    finished: int
    unfinished: int  # At the minute's end.


Hours = dict[tuple[str, str | None], list[Minute]]


def status(*names: str) -> list[Status]:
    channels = get_config().select(*names)
    return status_of(channels, inspection.states(channels), names)


def status_of(
    channels: Sequence[Channel],
    states: Sequence[ChannelState],
    names: Sequence[str],
    *,
    count_timers: bool = True,
) -> list[Status]:
    """With no `names`, add the channels that only the outbox knows."""
    pairs = list(zip(channels, states, strict=True))
    rows = [_row(channel, state, group) for channel, state in pairs for group in groups_of(state)]
    lengths = backup_lengths(pairs)
    delayed = dict(zip((each.name for each in channels), schedule.counts(channels), strict=True))
    for row in rows:
        row.backup = lengths.get(row.channel, 0)
        row.scheduled, due = delayed[row.channel]
        row.scheduled_in_redis = row.scheduled
        row.next_due_in = due.timestamp() - time.time() if due else None
    for alias in databases.candidates():
        try:
            waiting = {}
            if databases.has_outbox(alias):
                waiting = outboxes.waiting(connections[alias], names, count_timers=count_timers)
        except DatabaseError as error:
            logger.warning("The outbox in database %r can't be read: %s", alias, error)
            _note_unreadable(rows, alias)
        else:
            unlisted = sorted(set(waiting).difference(row.channel for row in rows))
            rows += [Status(channel=name, group=None, configured=False) for name in unlisted]
            for row in rows:
                if row.channel in waiting:
                    _add_outbox(row, waiting[row.channel])
    return rows


def _note_unreadable(rows: list[Status], alias: str) -> None:
    has_outbox = alias == outbox_table.alias or seat_table.is_known_to_exist(alias)
    for row in rows:
        row.unreadable_databases = [*row.unreadable_databases, alias]
        if has_outbox:
            row.outbox = None


def _add_outbox(row: Status, waiting: outboxes.Waiting) -> None:
    row.held += waiting.held
    row.scheduled += waiting.timers
    if row.outbox is not None:
        row.outbox += waiting.unsent
    if waiting.unsent_since is not None:
        row.outbox_age = max(time.time() - waiting.unsent_since / 1000, row.outbox_age or 0)
    if waiting.next_due is not None:
        due_in = waiting.next_due / 1000 - time.time()
        row.next_due_in = due_in if row.next_due_in is None else min(due_in, row.next_due_in)


def backup_lengths(pairs: Sequence[tuple[Channel, ChannelState]]) -> dict[str, int | None]:
    """Without PLAIN_PUBSUB, a list may have been pushed to by mistake, or the key be another's."""
    swept = {each.backup_list for each in get_config().channels.values() if each.plain_pubsub}
    asked = [
        channel
        for channel, state in pairs
        if channel.plain_pubsub or (state.may_read_backup and channel.backup_list not in swept)
    ]
    return {
        channel.name: length if isinstance(length, int) else None
        for channel, length in zip(asked, backup.lengths(asked), strict=True)
        if channel.plain_pubsub or isinstance(length, int)
    }


def groups_of(state: ChannelState) -> Sequence[GroupState | None]:
    return sorted(state.groups, key=lambda each: each.name) if state.groups else [None]


def _row(channel: Channel, state: ChannelState, group: GroupState | None) -> Status:
    counts = group or GroupState("", backlog=state.length, oldest_at=state.oldest_at)
    if channel.broadcast and not group:
        counts = GroupState("", backlog=0)
    oldest_at, pause = counts.oldest_at, counts.pause
    is_ordered = any(each.settings.get("ORDERING_KEY") for each in counts.consumers)
    since = state.since
    return Status(
        channel=channel.name,
        group=group.name if group else None,
        backlog=counts.backlog,
        in_flight=counts.in_flight,
        retrying=counts.retrying,
        dead=counts.dead,
        oldest_age=None if oldest_at is None else since(oldest_at),
        finished=counts.finished,
        skipped=counts.skipped,
        consumers=sorted(consumer.name for consumer in counts.consumers),
        standing_by={each.name: each.lacks for each in counts.consumers if each.lacks},
        waiting_for_release={
            each.name: each.waits_for for each in counts.consumers if each.waits_for
        },
        paused=PauseStatus.of(pause, state) if pause else None,
        down=[FailingReceiver(d.receiver, d.error, since(d.since), d.waiting) for d in counts.down],
        keyless_publishers=[n for n, at in state.keyless if is_ordered and since(at) < LATELY],
        parked=counts.parked,
        blocked_keys=counts.blocked_keys,
        blocked=sorted(counts.blocked, key=lambda each: -each.parked),
        disagreements=_disagreements(state, counts),
        published=state.added,
        broadcast=channel.broadcast,
        kept=state.length,
        duplicates=state.duplicates,
        conflicts=state.conflicts,
        dropped=state.dropped,
    )


def _disagreements(state: ChannelState, group: GroupState) -> dict[str, dict[str, Any]]:
    # Any group's consumers may admit, so those options must agree across groups too.
    everyone = [consumer for each in state.groups for consumer in each.consumers]
    admitting = [consumer for consumer in everyone if consumer.settings.get("PLAIN_PUBSUB")]
    found = {}
    for option in group.consumers[0].settings if group.consumers else ():
        shared = admitting if option in ("ID", "DEDUP_TTL", "ORDERING_KEY") else []
        values = {each.name: each.settings.get(option) for each in group.consumers + shared}
        if len(set(map(repr, values.values()))) > 1:
            found[option] = values
    return found


def last_hour(channels: Sequence[Channel], states: Sequence[ChannelState]) -> Hours:
    """Return sixty minutes for each channel and group, the current one last."""
    history = {}
    pairs = zip(states, inspection.samples(channels), strict=True)
    for channel, (state, samples) in zip(channels, pairs, strict=True):
        current = state.now // 60_000
        finished = {group.name: group.finished for group in state.groups}
        samples.append(Sample(current + 1, state.added, finished))
        # Counters stand still until the next sample, so that one tells how a minute began.
        starts = [
            next(sample for sample in samples if sample.minute >= minute)
            for minute in range(current - 59, current + 2)
        ]
        discards = {group.name: dict(group.discards) for group in state.groups}
        for group in finished or [None]:
            history[channel.name, group] = [
                _minute(current - 59 + index, start, end, group, discards.get(group or "", {}))
                for index, (start, end) in enumerate(pairwise(starts))
            ]
        if channel.broadcast and not finished:
            minutes = history[channel.name, None]
            history[channel.name, None] = [each._replace(unfinished=0) for each in minutes]
    return history


def _minute(
    minute: int, start: Sample, end: Sample, group: str | None, discards: dict[int, int]
) -> Minute:
    before, after = _finished(start, group), _finished(end, group)
    done = max(after - before - discards.get(minute, 0), 0) if group in end.finished else 0
    return Minute(minute, end.added - start.added, done, end.added - after)


def _finished(sample: Sample, group: str | None) -> int:
    # Messages wait for a channel's first group, but not for those that are added later.
    return sample.finished.get(group or "", sample.added if sample.finished else 0)
