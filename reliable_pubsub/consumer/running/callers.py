"""The two ways of calling a receiver: on this thread, or on the event loop."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar
from inspect import isawaitable
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.cache import caches

from ...db import health
from ...db.boundary import Boundary
from ...db.health import Health
from ...message import Message
from ...signals import Receiver, batch_received, message_received
from ...telemetry import sentry
from ..failures.attempt_context import AttemptContext
from . import sync_calls

Steps = Coroutine[Any, Any, None]
Wait = Callable[[Awaitable[Any]], Any]

_wait: ContextVar[Wait] = ContextVar("wait")


def result_of(awaitable: Awaitable[Any]) -> Any:
    """Run it on the consumer's event loop, for a receiver that a ThreadCaller has called."""
    return _wait.get()(awaitable)


def finish(steps: Steps) -> None:
    """Run a coroutine to its end. With a ThreadCaller, ours never suspend."""
    next(steps.__await__(), None)


def _invoke(function: Callable[..., Any], receiver: Receiver, messages: Sequence[Message]) -> Any:
    if receiver.batching:
        return function(signal=batch_received, sender=receiver.sender, messages=list(messages))
    return function(signal=message_received, sender=receiver.sender, message=messages[0])


def _prepared(origin: Context) -> Context:
    """Caches and Sentry's scopes live in the context, so each attempt would make them anew."""
    context = origin.copy()
    if sentry.sdk():
        context.run(sentry.fork_scopes)
    for alias in settings.CACHES:
        with suppress(Exception):  # A receiver that needs this cache meets the error itself.
            context.run(caches.__getitem__, alias)
    return context


class ThreadCaller:
    """Belongs to the thread that makes it. Its methods return None: there is nothing to await."""

    def __init__(self, origin: Context, wait: Wait) -> None:
        self._context = self._current = _prepared(origin)
        self._context.run(_wait.set, wait)
        self._boundary = self._own_boundary = Boundary()
        self._refresh_at = 0.0
        self._has_sentry = bool(sentry.sdk())

    def in_clean_context(self, steps: Steps, now: float) -> None:
        if now > self._refresh_at:
            self._refresh_at = now + health.REFRESH_INTERVAL
            health.refresh()
        self._current = context = self._context.copy()
        if self._has_sentry:
            context.run(sentry.begin_attempt)
        context.run(next, steps.__await__(), None)  # As finish() does, with one call fewer.
        if self._boundary.needs_restoring:
            self._boundary.restore()

    def context(self) -> AttemptContext:
        """Copy the running attempt's. Any thread may ask."""
        return AttemptContext(self._current, self._own_boundary.present_tenants())

    def call(self, receiver: Receiver, messages: Sequence[Message], log_alias: str | None) -> None:
        try:
            result = _invoke(receiver.function, receiver, messages)
            # Look at the result, since a decorator can hide that a function is async.
            if result is not None and isawaitable(result):
                result_of(result)
        finally:
            self._boundary.refuse_leftovers(log_alias)

    def database_health(self) -> Health:
        return health.heal()

    def enter_middleware(self) -> bool:
        """Let receivers find what middleware has opened. Return whether that is a transaction."""
        if not self._own_boundary.is_untouched():
            self._boundary = Boundary()
        return self._boundary.depth > self._own_boundary.depth

    def leave_middleware(self) -> None:
        self._boundary = self._own_boundary
        self._boundary.refuse_leftovers()


class LoopCaller:
    """Belongs to the event loop, and serves one coroutine at a time."""

    def __init__(self, origin: Context) -> None:
        self._context = self._current = _prepared(origin)
        self._owner = sync_calls.CallOwner()
        self._has_sentry = bool(sentry.sdk())

    @types.coroutine
    def in_clean_context(self, steps: Steps, now: float) -> Generator[Any, Any, None]:
        """
        Drive the coroutine, with all its steps in one fresh copy of the context.

        A task would do the same, but costs several times as much as a fast message.
        """
        self._current = context = self._context.copy()
        self._owner = sync_calls.CallOwner()
        context.run(sync_calls.current_owner.set, self._owner)
        if self._has_sentry:
            context.run(sentry.begin_attempt)
        step: Callable[[Any], Any] = steps.send
        value = None
        with suppress(StopIteration):
            while True:
                awaited = context.run(step, value)
                try:
                    value = yield awaited
                    step = steps.send
                except BaseException as error:  # Such as a cancellation.
                    value = error
                    step = steps.throw
        self._owner.end()

    def context(self) -> AttemptContext:
        """Copy the running attempt's. Any thread may ask."""
        thread = self._owner.thread  # Without one, no call has set a tenant.
        return AttemptContext(self._current, thread.boundary.present_tenants() if thread else ())

    async def call(
        self, receiver: Receiver, messages: Sequence[Message], log_alias: str | None
    ) -> None:
        function = receiver.function
        if not receiver.is_async:
            function = sync_to_async(function, thread_sensitive=False)
        try:
            result = await _invoke(function, receiver, messages)
            if not receiver.is_async and isawaitable(result):
                await result
        finally:
            if thread := self._owner.thread:
                await sync_to_async(thread.boundary.refuse_leftovers)()

    def database_health(self) -> Health:
        found = self._owner.health
        self._owner.health = Health.FINE
        return found


Caller = ThreadCaller | LoopCaller
