"""
Every private or undocumented name of another library that the app needs, with the reason.

tests/runtime/test_private.py fails when one of them changes.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync
from django.db import connections
from django.dispatch import Signal
from django.utils.functional import empty

Function = Callable[..., Any]


class ListedSignal(Signal):
    """Django has no public way to call a signal's receivers one by one."""

    def same_sender(self, sender: Any) -> Any:
        return sender

    def _live_receivers(self, sender: Any) -> Any:
        return super()._live_receivers(self.same_sender(sender))

    def sync_and_async(self, sender: Any) -> Any:
        return self._live_receivers(sender)


def receivers_of(signal: Any, sender: Any) -> list[Function]:
    """has_listeners() doesn't tell who they are."""
    synchronous, asynchronous = signal._live_receivers(sender)
    return [*synchronous, *asynchronous]


def made_connection(alias: str) -> Any:
    """
    Return this thread's connection, or None if it has made none.

    The public connections.all() would take a tenth of a publish()'s time.
    """
    try:
        # getattr() would first raise an error of its own, and swallow it.
        return connections._connections.__getattr__(alias)  # type: ignore[attr-defined]
    except AttributeError:
        return None


def open_blocks(connection: Any, *, of_tests: bool = True) -> list[Any]:
    """Return the atomic() blocks, outermost first; a TestCase's own only with `of_tests`."""
    return [each for each in connection.atomic_blocks if of_tests or not each._from_testcase]


def commit_callbacks(connection: Any) -> list[Function]:
    """Return the on_commit() callbacks. A rollback drops its own, which is the only sign of it."""
    return [function for _, function, _ in connection.run_on_commit]


def count_commit_callbacks(connection: Any) -> int:
    return len(connection.run_on_commit)


def has_commit_callback(connection: Any, function: Function, index: int) -> bool:
    """A rollback drops only the latest callbacks, so one that is left keeps its index."""
    return any(each == function for _, each, _ in connection.run_on_commit[index : index + 1])


def commit_epoch(connection: Any) -> object:
    """
    Return an object that stays the same until the next commit or rollback, of a savepoint too.

    In a TestCase's own transaction it never does, since a test chooses which callbacks to run.
    """
    return connection.run_on_commit if open_blocks(connection, of_tests=False) else object()


def wrap_commit_callbacks(connection: Any, wrap: Callable[[Function], Function]) -> None:
    robust = False
    connection.run_on_commit = [
        (savepoints, wrap(function), robust) for savepoints, function, _ in connection.run_on_commit
    ]


def around_commit(connection: Any, wrap: Callable[[Function], None]) -> None:
    """on_commit() is too late to see a failed transaction, and an earlier callback can drop it."""
    connection.commit = partial(wrap, connection.commit)


def run_callbacks_last(connection: Any, kind: type) -> None:
    """Django runs on_commit() callbacks in the order of their coming, and stops at an error."""
    if "run_and_clear_commit_hooks" in vars(connection):
        return
    run_others = connection.run_and_clear_commit_hooks

    def run() -> None:
        last = [each for each in commit_callbacks(connection) if isinstance(each, kind)]
        if last:
            hooks = connection.run_on_commit
            connection.run_on_commit = [each for each in hooks if not isinstance(each[1], kind)]
        try:
            run_others()
        finally:
            for function in last:
                function()

    connection.run_and_clear_commit_hooks = run


def default_to_immediate(sqlite_connection: Any) -> None:
    """Django takes the mode only from the settings, which it has read by now."""
    sqlite_connection.transaction_mode = sqlite_connection.transaction_mode or "IMMEDIATE"


def check_at_next_use(connection: Any) -> None:
    """Do what CONN_HEALTH_CHECKS does at the start of a request."""
    connection.health_check_enabled = True
    connection.health_check_done = False


def saved_by_test_setup(test_utils: Any) -> Any:
    """Return an object that lasts from setup_test_environment() to its teardown, or else None."""
    return getattr(getattr(test_utils, "_TestState", None), "saved_data", None)


def wrapped(lazy_object: Any) -> Any:
    if lazy_object._wrapped is empty:
        lazy_object._setup()
    return lazy_object._wrapped


def evaluated(promise: Any) -> Any:
    """lazy() gives its proxy the methods of the declared class, and no public way to evaluate."""
    kind = type(promise)
    if hasattr(kind, "casefold") or not hasattr(kind, "_proxy____cast"):
        return str(promise)
    return promise._proxy____cast()


@contextmanager
def async_to_sync_on(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """asgiref takes no loop as an argument. It looks here, and otherwise makes a new one."""
    local = vars(SyncToAsync.threadlocal)
    before = local.copy()
    local.update(main_event_loop=loop, main_event_loop_pid=os.getpid())
    try:
        yield
    finally:
        local.clear()
        local.update(before)


def send_orm_calls_to(executor: Executor, loop: asyncio.AbstractEventLoop) -> None:
    """Replace the one thread that sync_to_async() would otherwise use for this loop."""
    AsyncToSync.loop_thread_executors[loop] = executor  # type: ignore[assignment]


OLD_OPENTELEMETRY_LOGS = "opentelemetry._logs"  # Its name until it became stable.


def lacks_tracer_provider(trace: Any) -> bool:
    """OpenTelemetry's own look-up reads the environment each time: a twentieth of a publish()."""
    return trace._TRACER_PROVIDER is None and not _names_tracer_provider()


@cache
def _names_tracer_provider() -> bool:
    return "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def socket_of(redis_connection: Any) -> socket.socket:
    return redis_connection._sock  # type: ignore[no-any-return]


@cache
def verifying(name: str, connection_class: Any) -> Any:
    """Return a redis-py class that wants this name in the certificate, whatever its host."""

    def wrap(self: Any, sock: Any) -> Any:
        # redis-py has one attribute for both the address and the name.
        address, self.host = self.host, name
        try:
            return connection_class._wrap_socket_with_ssl(self, sock)
        finally:
            self.host = address

    return type(connection_class.__name__, (connection_class,), {"_wrap_socket_with_ssl": wrap})


def adopt_context(context: Any) -> None:
    """Copy its variables to this context. A plain copy would lack asgiref's Local values."""
    from asgiref.sync import _restore_context

    _restore_context(context)
