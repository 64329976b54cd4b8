"""Starts the consumer's threads, and ends the process if one of them fails."""

import threading
from collections.abc import Callable

from ..telemetry.flushing import flush_and_exit
from ..telemetry.log import logger
from ..telemetry.tracing import untraced

EXIT_CRASHED = 70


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
