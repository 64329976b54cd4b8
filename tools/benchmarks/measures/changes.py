"""MODELS and `pubsub backfill`, on PostgreSQL with fsync on. The consumer is the sweeper."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from tools.benchmarks.job import CHANNEL
from tools.benchmarks.measure import MESSAGES, RATE, Case, Figures, Measure, Target
from tools.benchmarks.rig import Rig
from tools.testbed.databases import Postgres
from tools.testbed.waiting import wait_for

WRITES = "Writes/s"
MEDIAN, SLOWEST = "Median, ms", "Slowest, ms"
KEEPS_ITS_RATE = Target("Ratio to a model that is not listed", WRITES, "≥", 0.85, ("unlisted",))


@contextmanager
def _running(contender: str, count: int, rows: int = 0, **fields: Any) -> Iterator[tuple[Rig, Any]]:
    """The table starts with `rows` of which no trigger has heard."""
    with Postgres("-c", "fsync=on") as postgres:
        database = postgres.create_database("bench") | {"CONN_MAX_AGE": None}
        with (
            postgres.connect("bench") as connection,
            Rig(contender, count, database=database, **fields) as rig,
        ):
            rig.run("prepare")
            connection.execute(
                "SET session_replication_role = replica; "
                f"INSERT INTO auth_group SELECT n, n FROM generate_series(1, {rows:d}) AS n; "
                "RESET session_replication_role; ANALYZE auth_group"
            )
            rig.start_consumer().await_ready()
            swept = "SELECT 1 FROM reliable_pubsub_sweeperseat WHERE checkpoint <> ''"
            wait_for(lambda: connection.execute(swept).fetchone(), what="a sweeper")
            yield rig, connection
            if count:
                rig.await_arrivals()


def single_writes(case: Case, is_alone: bool = False) -> Figures:
    """If the writer `is_alone`, the consumer is frozen until it has ended."""
    count = case.scaled(5000)
    is_listed = case.contender == "ours"
    arriving, withheld = (count, 0) if is_listed else (0, count)
    with (
        _running("listed" if is_listed else "unlisted", arriving, withheld=withheld) as (rig, _),
        rig.consumers_frozen() if is_alone else nullcontext(),
    ):
        return {WRITES: rig.run("publish", count=count)["rate"]}


def latency(case: Case) -> Figures:
    count = case.scaled(50)
    with _running("listed", count, pace=5) as (rig, _):
        sent = rig.run("publish_paced")
        rig.await_arrivals()
        took = [(rig.ledger.times[n] - sent[n]) * 1000 for n in range(1, count)]  # 0 connects.
    return {MEDIAN: statistics.median(took), SLOWEST: max(took)}


def outside_latency(case: Case) -> Figures:
    """Nothing wakes the sweeper for these writes. They fall evenly between two of its looks."""
    count, sent = case.scaled(40), []
    with _running("listed", count) as (rig, connection):
        for number in range(1, count + 1):
            time.sleep(0.13)
            sent.append(time.monotonic())
            connection.execute(f"INSERT INTO auth_group VALUES ({number:d}, {number:d})")
        rig.await_arrivals()
        took = [(rig.ledger.times[n] - sent[n]) * 1000 for n in range(count)]
    return {MEDIAN: statistics.median(took), SLOWEST: max(took)}


def bulk_update(case: Case) -> Figures:
    """From the start of a statement outside Django, to the last receiver's run."""
    count = case.scaled(100_000)
    with _running("listed", count, rows=count) as (rig, connection):
        started = time.monotonic()
        connection.execute("UPDATE auth_group SET name = name || '.'")
        rig.await_arrivals()
        return {RATE: count / (rig.ledger.span(0, count)[1] - started), MESSAGES: count}


def backfill(case: Case) -> Figures:
    count = case.scaled(100_000)
    with _running("listed", count, rows=count) as (rig, _):
        rig.run("time_command", command=["pubsub", "backfill", CHANNEL])
        rig.await_arrivals()
        return {RATE: rig.ledger.rate(count), MESSAGES: count}


MEASURES = (
    Measure(
        "changes-write",
        "Save one row at a time, of a model in MODELS",
        single_writes,
        ("ours", "unlisted"),
        (KEEPS_ITS_RATE,),
    ),
    Measure(
        "changes-write-alone",
        "The same, with nothing published or received until the writes have ended",
        partial(single_writes, is_alone=True),
        ("ours", "unlisted"),
        (KEEPS_ITS_RATE,),
    ),
    Measure(
        "changes-latency",
        "From a save to an idle receiver",
        latency,
        targets=(Target(MEDIAN, MEDIAN, "≤", 100),),
    ),
    Measure(
        "changes-outside",
        "From a write outside Django to an idle receiver",
        outside_latency,
        targets=(Target(SLOWEST, SLOWEST, "≤", 1100),),
        once=True,
    ),
    Measure(
        "changes-update",
        "Publish and receive one UPDATE of many rows",
        bulk_update,
        targets=(Target(RATE, RATE, "≥", 5000),),
        once=True,
    ),
    Measure("backfill", "Backfill a table, and receive it", backfill, once=True),
)
