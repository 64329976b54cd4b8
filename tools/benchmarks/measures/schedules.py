"""SCHEDULES, on PostgreSQL with fsync on. One consumer sends the ticks, and receives them."""

import statistics
from functools import partial

from tools.benchmarks.measure import Case, Figures, Measure, Target
from tools.benchmarks.rig import Rig
from tools.testbed.databases import Postgres

LATEST = "The latest, ms"


def lateness(case: Case, schedules: int, rounds: int, every: float) -> Figures:
    """From a tick's planned time to its receiver."""
    count = schedules * rounds
    with Postgres("-c", "fsync=on") as postgres:
        database = postgres.create_database("bench") | {"CONN_MAX_AGE": None}
        with Rig(
            "scheduled", count, withheld=count, database=database, schedules=schedules, delay=every
        ) as rig:
            rig.run("prepare")
            rig.start_consumer()
            rig.await_arrivals()
            late = [each * 1000 for each in rig.ledger.times[count : 2 * count]]
    return {LATEST: max(late), "Median, ms": statistics.median(late), "The earliest, ms": min(late)}


MEASURES = (
    Measure(
        "ticks-late",
        "How late a tick reaches its receiver, with 3 schedules",
        partial(lateness, schedules=3, rounds=10, every=0.3),
        targets=(Target(LATEST, LATEST, "≤", 100),),
    ),
    Measure(
        "ticks-together",
        "How late a tick reaches its receiver, when 1,000 schedules tick together",
        partial(lateness, schedules=1000, rounds=3, every=2),
        targets=(Target(LATEST, LATEST, "≤", 1000),),
        once=True,
    ),
)
