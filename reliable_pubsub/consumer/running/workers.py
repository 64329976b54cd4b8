"""Carries out the jobs that State hands out: on the main thread, on a pool, or as coroutines."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache
from queue import Empty, SimpleQueue
from time import monotonic

from ...conf import environment
from ...content.records import Delivery, Failure
from ...db import health
from ...telemetry.meter import Meter
from ..failures.attempt import Attempt
from ..fetching.lane import Lane, Run
from ..fetching.places import Job
from ..fetching.state import Phase, State
from ..supervising.hang_timer import HangTimer
from . import middleware
from .batches import Batch
from .callers import Caller, LoopCaller, ThreadCaller, finish
from .dispatch import Dispatcher
from .event_loop import EventLoop


class Workers:
    def __init__(
        self,
        state: State,
        concurrency: int,
        meter: Meter | None,
        hang_timer: HangTimer,
        on_end: Callable[[], None],
        on_crash: Callable[[], None],
    ) -> None:
        self.event_loop = EventLoop(concurrency)
        self._state, self._meter, self._hang_timer = state, meter, hang_timer
        self._on_end, self._on_crash = on_end, on_crash
        self._dispatcher = cache(lambda lane: Dispatcher(lane.route, lane.breaker))
        self._running: dict[Run, Attempt | None] = {}
        self._callers: dict[Run, Caller] = {}
        self._main_jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._pool = ThreadPoolExecutor(concurrency, "pubsub-worker")
        self._is_pooled = concurrency > 1
        self._has_middleware = bool(middleware.projects())
        self._origin = copy_context()
        self._thread = threading.local()
        self._spare_callers: list[LoopCaller] = []

    def start(self, jobs: Sequence[Job]) -> None:
        coroutines = []
        for job in jobs:
            self._hang_timer.arm()
            if isinstance(job, Run) and self._suits_the_loop(job.lane):
                coroutines.append(self._run_on_loop(job))
            elif self._is_pooled and self._state.phase < Phase.LEAVING:  # Then it may be stuck.
                self._pool.submit(self._run_on_thread, job)
            else:
                self._main_jobs.put(job)
        if coroutines:
            self.event_loop.start(coroutines)

    def serve(self, until: Callable[[], object], interval: float = 0.005) -> None:
        """Lend this thread: with a concurrency of one, receivers run on the main thread."""
        while not until():
            with suppress(Empty):
                if job := self._main_jobs.get(timeout=interval):
                    self._run_on_thread(job)

    def interrupt(self) -> None:
        """Make serve() look at its condition."""
        self._main_jobs.put(None)

    def running(self) -> list[tuple[Lane, Attempt, Caller]]:
        attempts, callers = self._running.copy(), self._callers.copy()
        return [
            (run.lane, attempt, callers[run])
            for run, attempt in attempts.items()
            if attempt and run in callers
        ]

    def fail(
        self, lane: Lane, delivery: Delivery, failure: Failure, unrun: Sequence[Delivery] = ()
    ) -> None:
        now = monotonic()
        delivery.took = now - delivery.started_at
        if self._meter:
            self._meter.failed(lane.channel.name, lane.group, delivery, failure)
        self._state.failed(lane, delivery, failure, now, unrun)

    def close(self) -> None:
        self._pool.shutdown(wait=False)
        self.event_loop.close()

    def _suits_the_loop(self, lane: Lane) -> bool:
        """A transaction belongs to a thread: DB_LOG's, a test's, and one that middleware opens."""
        receivers = lane.route.receivers()  # The async ones are last.
        if not receivers or lane.channel.db_log or self._has_middleware:
            return False
        if self._is_pooled:
            return receivers[-1].is_async
        return receivers[0].is_async and environment.current().shares_database

    def _run_on_thread(self, job: Job) -> None:
        with self._guarded():
            if isinstance(job, Run):
                if not hasattr(self._thread, "caller"):
                    self._thread.caller = ThreadCaller(self._origin, self.event_loop.wait)
                finish(self._run(job, self._thread.caller))
            else:
                started_at = monotonic()
                health.refresh()  # Observers may use the ORM.
                self._origin.copy().run(job.tell, job.recorded)
                health.return_pooled()
                job.took = monotonic() - started_at
                self._state.ended(job)

    async def _run_on_loop(self, run: Run) -> None:
        with self._guarded():
            caller = self._spare_callers.pop() if self._spare_callers else LoopCaller(self._origin)
            await self._run(run, caller)
            self._spare_callers.append(caller)

    async def _run(self, run: Run, caller: Caller) -> None:
        """The hot path. For each message it reads the clock once, and takes no lock."""
        lane, delivery, now = run.lane, run.first, monotonic()
        if now > run.start_by:
            return self._state.ended(run, too_late=True)
        self._callers[run] = caller
        if lane.batching:
            return await self._run_batch(run, caller)
        dispatcher, running = self._dispatcher(lane), self._running
        while True:
            delivery.started_at = now
            running[run] = attempt = Attempt([delivery], run.dedup_ttl)
            if pending := caller.in_clean_context(dispatcher.run(attempt, caller), now):
                await pending
            running[run], now = None, monotonic()
            if attempt.errors or attempt.left_out:
                self.fail(lane, delivery, dispatcher.judge.verdict(attempt, lane.deployed))
            else:
                delivery.took = now - delivery.started_at
                lane.done.append(delivery)
            if now > lane.start_by:
                break
            try:
                delivery = lane.queue.popleft()
            except IndexError:
                break
        del running[run], self._callers[run]
        self._state.ended(run)

    async def _run_batch(self, run: Run, caller: Caller) -> None:
        lane, dispatcher, running = run.lane, self._dispatcher(run.lane), self._running
        for part in (batch := Batch(dispatcher, [run.first, *run.batch])):
            if run in running and not self._state.may_go_on(lane, part[0], monotonic()):
                self._state.gave_up(lane, part + batch.abandon())
                break
            now = monotonic()
            for each in part:
                each.started_at = now
            running[run] = attempt = Attempt(part, run.dedup_ttl)
            if pending := caller.in_clean_context(dispatcher.run(attempt, caller), now):
                await pending
            running[run], took = None, (monotonic() - now) / len(part)
            if not (attempt.errors or attempt.left_out):
                for each in part:
                    each.took = took
                lane.done.extend(part)
            elif (unrun := batch.failed(attempt)) is not None:
                self.fail(lane, part[0], dispatcher.judge.verdict(attempt, lane.deployed), unrun)
            self._on_end()
        del running[run], self._callers[run]
        self._state.ended(run)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
            self.start(self._state.next_jobs(monotonic()))
            self._on_end()
        except BaseException:
            self._on_crash()
