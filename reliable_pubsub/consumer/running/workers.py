"""Finds each of State's jobs a worker: the main thread, one of a pool, or the event loop."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from time import monotonic

from ...conf import environment
from ...db import health
from ...telemetry.meter import Meter
from ..fetching.jobs import Announcement, Job, Run
from ..fetching.lane import Lane
from ..fetching.phase import Phase
from ..fetching.state import State
from ..threads import crash
from . import middleware
from .callers import LoopCaller, ThreadCaller, finish
from .dispatch import Dispatcher
from .event_loop import EventLoop
from .runner import Runner


class Workers:
    """`on_start` is called before each job, and `on_news` when there may be news for Redis."""

    def __init__(
        self,
        state: State,
        concurrency: int,
        meter: Meter | None,
        *,
        on_start: Callable[[], None],
        on_news: Callable[[], None],
    ) -> None:
        self.event_loop = EventLoop(concurrency)
        dispatcher_of = cache(
            lambda lane: Dispatcher(lane.route, lane.breaker, lane.planner, lane.unlisted.note)
        )
        self.runner = Runner(state, meter, dispatcher_of=dispatcher_of, on_news=on_news)
        self._state = state
        self._on_start = on_start
        self._on_news = on_news
        # Queue takes several times as long to hand a job over. SimpleQueue.get(), before Python
        # 3.13, can wait for ever if it wakes late to no job.
        self._main_jobs: deque[Job] = deque()
        self._bell = threading.Lock()  # Releasing it wakes serve().
        self._pool = ThreadPoolExecutor(concurrency, "pubsub-worker")
        self._is_pooled = concurrency > 1
        self._has_middleware = bool(middleware.configured())
        self._origin = copy_context()  # Every job starts with these context variables.
        self._thread = threading.local()
        self._spare_callers: list[LoopCaller] = []

    def start(self, jobs: Sequence[Job]) -> None:
        coroutines = []
        for job in jobs:
            self._on_start()
            if isinstance(job, Run) and self._suits_the_loop(job.lane):
                coroutines.append(self._run_on_loop(job))
            # By the time we leave, every thread of the pool may be stuck in a receiver.
            elif self._is_pooled and self._state.phase < Phase.LEAVING:
                self._pool.submit(self._run_on_thread, job)
            else:
                self._main_jobs.append(job)
                self.interrupt()
        if coroutines:
            self.event_loop.start(coroutines)

    def serve(self, until: Callable[[], object], interval: float = 0.005) -> None:
        """Lend this thread: with a concurrency of one, receivers run on the main thread."""
        while not until():
            try:
                job = self._main_jobs.popleft()
            except IndexError:
                self._bell.acquire(timeout=interval)
            else:
                self._run_on_thread(job)

    def interrupt(self) -> None:
        """Make serve() look at its condition and its jobs."""
        with suppress(RuntimeError):  # It is ringing already.
            self._bell.release()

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
        try:
            if isinstance(job, Announcement):
                self._announce(job)
            else:
                finish(self.runner.run(job, self._thread_caller()))
            self._fill_free_place()
        except BaseException:  # Only our own errors get here.
            crash()

    async def _run_on_loop(self, run: Run) -> None:
        try:
            caller = self._spare_callers.pop() if self._spare_callers else LoopCaller(self._origin)
            await self.runner.run(run, caller)
            self._spare_callers.append(caller)
            self._fill_free_place()
        except BaseException:
            crash()

    def _thread_caller(self) -> ThreadCaller:
        if not hasattr(self._thread, "caller"):
            self._thread.caller = ThreadCaller(self._origin, self.event_loop.wait)
        caller: ThreadCaller = self._thread.caller
        return caller

    def _announce(self, announcement: Announcement) -> None:
        started_at = monotonic()
        health.refresh()  # Observers may use the ORM.
        self._origin.copy().run(announcement.tell, announcement.recorded)
        health.return_pooled()
        announcement.took = monotonic() - started_at
        self._state.ended(announcement)

    def _fill_free_place(self) -> None:
        self.start(self._state.next_jobs(monotonic()))
        self._on_news()
