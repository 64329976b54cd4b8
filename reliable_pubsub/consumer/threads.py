"""Starts the consumer's threads, and ends the process if one of them fails."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..telemetry.flushing import flush_and_exit
from ..telemetry.log import logger
from ..telemetry.tracing import untraced

QUICK_SWITCH = 0.0002
EXIT_CRASHED = 70


@contextmanager
def switching_quickly() -> Iterator[None]:
    """
    Let the exchanger talk to Redis while a lone worker computes.

    By default a thread keeps the GIL for 5 ms, which is longer than a run lasts, so the worker
    would then wait for the whole of each call. Among several workers, this would cost switches.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, QUICK_SWITCH))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def spawn(name: str, target: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            with untraced():
                target()
        except BaseException:
            crash()

    thread = threading.Thread(target=run, name=f"pubsub-{name}", daemon=True)
    thread.start()
    return thread


def crash() -> None:
    """A consumer that has lost a thread would look alive and do nothing, so it exits."""
    logger.critical("The consumer has failed.", exc_info=True)
    flush_and_exit(EXIT_CRASHED)
