"""What is kept of a message's attempts and its end, on a channel that keeps results."""

import enum
import os
import socket
import time
from collections.abc import Iterable, Iterator
from traceback import format_exception
from typing import NamedTuple

import msgspec

from ..conf.classes import label
from ..runtime import forks
from ..telemetry.log import brief, describe
from .records import Delivery, Failure

LONGEST_ERROR, LONGEST_TRACEBACK = 500, 16_000


class Try(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One attempt. Its times are in seconds since the epoch."""

    worker: str
    started_at: float
    ended_at: float = 0  # 0 while it runs.
    error_class: str = ""  # As a dotted path, if it failed.
    error: str = ""


class Result(msgspec.Struct, array_like=True, omit_defaults=True):
    body: msgspec.Raw
    tries: list[Try]
    value: str = "null"  # What its function returned, as JSON.
    traceback: str = ""  # Of the last failure, until it succeeds. One for each would be too large.


class Stage(enum.Enum):
    WAITING = enum.auto()
    RUNNING = enum.auto()
    FAILED = enum.auto()
    SUCCEEDED = enum.auto()


class Outcome(NamedTuple):
    stage: Stage
    result: Result  # So far.


_encode = msgspec.json.Encoder().encode
_read_result = msgspec.json.Decoder(Result).decode
_read_tries = msgspec.json.Decoder(list[Try]).decode

# A consumer's name begins with this. It has no spaces, since wake-ups put those between names.
this_worker = forks.per_process(lambda: f"{'_'.join(socket.gethostname().split())}-{os.getpid()}")


def earlier_tries(delivery: Delivery) -> list[Try]:
    return _read_tries(delivery.record.tries) if delivery.record.tries else []


def of_successes(deliveries: Iterable[Delivery]) -> Iterator[tuple[int, str, bytes]]:
    """Yield each one's position, id and Result. Its body must be JSON, as a handled one's is."""
    worker, epoch = this_worker(), _monotonic_epoch()
    for each in deliveries:
        started_at = epoch + each.started_at
        tries = [*earlier_tries(each), Try(worker, started_at, started_at + each.took)]
        result = Result(msgspec.Raw(each.body), tries, each.value)
        yield each.position, each.id, _encode(result)


def note_failure(
    failure: Failure, delivery: Delivery, exception: BaseException, stack: str
) -> Result | None:
    """Add the attempt to what Redis is told. Return the result, if it has ended the message."""
    error = brief(describe(exception), LONGEST_ERROR)
    started_at = _monotonic_epoch() + delivery.started_at
    latest = Try(this_worker(), started_at, time.time(), label(type(exception)), error)
    tries = [*earlier_tries(delivery), latest]
    failure.tries = _encode(tries).decode()
    if failure.delay is not None or not _is_json(delivery.body):
        return None
    traceback = brief(stack + "".join(format_exception(exception)), LONGEST_TRACEBACK)
    result = Result(msgspec.Raw(delivery.body), tries, traceback=traceback)
    failure.result = _encode(result).decode()
    return result


def untried(body: bytes) -> Outcome:
    return Outcome(Stage.WAITING, Result(msgspec.Raw(body), []))


def unfinished(delivery: Delivery, stage: Stage) -> Outcome:
    traceback = delivery.report.traceback
    return Outcome(
        stage, Result(msgspec.Raw(delivery.body), earlier_tries(delivery), traceback=traceback)
    )


def finished(stored: str | bytes) -> Outcome:
    result = _read_result(stored)
    return Outcome(Stage.FAILED if result.tries[-1].error_class else Stage.SUCCEEDED, result)


def _monotonic_epoch() -> float:
    return time.time() - time.monotonic()


def _is_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body.decode(), type=msgspec.Raw)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True
