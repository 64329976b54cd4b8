"""Exits while threads are still running, after the reports that os._exit() would drop."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from logging.handlers import QueueHandler
from time import monotonic
from typing import Any, NoReturn

from ..runtime import private
from . import sentry

FLUSH_PATIENCE = 2.0
BRIEF_PATIENCE = 0.5  # For an exit that should come at once.
LAST_RECORD_TIME = 0.2
OPENTELEMETRY_PROVIDERS = {
    "opentelemetry.trace": "get_tracer_provider",
    "opentelemetry.metrics": "get_meter_provider",
    "opentelemetry.logs": "get_logger_provider",
    private.OLD_OPENTELEMETRY_LOGS: "get_logger_provider",
}

Step = Callable[[], object]


def flush_and_exit(code: int, patience: float = FLUSH_PATIENCE) -> NoReturn:
    """Not for a forked child, whose queues are copies of its parent's."""
    started = monotonic()
    try:
        # The log's queues come first, since their handlers may feed all the others.
        waits: list[Step] = [partial(_wait_until_handled, queue) for queue in _log_queues()]
        _run_in_threads(waits, started + patience / 2)
        _run_in_threads(list(_flushes(patience)), started + patience)
    finally:
        os._exit(code)


def _run_in_threads(steps: list[Step], deadline: float) -> None:
    """Each gets a thread, since any may wait for a server, or for a lock that stuck code holds."""
    threads = [
        threading.Thread(target=_run_quietly, args=[each], name="pubsub-flush") for each in steps
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - monotonic(), 0))


def _run_quietly(step: Step) -> None:
    with suppress(Exception):  # There is nowhere left to report it.
        step()


def _log_queues() -> list[Any]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    handlers = {handler for each in loggers for handler in getattr(each, "handlers", ())}
    return [each.queue for each in handlers if isinstance(each, QueueHandler)]


def _wait_until_handled(queue: Any) -> None:
    if hasattr(queue, "join"):
        queue.join()
        return
    while not queue.empty():
        time.sleep(0.01)
    time.sleep(LAST_RECORD_TIME)  # This kind of queue can't tell when a record has been handled.


def _flushes(patience: float) -> Iterator[Step]:
    yield lambda: sys.stdout.flush()
    yield lambda: sys.stderr.flush()
    yield logging.shutdown
    if sdk := sentry.sdk():
        yield partial(sdk.flush, patience)
    for name, getter in OPENTELEMETRY_PROVIDERS.items():
        if module := sys.modules.get(name):
            yield partial(_flush_provider, module, getter)


def _flush_provider(module: Any, getter: str) -> None:
    provider = getattr(module, getter)()
    if hasattr(provider, "force_flush"):  # The API's placeholders lack it.
        provider.force_flush()
