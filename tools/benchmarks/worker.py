"""A contender's process: `python -m tools.benchmarks.worker ACTION JOB RESULT_FILE`."""

import asyncio
import json
import os
import signal
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from tools.benchmarks.contenders import ENTRIES, TASKS_PYTHON
from tools.benchmarks.contenders.base import Contender
from tools.benchmarks.job import TURNS, Job
from tools.benchmarks.ledger import Ledger
from tools.benchmarks.workload import Data, batches


def prepare(contender: Contender) -> None:
    """Prepare, unless an earlier worker of this trial has."""
    done = Path(f"{contender.job.ledger}.{contender.job.contender}-prepared")
    if not done.exists():
        contender.prepare()
        done.touch()


def consume(contender: Contender) -> None:
    record = Ledger(Path(contender.job.ledger)).recorder()
    if contender.job.writes_row and contender.job.receiver != "batch":
        from tools.benchmarks.rows import after_writing_a_row

        record = after_writing_a_row(record)
    contender.consume(record)


def publish(contender: Contender) -> dict[str, float]:
    return _timed(contender, contender.publish_each)


def publish_many(contender: Contender) -> dict[str, float]:
    return _timed(contender, contender.publish_many)


def apublish(contender: Contender) -> dict[str, float]:
    async def task(messages: Iterator[Data]) -> None:
        for data in messages:
            await contender.apublish(data)

    async def send(messages: Iterator[Data]) -> None:
        await asyncio.gather(*(task(messages) for _ in range(contender.job.tasks)))

    with asyncio.Runner() as runner:
        return _timed(contender, lambda batch: runner.run(send(iter(batch))))


def time_paced_calls(contender: Contender) -> list[float]:
    prepare(contender)
    took = []
    for data in chain.from_iterable(batches(contender.job)):
        time.sleep(1 / contender.job.pace)
        took.append(timeit.timeit(partial(contender.publish_each, [data]), number=1))
    return took


def publish_paced(contender: Contender) -> list[float]:
    """Return the time at which each message was sent."""
    sent: list[float] = []
    started = time.monotonic()
    for data in chain.from_iterable(batches(contender.job)):
        time.sleep(max(0, started + len(sent) / contender.job.pace - time.monotonic()))
        sent.append(time.monotonic())
        contender.publish_each([data])
        if len(sent) == 1:
            started = time.monotonic()  # Don't catch up, in a burst, on the time to connect.
    return sent


def publish_in_transactions(contender: Contender) -> float:
    """
    Return transactions a second. The first, which connects, is not timed.

    The whole process freezes between its turns, so that no thread works in another's time.
    """
    from django.db import transaction

    from tools.benchmarks.rows import write_row

    prepare(contender)
    messages = list(chain.from_iterable(batches(contender.job)))
    step = contender.job.per_transaction

    def transact(starts: range) -> float:
        began = time.monotonic()
        for start in starts:
            with transaction.atomic():
                write_row(start)
                contender.publish_each(messages[start : start + step])
        seconds = time.monotonic() - began
        signal.raise_signal(signal.SIGSTOP)
        return seconds

    transact(range(1))
    timed = range(step, len(messages), step)
    return len(timed) / sum(transact(timed[turn::TURNS]) for turn in range(TURNS))


def time_command(contender: Contender) -> float:
    from django.core.management import call_command

    from tools.benchmarks.contenders.ours import connect

    connect(contender.job, Ledger(Path(contender.job.ledger)).recorder())
    started = time.monotonic()
    call_command(*contender.job.command)
    return time.monotonic() - started


def time_status(contender: Contender) -> float:
    from reliable_pubsub.operations.status import status

    return statistics.median(timeit.repeat(status, number=1, repeat=51))


def _timed(contender: Contender, send: Callable[[list[Data]], None]) -> dict[str, float]:
    """Time the sending alone: not making the messages, nor the first one, which connects."""
    prepare(contender)
    started = seconds = 0.0
    for batch in batches(contender.job):
        if not started:
            send([batch.pop(0)])
            started = time.monotonic()
        if batch:
            before = time.monotonic()
            send(batch)
            seconds += time.monotonic() - before
    return {"started": started, "rate": (contender.job.count - 1) / seconds if seconds else 0}


ACTIONS: dict[str, Callable[[Contender], Any]] = {
    action.__name__: action
    for action in (
        *(prepare, consume, publish, publish_many, publish_paced),
        *(publish_in_transactions, time_command, time_status, time_paced_calls, apublish),
    )
}


def move_to_django_6() -> None:
    """Become the same worker in the environment of the tasks' back ends."""
    if Path(sys.executable) == TASKS_PYTHON:
        return
    if not TASKS_PYTHON.exists():
        sys.exit(
            f"{TASKS_PYTHON} is missing. `make bench` installs it, given Python 3.12 or later."
        )
    os.execv(TASKS_PYTHON, [str(TASKS_PYTHON), *sys.orig_argv[1:]])


def main(action: str, encoded_job: str, result_file: str) -> None:
    job = Job(**json.loads(encoded_job))
    if ENTRIES[job.contender].needs_django_6:
        move_to_django_6()
    result = ACTIONS[action](ENTRIES[job.contender].load()(job))
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
