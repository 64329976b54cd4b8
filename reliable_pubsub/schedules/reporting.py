"""Tells `pubsub status`, the admin and `pubsub health` how far the schedules have got."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from django.db import Error as DatabaseError
from django.db import connections

from ..conf import Channel, SettingsError, get_config
from ..content.records import moment
from ..db.tables import outbox_table
from ..exceptions import OperationError
from ..operations.summaries import Summary
from ..operations.troubles import Trouble
from ..operations.wording import age, counted, when
from . import listed, states
from .listed import Schedule
from .states import State

HEADER = ("Schedule", "When", "Sends", "Last tick", "Next tick")
MOST_NAMED = 5  # When no consumer runs, all schedules are overdue, and they may be many.


class Ticks(msgspec.Struct):
    name: str
    when: str
    sends: str
    last_tick: datetime | None
    next_tick: datetime | None  # None until a consumer has put the schedule in force.
    error: str | None  # Why the next tick could not be sent.

    @property
    def overdue_by(self) -> float:
        return time.time() - self.next_tick.timestamp() if self.next_tick else 0


def read(channels: Sequence[Channel]) -> list[Ticks]:
    """Schedules of tasks are included if no channel is left out."""
    config = get_config()
    is_all = len(channels) == len(config.channels)
    chosen = [each for each in listed.read().values() if is_all or each.target.channel in channels]
    if not chosen:
        return []
    alias = outbox_table.alias
    if not states.table.exists(alias):
        raise OperationError(f"database {alias!r} lacks their table. Run `manage.py migrate`")
    stored = states.of_service(connections[alias], config.group or "")
    return [_ticks(each, stored.get(each.name)) for each in chosen]


def _ticks(schedule: Schedule, state: State | None) -> Ticks:
    ticks = Ticks(schedule.name, str(schedule.timing), str(schedule.target), None, None, None)
    if state and state.last_tick:
        ticks.last_tick = moment(state.last_tick)
    if state and state.timing == ticks.when:
        ticks.next_tick, ticks.error = moment(state.next_tick), state.error or None
    return ticks


def cells(ticks: Ticks) -> tuple[str, ...]:
    next_tick = when(ticks.next_tick) if ticks.next_tick else "not started"
    if ticks.overdue_by > 1:
        next_tick += f", overdue by {age(ticks.overdue_by)}"
    return ticks.name, ticks.when, ticks.sends, when(ticks.last_tick), next_tick


def summarise(channels: Sequence[Channel]) -> Summary:
    try:
        return Summary(HEADER, [cells(each) for each in read(channels)])
    except (DatabaseError, OperationError, SettingsError):
        return Summary(HEADER, [])  # judge() gives the reason, beside this.


def judge(channels: Sequence[Channel], max_age: float) -> Iterator[Trouble]:
    try:
        found = read(channels)
    except (DatabaseError, OperationError, SettingsError) as error:
        cause = str(error).partition("\n")[0]
        yield _trouble(f"The schedules can't be read: {cause}")
        return
    advice = "Ticks are sent by `run_consumer`, or by `pubsub relay`"
    failing = [each for each in found if each.error]
    if failing:
        yield _trouble(f"{_named(failing)} can't send a tick: {failing[0].error}")
    overdue = [each for each in found if each.overdue_by > max(max_age, 1) and not each.error]
    if overdue:
        longest = age(max(each.overdue_by for each in overdue))
        verb = "is overdue by" if len(overdue) == 1 else "are overdue by up to"
        yield _trouble(f"{_named(overdue)} {verb} {longest}. {advice}")
    if waiting := [each for each in found if not each.next_tick]:
        text = f"{_named(waiting)} won't tick until a consumer starts with these settings"
        yield _trouble(text, is_warning=True)


def _named(some: Sequence[Ticks]) -> str:
    names = ", ".join(repr(each.name) for each in some[:MOST_NAMED])
    if len(some) > MOST_NAMED:
        return f"{counted(len(some), 'schedule')}, such as {names},"
    return f"Schedule {names}" if len(some) == 1 else f"Schedules {names}"


def _trouble(text: str, *, is_warning: bool = False) -> Trouble:
    return Trouble(None, None, "schedules", text, is_warning)
