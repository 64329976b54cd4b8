"""What a worker does with a run: it takes message after message, and tells State of each end."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from ...content.records import Delivery, Failure
from ...telemetry.meter import Meter
from ..failures import waits
from ..failures.attempt import Attempt
from ..fetching.jobs import Run
from ..fetching.lane import Lane
from ..fetching.state import State
from .batches import BatchParts
from .callers import Caller
from .dispatch import Dispatcher


class RunningAttempt(NamedTuple):
    lane: Lane
    attempt: Attempt
    caller: Caller


class Runner:
    """Serves all workers at once, on threads and on the event loop alike."""

    def __init__(
        self,
        state: State,
        meter: Meter | None,
        *,
        dispatcher_of: Callable[[Lane], Dispatcher],
        on_news: Callable[[], None],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._state = state
        self._meter = meter
        self._dispatcher_of = dispatcher_of
        self._on_news = on_news
        self._clock = clock
        # For the watchdog. Each run writes only its own entries, so they need no lock.
        self._attempts: dict[Run, Attempt | None] = {}  # None between two attempts.
        self._callers: dict[Run, Caller] = {}

    async def run(self, run: Run, caller: Caller) -> None:
        now = self._clock()
        if now > run.start_by:
            self._state.came_too_late(run)
            return
        self._callers[run] = caller
        if run.lane.batching:
            await self._run_batch(run, caller)
        else:
            await self._run_one_by_one(run, caller, now)
        del self._attempts[run], self._callers[run]
        self._state.ended(run)

    def running(self) -> list[RunningAttempt]:
        """Any thread may ask."""
        attempts, callers = self._attempts.copy(), self._callers.copy()
        return [
            RunningAttempt(run.lane, attempt, callers[run])
            for run, attempt in attempts.items()
            if attempt and run in callers
        ]

    def fail(
        self, lane: Lane, delivery: Delivery, failure: Failure, unrun: Sequence[Delivery] = ()
    ) -> None:
        now = self._clock()
        delivery.took = now - delivery.started_at
        if self._meter:
            self._meter.failed(lane.channel.name, lane.group, delivery, failure)
        self._state.failed(lane, delivery, failure, now, unrun)

    async def _run_one_by_one(self, run: Run, caller: Caller, now: float) -> None:
        """The hot path. For a message that succeeds it reads the clock once, and takes no lock."""
        lane, delivery = run.lane, run.first
        work, dispatcher = lane.work, self._dispatcher_of(lane)
        attempts, clock = self._attempts, self._clock
        while True:
            delivery.started_at = now
            attempts[run] = attempt = Attempt([delivery], run.dedup_ttl)
            if pending := caller.in_clean_context(dispatcher.run(attempt, caller), now):
                await pending
            attempts[run] = None
            now = clock()
            if attempt.errors or attempt.is_partial:
                self.fail(lane, delivery, dispatcher.judge.verdict(attempt))
            else:
                delivery.took = now - delivery.started_at
                work.done.append(delivery)
            if now > work.start_by:
                return
            try:
                delivery = work.queue.popleft()
            except IndexError:
                return

    async def _run_batch(self, run: Run, caller: Caller) -> None:
        lane = run.lane
        dispatcher = self._dispatcher_of(lane)
        parts = BatchParts(dispatcher, [run.first, *run.batch])
        for number, part in enumerate(parts):
            if number > 0 and not self._state.may_go_on(lane, part[0], self._clock()):
                self._state.gave_up(lane, part + parts.abandon())
                return
            started_at = self._clock()
            for each in part:
                each.started_at = started_at
            self._attempts[run] = attempt = Attempt(part, run.dedup_ttl)
            if pending := caller.in_clean_context(dispatcher.run(attempt, caller), started_at):
                await pending
            self._attempts[run] = None
            if not (attempt.errors or attempt.is_partial):
                took_each = (self._clock() - started_at) / len(part)
                for each in part:
                    each.took = took_each
                lane.work.done.extend(part)
            elif lane.channel.rate_limit and parts.could_halve(attempt):
                self._fetch_again_in_halves(lane, attempt, unrun=parts.abandon())
            elif not parts.try_in_halves(attempt):
                unrun = parts.take_blocked_by(attempt)
                failure = dispatcher.judge.verdict(attempt)
                self.fail(lane, part[0], failure, unrun)
            self._on_news()

    def _fetch_again_in_halves(self, lane: Lane, failed: Attempt, unrun: list[Delivery]) -> None:
        self._state.gave_up(lane, unrun)
        for each in failed.deliveries:
            failure = waits.halve(each, len(failed.deliveries), failed.progress(each))
            failure.started = not each.skipped
            self.fail(lane, each, failure)
