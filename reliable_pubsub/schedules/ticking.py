"""The work of the seat's holder: it puts its own schedules in force, and sends their ticks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from django.db import transaction

from ..conf import get_config
from ..content.records import moment
from ..db.transactions import after_commit
from ..operations.wording import counted, when
from ..runtime.clock import now_in_ms
from ..telemetry.log import describe, logger, printable
from . import states, targets
from .listed import Schedule, Schedules
from .states import State
from .timings import Missed

RETRY_AFTER = 5000  # In ms, for a tick that could not be sent.
LONGEST_TRANSACTION = 0.1  # In seconds. A batch ends then, so that its ticks aren't kept waiting.


class _Tick(NamedTuple):
    schedule: Schedule
    state: State
    time: int
    missed: Missed | None = None


class Ticker:
    """Its methods run in the seat's transactions. Times are in ms."""

    def __init__(self, service: str, schedules: Schedules) -> None:
        self._service, self._schedules = service, schedules
        self._started_at = now_in_ms()
        self._longest_takeover = round(2 * get_config().lease * 1000)

    def put_in_force(self, connection: Any, *, is_copy: bool) -> None:
        """Leave a row for each of our schedules and for no other. A copy's all start afresh."""
        stored, time = states.of_service(connection, self._service), now_in_ms()
        inherited = {} if is_copy else stored
        kept = {
            name
            for name, state in inherited.items()
            if name in self._schedules and state.timing == str(self._schedules[name].timing)
        }
        states.delete(connection, [each for name, each in stored.items() if name not in kept])
        fresh = [each for name, each in self._schedules.items() if name not in kept]
        first_states = [_first_state(each, inherited.get(each.name), time) for each in fresh]
        states.add(connection, self._service, first_states)
        if is_copy and stored:
            logger.warning("The database is a copy, so each schedule waits for its next tick.")

    def send_due(self, connection: Any) -> int | None:
        """Send a batch of ticks. Return when the next is due."""
        time, ends_at = now_in_ms(), monotonic() + LONGEST_TRANSACTION
        moved_on, by_channel = list[State](), defaultdict(list)
        for state in states.due(connection, self._service, time):
            tick = self._choose_tick(state, time)
            if channel := tick.schedule.target.channel:
                by_channel[channel].append(tick)
            else:  # Alone, since a task's back end may not take back what is rolled back.
                moved_on += _try(connection, [tick])
            if monotonic() > ends_at:
                break
        for ticks in by_channel.values():
            moved_on += _try(connection, ticks)
        states.save_ticks(connection, moved_on)
        return states.next_due(connection, self._service)

    def _choose_tick(self, state: State, time: int) -> _Tick:
        """Ticks that a takeover has made late are all sent. After downtime, the latest is."""
        schedule, first = self._schedules[state.name], state.next_tick
        is_recent = first >= time - self._longest_takeover
        if is_recent and first >= self._started_at:
            return _Tick(schedule, state, first)
        missed = schedule.timing.missed(first, time)
        is_notable = missed.ticks > 1 or not is_recent
        return _Tick(schedule, state, missed.latest, missed if is_notable else None)


def _first_state(schedule: Schedule, former: State | None, time: int) -> State:
    timing, last_tick = schedule.timing, former.last_tick if former else None
    tick = timing.after(max(time, last_tick or 0))
    # A tick that the old timing and the new one share must not be lost in the deploy.
    if former and former.next_tick == timing.after(former.next_tick - 1):
        tick = min(tick, former.next_tick)
    return State(0, schedule.name, str(timing), last_tick, tick, tick, "")


def _try(connection: Any, ticks: Sequence[_Tick]) -> list[State]:
    """Send a task's tick, or one channel's. One schedule's failure holds up no other."""
    try:
        with transaction.atomic(connection.alias):
            _send(connection, ticks)
            return [_sent(connection, each) for each in ticks]
    except Exception as error:
        if connection.needs_rollback:  # The connection is gone, and the whole batch with it.
            raise
        if len(ticks) == 1:
            return [_failed(ticks[0].state, error)]
    return [state for each in ticks for state in _try(connection, [each])]


def _send(connection: Any, ticks: Sequence[_Tick]) -> None:
    send = partial(targets.send, [(t.schedule.target, t.schedule.name, t.time) for t in ticks])
    if ticks[0].schedule.target.runs_at_once:
        after_commit(connection, send)  # A long task would time the transaction out, every time.
    else:
        send()


def _sent(connection: Any, tick: _Tick) -> State:
    state, following = tick.state, tick.schedule.timing.after(tick.time)
    if tick.missed:
        after_commit(connection, partial(_log_missed, state.name, state.next_tick, tick.missed))
    return state._replace(last_tick=tick.time, next_tick=following, due=following, error="")


def _failed(state: State, error: Exception) -> State:
    if not state.error:
        text = "Schedule %r can't send its tick, and will keep trying."
        logger.error(text, state.name, exc_info=error)
    return state._replace(due=now_in_ms() + RETRY_AFTER, error=printable(describe(error)))


def _log_missed(name: str, first: int, missed: Missed) -> None:
    how_many = f"{'' if missed.is_exact else 'over '}{counted(missed.ticks, 'tick')}"
    times = when(moment(first)), when(moment(missed.latest))
    logger.warning("Schedule %r missed %s since %s. Only that of %s runs.", name, how_many, *times)
