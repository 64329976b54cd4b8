"""Gives each process its own state, and keeps a receiver's child from becoming a consumer."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

pid = os.getpid()  # Compare it before and after calling the project's code.


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """
    Return a function that gives this process's own object, such as one with threads or locks.

    It asks for the process's id each time, since uWSGI forks in C, where no hook of Python's runs.
    """
    by_pid: dict[int, T] = {}

    def get() -> T:
        try:
            return by_pid[os.getpid()]
        except KeyError:
            return by_pid.setdefault(os.getpid(), make())  # Threads that race get the same one.

    return get


def _note_fork() -> None:
    global pid
    pid = os.getpid()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_note_fork)


def attempt(function: Callable[..., object], **kwargs: Any) -> BaseException | None:
    """Call the project's code, and return what it raised: SystemExit and CancelledError too."""
    before = pid
    error = None
    try:
        function(**kwargs)
    except BaseException as raised:
        error = raised
    if pid != before:
        end_child(error)
    return error


def end_child(error: BaseException | None) -> NoReturn:
    """Exit as a program would, but unwind nothing: the parent's connections are ours too."""
    reason = error.code if isinstance(error, SystemExit) else error
    if reason is None:
        exit_now(0)
    if isinstance(reason, int):
        exit_now(reason)
    if isinstance(reason, BaseException):
        traceback.print_exception(reason)
    else:
        print(reason, file=sys.stderr)
    exit_now(1)


def exit_now(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
