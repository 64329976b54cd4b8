"""The threads on which coroutines' synchronous calls, such as the ORM's, run."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from ...db import health
from ...db.boundary import Boundary
from ...db.health import Health
from ...runtime import forks

_Job = tuple["Guest", Future[Any], Callable[[], Any]]


class OwnThread(NamedTuple):
    jobs: SimpleQueue[_Job | None]
    boundary: Boundary


class Guest:
    """One attempt at a message, on whose behalf these threads make calls."""

    def __init__(self, gone: bool = False) -> None:
        self.health = Health.FINE  # The worst that its calls have met.
        self.own: OwnThread | None = None  # Set while it has a thread to itself.
        self.gone = gone  # The attempt has ended, though a task of its may still make calls.

    def leave(self) -> None:
        self.gone = True
        if self.own:
            self.own.jobs.put(None)


guest: ContextVar[Guest | None] = ContextVar("guest", default=None)


class OrmThreads(Executor):
    """
    Coroutines share one thread, so that hundreds of them need one database connection.

    A call that leaves a transaction open, or a tenant set, keeps that thread for its own message,
    and another thread serves the rest.
    """

    def __init__(self) -> None:
        self._shared: SimpleQueue[_Job] = SimpleQueue()
        self._serving = threading.Lock()
        self._idle_threads = threading.Semaphore(0)
        self._start = cache(self._add_thread)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self._start()
        future: Future[Any] = Future()
        self._route((guest.get() or Guest(gone=True), future, partial(function, *args, **kwargs)))
        return future

    def _route(self, job: _Job) -> None:
        own = job[0].own
        (own.jobs if own and not job[0].gone else self._shared).put(job)

    def _add_thread(self) -> None:
        if not self._idle_threads.acquire(blocking=False):
            threading.Thread(target=self._run, name="pubsub-orm", daemon=True).start()

    def _run(self) -> None:
        boundary = Boundary()
        while True:
            with self._serving:
                jobs = self._serve_all(boundary)
            self._add_thread()
            for job in iter(jobs.get, None):
                _carry_out(job)()
            forks.attempt(boundary.refuse_leftovers)  # Left by a task that outlived its message.
            boundary.restore()
            self._idle_threads.release()

    def _serve_all(self, boundary: Boundary) -> SimpleQueue[_Job | None]:
        """Serve until a guest needs the thread for itself, and return the queue of its calls."""
        while True:
            owner = (job := self._shared.get())[0]
            if owner.own and not owner.gone:
                self._route(job)
                continue
            answer = _carry_out(job)
            if boundary.is_untouched():
                boundary.restore()
                answer()
                continue
            owner.own = OwnThread(jobs := SimpleQueue[_Job | None](), boundary)
            if owner.gone:
                jobs.put(None)
            answer()
            return jobs


class OtherThreads(ThreadPoolExecutor):
    """For calls that may run on any thread, and so must leave nothing on it."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        job: _Job = (guest.get() or Guest(), Future(), partial(function, *args, **kwargs))
        super().submit(self._run, job)
        return job[1]

    def _run(self, job: _Job) -> None:
        boundary = Boundary()
        answer = _carry_out(job, boundary.refuse_leftovers)
        boundary.restore()
        answer()


def _carry_out(job: _Job, check: Callable[[], None] = lambda: None) -> Callable[[], object]:
    """Make the call, and return the function that hands its outcome over."""
    owner, future, call = job
    if not future.set_running_or_notify_cancel():
        return lambda: None
    results: list[Any] = []
    health.refresh()
    error = forks.attempt(lambda: results.append(call()))
    if (leftover := forks.attempt(check)) is not None:
        leftover.__cause__, error = error, leftover
    owner.health = max(owner.health, health.heal())
    return lambda: future.set_result(*results) if error is None else future.set_exception(error)
