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


class SyncCall(NamedTuple):
    owner: "CallOwner"
    future: Future[Any]
    function: Callable[[], Any]


class ReservedThread(NamedTuple):
    calls: SimpleQueue[SyncCall | None]  # None ends the reservation.
    boundary: Boundary


class CallOwner:
    """The attempt on whose behalf a call is made."""

    def __init__(self, has_ended: bool = False) -> None:
        self.health = Health.FINE  # The worst that its calls have met.
        self.thread: ReservedThread | None = None  # Set once it has a thread to itself.
        self.has_ended = has_ended  # Even then, a task that it started may make calls.

    def end(self) -> None:
        self.has_ended = True
        if self.thread:
            self.thread.calls.put(None)


current_owner: ContextVar[CallOwner | None] = ContextVar("call_owner", default=None)


class OrmThreads(Executor):
    """
    Coroutines share one thread, so that hundreds of them need one database connection.

    A call that leaves a transaction open, or a tenant set, reserves that thread for its own
    attempt, and another thread serves the rest.
    """

    def __init__(self) -> None:
        self._shared: SimpleQueue[SyncCall] = SimpleQueue()
        self._serving = threading.Lock()  # Held by the one thread that serves `_shared`.
        self._idle_threads = threading.Semaphore(0)
        self._start_once = cache(self._ensure_free_thread)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self._start_once()
        owner = current_owner.get() or CallOwner(has_ended=True)
        call = SyncCall(owner, Future(), partial(function, *args, **kwargs))
        self._enqueue(call)
        return call.future

    def _enqueue(self, call: SyncCall) -> None:
        thread = call.owner.thread
        if thread and not call.owner.has_ended:
            thread.calls.put(call)
        else:
            self._shared.put(call)

    def _ensure_free_thread(self) -> None:
        if not self._idle_threads.acquire(blocking=False):
            threading.Thread(target=self._run, name="pubsub-orm", daemon=True).start()

    def _run(self) -> None:
        boundary = Boundary()
        while True:
            with self._serving:
                reserved = self._serve_all(boundary)
            self._ensure_free_thread()
            for call in iter(reserved.calls.get, None):
                hand_over = _carry_out(call)
                hand_over()
            forks.attempt(boundary.refuse_leftovers)  # Left by a task that outlived its message.
            boundary.restore()
            self._idle_threads.release()

    def _serve_all(self, boundary: Boundary) -> ReservedThread:
        """Serve everyone, until a call reserves this thread."""
        while True:
            call = self._shared.get()
            owner = call.owner
            if owner.thread and not owner.has_ended:  # It got its thread while this call waited.
                self._enqueue(call)
                continue
            hand_over = _carry_out(call)
            if boundary.is_untouched():
                boundary.restore()
                hand_over()
                continue
            owner.thread = reserved = ReservedThread(SimpleQueue(), boundary)
            if owner.has_ended:
                reserved.calls.put(None)
            hand_over()
            return reserved


class OtherThreads(ThreadPoolExecutor):
    """For calls that may run on any thread, and so must leave nothing on it."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        owner = current_owner.get() or CallOwner()
        call = SyncCall(owner, Future(), partial(function, *args, **kwargs))
        super().submit(self._run, call)
        return call.future

    def _run(self, call: SyncCall) -> None:
        boundary = Boundary()
        hand_over = _carry_out(call, boundary.refuse_leftovers)
        boundary.restore()
        hand_over()


def _carry_out(call: SyncCall, check: Callable[[], None] = lambda: None) -> Callable[[], object]:
    """
    Make the call, and return a function that hands its result to the waiting coroutine.

    That is a separate step, since the coroutine must not go on before the thread is in order.
    """
    if not call.future.set_running_or_notify_cancel():
        return lambda: None
    results: list[Any] = []
    health.refresh()
    error = forks.attempt(lambda: results.append(call.function()))
    check_error = forks.attempt(check)
    if check_error is not None:
        check_error.__cause__ = error
        error = check_error
    call.owner.health = max(call.owner.health, health.heal())
    if error is not None:
        return partial(call.future.set_exception, error)
    return partial(call.future.set_result, results[0])
