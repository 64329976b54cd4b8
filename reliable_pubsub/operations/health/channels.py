"""Judges a channel, and each of its groups."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from ...broker.constants import FAILURES_KEPT, HELD_BY_NEWER_FORMAT, HELD_BY_OLDER_CONSUMERS
from ...broker.inspection import ChannelState, Failures
from ...broker.whereabouts import Oldest
from ...conf import Channel
from ...content.records import Report
from ...telemetry.log import brief
from .. import troubles
from ..status import Minute, Status
from ..troubles import NEARLY, Trouble
from ..wording import age, blocked_keys, counted

IN_A_ROW = FAILURES_KEPT  # Failures that are trouble at once.
LASTING = 3  # Failures in a row that are trouble once they span more than `max_age`.
GROWING_MINUTES = 3
KEYS_NAMED = 10


def judge_outbox(row: Status, max_age: float) -> Iterator[Trouble]:
    def trouble(text: str, is_warning: bool = False) -> Trouble:
        return Trouble(row.channel, None, "outbox", text, is_warning)

    if row.unreadable_databases:
        aliases = ", ".join(map(repr, row.unreadable_databases))
        yield trouble(
            f"the outbox can't be read, in database {aliases}", is_warning=row.outbox is not None
        )
    if (row.outbox_age or 0) > max_age:
        yield trouble(f"the oldest outbox row has waited {age(row.outbox_age)}")
    if row.held:
        yield trouble(
            f"{row.held:,} rows and timers are held, since the database is a copy of another "
            "installation's. Run `pubsub outbox adopt` to send them, or `pubsub outbox clear`"
        )
    overdue = -(row.next_due_in or 0)
    # A broadcast's timers in Redis fire when somebody listens, and so are late for nobody.
    is_awaited = not row.broadcast or row.scheduled > row.scheduled_in_redis
    if overdue > max(max_age, 1) and is_awaited:
        yield Trouble(
            row.channel, None, "backlog_old", f"a scheduled message is overdue by {age(overdue)}"
        )
    if not row.configured:
        text = "the channel is not in the settings"
        yield Trouble(row.channel, None, "settings", text, is_warning=True)


def judge_channel(channel: Channel, state: ChannelState, row: Status) -> Iterator[Trouble]:
    def trouble(kind: str, text: str, is_warning: bool = False) -> Trouble:
        return Trouble(channel.name, None, kind, text, is_warning)

    if state.dropped_at and state.since(state.dropped_at) < troubles.LATELY:
        ago = age(state.since(state.dropped_at))
        count = state.dropped_lately
        dropped = f"{counted(count, 'live message')} {'was' if count == 1 else 'were'} dropped"
        yield trouble("dropped", f"{dropped}, the last {ago} ago")
    if state.conflicts:
        yield trouble("conflicts", _conflicts(channel, state), is_warning=True)
    if row.backup is None:
        yield trouble("backup_list", "the backup list can't be read")
    elif row.backup and not _is_swept(channel, state):
        text = f"{channel.backup_list} holds {counted(row.backup, 'message')} that nobody will read"
        yield trouble("backup_list", f"{text}, since the channel lacks PLAIN_PUBSUB")
    for name in row.keyless_publishers:
        text = f"publisher {name} lacks ORDERING_KEY, so its messages all share one key"
        yield trouble("keyless", text, is_warning=True)


def judge_losses(states: Mapping[str, ChannelState]) -> Iterator[Trouble]:
    """One loss hits all the channels of a server, so it is one trouble."""
    ages = {name: state.since(state.lost_at) for name, state in states.items() if state.lost_at}
    lost = sorted(name for name, ago in ages.items() if ago < troubles.LATELY)
    if not lost:
        return
    sentences = [
        f"Redis lost its data for {', '.join(lost)}, noticed {age(min(ages.values()))} ago",
        "What went through an outbox is sent again; other messages may be gone",
    ]
    for is_restored, fate in ((False, "lifted"), (True, "restored")):
        pauses = [
            f"{group.name} on {name}, by {pause.by}"
            for name in lost
            for group in states[name].groups
            if (pause := group.lost_pause)
            and pause.is_restored == is_restored
            and states[name].since(pause.at) < troubles.LATELY
        ]
        if pauses:
            sentences.append(f"These pauses were {fate}: {'; '.join(pauses)}")
    yield Trouble(None, None, "data_lost", ". ".join(sentences))


def _conflicts(channel: Channel, state: ChannelState) -> str:
    text = f"{counted(state.conflicts, 'message')} had the id of an earlier one, but another body"
    if state.conflicts_dropped:
        text += f", besides {state.conflicts_dropped:,} for which there was no room"
    return f"{text}. See `pubsub conflict list {channel.name}`"


def _is_swept(channel: Channel, state: ChannelState) -> bool:
    """Tell whether anyone reads the backup list. Another service's consumers may do so for all."""
    consumers = (each for group in state.groups for each in group.consumers)
    return channel.plain_pubsub or any(each.settings.get("PLAIN_PUBSUB") for each in consumers)


class GroupJudge:
    def __init__(self, channel: Channel, state: ChannelState, row: Status, max_age: float) -> None:
        self._channel = channel
        self._state = state
        self._row = row
        self._max_age = max_age
        group = next((each for each in state.groups if each.name == row.group), None)
        self._failures = group.failures if group else None
        self._consumers = group.consumers if group else []
        self._limit = group.limit if group else ""
        since = group.waiting_since if group else state.oldest_at
        self._waited = 0 if since is None else state.since(since)

    def judge(self, oldest: list[Oldest], minutes: Sequence[Minute]) -> Iterator[Trouble]:
        row = self._row
        yield from self._near_max_backlog()
        if row.broadcast:
            if not row.group:
                return  # Its messages wait for nobody.
            text = "the channel has BROADCAST, but keeps its messages for this group"
            advice = (
                f"Once no release needs it, run `pubsub group remove {row.channel} {row.group}`"
            )
            yield self._trouble("settings", f"{text}. {advice}", is_warning=True)
        failing = [*self._failing(), *self._stuck(oldest)]
        yield from failing
        named = [each for each in failing if each.kind != "running"]
        if not named:
            yield from self._latest_error(oldest)
        yield from self._blocked(oldest, is_warning=all(each.is_warning for each in named))
        yield from self._waiting(minutes)
        yield from self._upgrade()
        if row.disagreements:
            text = f"consumers disagree on {', '.join(row.disagreements)}"
            yield self._trouble("disagreement", text, is_warning=True)

    def _trouble(self, kind: str, text: str, is_warning: bool = False) -> Trouble:
        return Trouble(self._row.channel, self._row.group, kind, text, is_warning)

    def _upgrade(self) -> Iterator[Trouble]:
        reasons = [each.waits_for for each in self._consumers]
        if HELD_BY_OLDER_CONSUMERS in reasons:
            older = ", ".join(each.name for each in self._consumers if each.is_older)
            text = "new consumers are waiting for those on an older release of this app to stop"
            yield self._trouble("upgrade", f"{text}: {older}", is_warning=True)
        if HELD_BY_NEWER_FORMAT in reasons:
            text = "consumers are waiting for an upgrade: a newer release has converted the group"
            yield self._trouble("upgrade", text, is_warning=not all(reasons))

    def _near_max_backlog(self) -> Iterator[Trouble]:
        row = self._row
        limit = self._channel.max_backlog
        unfinished = row.published - row.finished if row.group else row.backlog
        count = unfinished + row.scheduled_in_redis
        if count >= NEARLY * limit:
            text = f"{count:,} messages are unfinished, "
            text += "so" if count >= limit else "and"
            text += f" publishing is refused at the MAX_BACKLOG of {limit:,}"
            if row.paused:
                text += f". The group is paused: {row.paused}"
            if row.scheduled_in_redis:
                text += f". {row.scheduled_in_redis:,} of them are scheduled"
            if row.dead:
                text += f". {row.dead:,} of them are dead letters: replay or discard those"
            yield self._trouble("backlog_full", text, is_warning=count < limit)

    def _waiting(self, minutes: Sequence[Minute]) -> Iterator[Trouble]:
        row = self._row
        pause = row.paused
        waiting = row.backlog + row.in_flight + row.retrying
        if self._channel.plain_pubsub:
            waiting += row.backup or 0
        if waiting and not row.consumers:
            yield self._trouble("no_consumer", f"no consumer is alive, with {waiting:,} waiting")
        overdue = -(row.next_due_in or 0)
        if overdue > 1 and not waiting and not row.consumers:
            text = "no consumer is alive, and a scheduled message is due"
            yield self._trouble("no_consumer", text)
        if pause and pause.ends_in is None and pause.age > self._max_age:
            yield self._trouble("paused", str(pause))
        if self._waited > self._max_age:
            text = f"the oldest message of the backlog has waited {age(self._waited)}"
            yield self._trouble("backlog_old", text + self._why_it_waits())
        # Dead letters count as unfinished too, so something must really be waiting.
        if self._waited > 1 and _is_growing(minutes):
            text = f"the backlog has grown in each of the last {GROWING_MINUTES} minutes"
            yield self._trouble("backlog_growing", text + self._why_it_waits(), is_warning=True)

    def _why_it_waits(self) -> str:
        if self._row.paused:
            return f", because of the pause: {self._row.paused}"
        return f", under the RATE_LIMIT of {self._limit}" if self._limit else ""

    def _latest_error(self, oldest: list[Oldest]) -> Iterator[Trouble]:
        """Warn of failures that are no trouble yet, for as long as their messages are there."""
        row, failures = self._row, self._failures
        # Only a message whose receiver was called has an error of its own.
        errors: list[tuple[int, Report | Failures]] = [
            (message.record.failed_at, message.report)
            for message, _, _ in oldest
            if message.attempts and message.record.error
        ]
        run = sum(not each.successes for each in failures.latest) if failures else 0
        if errors:
            count = counted(row.retrying, "message")
            what = f"{count} to retry" if row.retrying else "a message that failed is running again"
        elif run > 1 and row.dead:
            what = f"the last {run} messages have all failed"
        else:
            return
        if failures and self._state.since(failures.latest[0].at) < troubles.LATELY:
            errors.append((failures.latest[0].at, failures))
        if errors:
            at, latest = max(errors, key=lambda each: each[0])
            text = f"{what}. The latest error came {age(self._state.since(at))} ago"
            yield self._trouble("failing", text + _reason(latest), is_warning=True)

    def _failing(self) -> Iterator[Trouble]:
        for down in self._row.down:
            text = f"{down.receiver} fails for every message, with {down.waiting:,} put aside"
            yield self._trouble("failing", f"{text}: {brief(down.error, 300)}")
        failures = self._failures
        if self._row.down or not failures:
            return
        latest = failures.latest
        ages = [self._state.since(each.at) for each in latest]
        if min(ages) > troubles.LATELY:
            return
        reason = _reason(failures)
        # The newest failure is first, and each counts the successes that have come since.
        run = sum(not each.successes for each in latest)
        if run >= IN_A_ROW or (run >= LASTING and ages[run - 1] - ages[0] > self._max_age):
            yield self._trouble("failing", f"the last {run} messages have all failed{reason}")
            return
        finished = latest[-1].successes
        has_recovered = latest[0].successes >= finished  # All the successes came after them all.
        fails_half = len(latest) == IN_A_ROW and finished <= IN_A_ROW
        if fails_half and not has_recovered and max(ages) < troubles.LATELY:
            text = f"{IN_A_ROW} of the last {IN_A_ROW + finished} messages have failed{reason}"
            yield self._trouble("failing", text, is_warning=True)

    def _stuck(self, oldest: list[Oldest]) -> Iterator[Trouble]:
        named = set()
        for message, place, since in sorted(oldest, key=lambda each: each.message.position):
            waited = self._state.since(since)
            # A message that fails slowly is running most of the time.
            kind = "retrying" if message.attempts else place.state
            if waited <= self._max_age or kind in named:
                continue
            named.add(kind)
            came = "came back" if since > message.admitted_at else "came"
            text = f"message {message.id!r} {came} {age(waited)} ago"
            if kind == "retrying":
                text += f", and is still retrying{_reason(message.report)}"
                if pause := self._row.paused:
                    text = f"{text.rstrip('.')}. The group is paused: {pause}"
                yield self._trouble(kind, text)
            elif self._row.consumers:
                will_end = self._channel.handler_timeout is not None
                yield self._trouble(kind, f"{text}, and {place.consumer} still has it", will_end)

    def _blocked(self, oldest: list[Oldest], is_warning: bool) -> Iterator[Trouble]:
        if count := self._row.blocked_keys:
            places = [each.place for each in oldest if each.message.record.report]
            keys = {place.key: place.holds_up for place in places if place.key is not None}
            keys |= {each.key: each.parked for each in self._row.blocked}
            text = blocked_keys(count, list(keys.items())[:KEYS_NAMED])
            yield self._trouble("blocked_key", text, is_warning)


def _is_growing(minutes: Sequence[Minute]) -> bool:
    counts = [each.unfinished for each in minutes[-GROWING_MINUTES - 2 : -1]]  # Whole minutes only.
    return bool(counts) and all(earlier < later for earlier, later in pairwise(counts))


def _reason(report: Report | Failures) -> str:
    where = f" in {report.receiver}" if report.receiver else ""
    return f"{where}: {brief(report.error, 300)}"
