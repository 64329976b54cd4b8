"""Back ends of django.tasks, with an argument of 300 bytes or of 20 kB."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from tools.benchmarks.measure import MESSAGES, Case, Figures, Measure, Target
from tools.benchmarks.rig import Rig
from tools.testbed.databases import Postgres
from tools.testbed.waiting import wait_for

RATE = "Tasks/s"
RESULT_BYTES = "Bytes in Redis for each result"
SIZE, LARGE_SIZE = 300, 20_000
CONTENDERS = ("ours", "vtasks", "tasks-db")


@contextmanager
def _rig(case: Case, kind: str, count: int, size: int) -> Iterator[Rig]:
    with ExitStack() as stack:
        fields = {}
        if case.contender == "tasks-db":
            postgres = stack.enter_context(Postgres("-c", "fsync=on"))
            fields["database"] = postgres.create_database("bench") | {"CONN_MAX_AGE": None}
        rig = Rig(f"{kind} on {case.contender}", count, size=size, **fields)  # type: ignore[arg-type]
        yield stack.enter_context(rig)


@cache
def _enqueue_and_run(case: Case, kind: str, size: int) -> tuple[float, Figures]:
    """Cached, because one trial times both."""
    count = case.scaled(1000 if case.contender == "tasks-db" else 15_000 if size == SIZE else 5000)
    with _rig(case, kind, count, size) as rig:
        enqueued = rig.run("publish")["rate"]
        figures = {RATE: rig.drain(), MESSAGES: count}
        if case.contender == "ours":
            figures[RESULT_BYTES] = _size_of_results(rig)
    return enqueued, figures


def _size_of_results(rig: Rig) -> float:
    """Check that every task has a result, and see what deleting them frees."""

    def all_results() -> list[bytes]:
        keys = list(rig.redis.scan_iter("*:result:*", count=10_000))
        return keys if len(keys) == rig.messages else []

    keys = wait_for(all_results, what="every result")
    with rig.redis.pipeline() as together:  # So that no trimming comes between.
        together.info("memory").delete(*keys).info("memory")
        before, _, after = together.execute()
    return float(before["used_memory"] - after["used_memory"]) / len(keys)


def enqueue(case: Case, size: int = SIZE) -> Figures:
    rate, figures = _enqueue_and_run(case, "tasks", size)
    return {RATE: rate, MESSAGES: figures[MESSAGES]}


def run(case: Case, kind: str = "tasks", size: int = SIZE) -> Figures:
    return _enqueue_and_run(case, kind, size)[1]


MEASURES = (
    Measure(
        "tasks-enqueue",
        "Enqueue tasks one at a time",
        enqueue,
        CONTENDERS,
        (Target("Ratio to django-vtasks", RATE, "≥", 1, ("vtasks",)),),
    ),
    Measure(
        "tasks-run",
        "Run tasks in one worker process",
        run,
        CONTENDERS,
        (Target("Ratio to django-vtasks, which keeps no results", RATE, "≥", 2, ("vtasks",)),),
    ),
    Measure(
        "tasks-run-async",
        "Run async tasks in one worker process",
        partial(run, kind="async tasks"),
        ("ours", "vtasks"),
    ),
    Measure(
        "tasks-enqueue-large",
        "Enqueue tasks with an argument of 20 kB",
        partial(enqueue, size=LARGE_SIZE),
        ("ours", "vtasks"),
    ),
    Measure(
        "tasks-run-large",
        "Run tasks with an argument of 20 kB",
        partial(run, size=LARGE_SIZE),
        ("ours", "vtasks"),
    ),
)
