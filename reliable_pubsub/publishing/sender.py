"""The threads on which coroutines' calls to Redis wait. Calls that wait together share a script."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

import msgspec

from ..broker import admission
from ..conf import Channel, environment
from ..content.records import Entry
from ..exceptions import BrokerError, Unavailable
from ..runtime import forks
from ..transport.client import PATIENCE
from . import direct
from .batch import Batch

T = TypeVar("T")

IDLE_FOR = 5.0  # Then a channel's thread ends.
JOIN_WITHIN = 0.25  # Calls that share a script get the first one's deadline.
LEAST_TIME = 0.01  # With less left, sending would only make the outcome uncertain.
MOST_OTHER_CALLS = 256


class _Call(msgspec.Struct):
    entry: Entry
    deadline: float
    future: asyncio.Future[None]


class Sender:
    """Each channel has its own thread, so that a hung shard holds up no other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[Channel, SimpleQueue[_Call]] = {}
        self._others = ThreadPoolExecutor(MOST_OTHER_CALLS, "pubsub-call")

    def send(self, batch: Batch) -> asyncio.Future[None]:
        """A lone message joins the others that wait. Several have their own scripts and errors."""
        channel, deadline = batch.channel, monotonic() + PATIENCE
        if len(batch.entries) > 1:
            return self.call(direct.send, batch, deadline)
        call = _Call(batch.entries[0], deadline, asyncio.get_running_loop().create_future())
        with self._lock:
            if (calls := self._queues.get(channel)) is None:
                serve = _pinned(self._serve, channel, calls := SimpleQueue[_Call]())
                threading.Thread(target=serve, name="pubsub-send", daemon=True).start()
                self._queues[channel] = calls
            calls.put(call)
        return call.future

    def call(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._others.submit(_pinned(function, *args)))

    def _serve(self, channel: Channel, calls: SimpleQueue[_Call]) -> None:
        waiting: list[_Call] = []
        while True:
            try:
                waiting = waiting or [calls.get(timeout=IDLE_FOR)]
            except Empty:
                with self._lock:
                    if calls.empty():
                        del self._queues[channel]
                        return
                continue
            while len(waiting) < admission.CHUNK_ENTRIES and not calls.empty():
                waiting.append(calls.get())
            errors = _admit(channel, waiting)
            _answer(waiting[: len(errors)], errors)
            del waiting[: len(errors)]


def _pinned(function: Callable[..., T], *args: Any) -> Callable[[], T]:
    """Return the call for another thread, which is to reach the same Redis as this one."""
    origin = environment.current()

    def run() -> T:
        with environment.pinned(origin):
            return function(*args)

    return run


def _admit(channel: Channel, waiting: list[_Call]) -> list[Exception | None]:
    """Admit as many of the first calls as one script takes, and return the error of each."""
    deadline, entries = waiting[0].deadline, [waiting[0].entry]
    if len(waiting) > 1:
        joined = takewhile(lambda each: each.deadline < deadline + JOIN_WITHIN, waiting)
        entries = list(next(admission.chunks([each.entry for each in joined])))
    try:
        if monotonic() > deadline - LEAST_TIME:
            raise Unavailable("Redis has not answered the calls before it in time")
        result = admission.admit(channel, entries, echo=channel.plain_pubsub, deadline=deadline)
    except BrokerError as cause:
        return [direct.explain(channel, [each], cause) for each in entries]
    except Exception as error:
        return [error] * len(entries)
    refused = [admission.backlog_full(channel, result) for _ in entries[result.accepted :]]
    return [*[None] * result.accepted, *refused]


def _answer(calls: list[_Call], errors: list[Exception | None]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[_Call, Exception | None]]] = {}
    for call, error in zip(calls, errors, strict=True):
        by_loop.setdefault(call.future.get_loop(), []).append((call, error))
    for loop, outcomes in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(partial(_settle, outcomes))


def _settle(outcomes: list[tuple[_Call, Exception | None]]) -> None:
    for call, error in outcomes:
        if not call.future.cancelled():
            call.future.set_exception(error) if error else call.future.set_result(None)


get_sender = forks.per_process(Sender)
