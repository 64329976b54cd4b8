"""The paths that go through PostgreSQL, with fsync on, as it is run in production."""

import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import psycopg

from tools.benchmarks import rows
from tools.benchmarks.contenders import DATABASE_PEERS
from tools.benchmarks.job import CHANNEL, TURNS, Job
from tools.benchmarks.measure import MESSAGES, RATE, Case, Figures, Measure, Target, Turns
from tools.benchmarks.rig import Rig
from tools.benchmarks.workload import KEYS, padded_fields
from tools.testbed.databases import Postgres
from tools.testbed.waiting import wait_for

TRANSACTION_RATE = "Transactions/s"
WAITING_ROWS = 500_000
OUTBOX, TIMERS = "reliable_pubsub_outbox", "reliable_pubsub_timer"
LATEST = "The latest, ms"
# A consumer that can't see the outbox can't send what the timed process has left unsent.
NO_OUTBOX = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}

Connection = psycopg.Connection[Any]


@contextmanager
def _rig_on_postgres(contender: str, count: int, **fields: Any) -> Iterator[tuple[Rig, Connection]]:
    with Postgres("-c", "fsync=on") as postgres:
        # Otherwise the peers' workers would connect anew for each task.
        database = postgres.create_database("bench") | {"CONN_MAX_AGE": None}
        with (
            postgres.connect("bench") as connection,
            Rig(contender, count, database=database, **fields) as rig,
        ):
            connection.execute(rows.CREATE_TABLE)
            yield rig, connection


def _check_rows(connection: Connection, expected: int) -> None:
    def counts() -> Any:
        return connection.execute(
            f"SELECT count(*), count(DISTINCT n) FROM {rows.TABLE}"
        ).fetchone()

    # A handler ticks its message off before its transaction commits.
    wait_for(lambda: counts()[1] >= expected, what="every row")
    if (found := counts()[0]) != expected:
        raise RuntimeError(f"{found:,} rows were written, not {expected:,}.")


def transactions(case: Case, calls: int, messages: int) -> Turns:
    timed = max(TURNS, case.share(messages, at_least=1000) // calls)
    count = (1 + timed) * calls
    with _rig_on_postgres(case.contender, count, per_transaction=calls) as (rig, connection):
        rate = yield from rig.run_in_turns("publish_in_transactions")
        _check_rows(connection, 1 + timed)
        rig.drain(**({"database": NO_OUTBOX} if case.contender == "ours" else {}))
    return {TRANSACTION_RATE: rate, MESSAGES: count}


def db_log(case: Case, batches: bool = False) -> Figures:
    fields: dict[str, Any] = {"options": {"DB_LOG": True}, "writes_row": True}
    count = case.share(5000)
    if batches and case.contender == "ours":
        count, fields["receiver"] = case.scaled(50_000), "batch"
    with _rig_on_postgres(case.contender, count, **fields) as (rig, connection):
        if case.contender != "transactions":
            rig.run("publish_many")
        rate = rig.drain()
        _check_rows(connection, count)
        if case.contender == "ours":
            query = "SELECT count(*) FROM reliable_pubsub_processedmessage"
            wait_for(lambda: connection.execute(query).fetchone() == (count,), what="the log")
    return {RATE: rate, MESSAGES: count}


def publish_ordered(case: Case) -> Figures:
    count = case.scaled(5000)
    with _rig_on_postgres(case.contender, count, options={"ORDERING_KEY": ["key"]}) as (rig, _):
        rate = rig.run("publish")["rate"]
        rig.drain(database=NO_OUTBOX)
    return {RATE: rate, MESSAGES: count}


def _fill(connection: Connection, table: str, count: int, **more_columns: str) -> None:
    """Write the rows that `publish()` would have left. The columns are SQL, in `n` and `ms`."""
    columns = {
        "channel": "%(channel)s",
        "message_id": "md5(n::text)",
        "body": f"""convert_to(
            (jsonb_build_object('n', n, 'key', mod(n, {KEYS})) || %(fields)s::jsonb)::text, 'UTF8'
        )""",
        "receipt": "concat(ms, '.', left(md5(n::text), 16))",
        "extras": """format('{"details":{"published":%%s},"generated":true}', ms)::bytea""",
        **more_columns,
    }
    # Autovacuum would bring the statistics at a moment of its own choosing.
    connection.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    connection.execute(
        f"""
        INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(columns.values())}
        FROM generate_series(0, %(count)s::int - 1) AS n,
            CAST(extract(epoch FROM now()) * 1000 AS bigint) AS ms
        """,
        {"channel": CHANNEL, "count": count, "fields": json.dumps(padded_fields(Job.size))},
    )
    connection.execute("CHECKPOINT")  # So that the sweeper doesn't pay for the filling.


@cache
def _publish_many_rate(case: Case) -> float:
    """Cached, because it is the yardstick of both relays."""
    with Rig("ours", case.scaled(WAITING_ROWS)) as rig:
        rate: float = rig.run("publish_many")["rate"]
        rig.drain()
    return rate


def relay(case: Case, analyze: bool) -> Figures:
    count = case.scaled(WAITING_ROWS)
    if case.contender == "publish-many":
        return {RATE: _publish_many_rate(case), MESSAGES: count}
    with _rig_on_postgres("ours", count) as (rig, connection):
        rig.run("prepare")
        _fill(connection, OUTBOX, count)
        if analyze:
            connection.execute(f"ANALYZE {OUTBOX}")
        seconds = rig.run("time_command", command=["pubsub", "relay", "--burst"])
        rig.drain(database=NO_OUTBOX)
    return {RATE: count / seconds, MESSAGES: count}


def timers_due(case: Case) -> Figures:
    """The consumer is also the sweeper, so this times the whole way to the receiver."""
    count = case.scaled(100_000)
    with _rig_on_postgres("ours", count) as (rig, connection):
        rig.run("prepare")
        own = {"scope": "''", "slot": "md5(n::text)", "state": "0", "checksum": "0"}
        _fill(connection, TIMERS, count, due="ms", set_at="n", **own)
        return {RATE: rig.drain(), MESSAGES: count}


def timers_late(case: Case) -> Figures:
    count, delay = case.scaled(30), 0.1
    with _rig_on_postgres("ours", 2 + count, pace=7) as (rig, _):
        rig.start_warm_consumer()
        sent = rig.run("publish_paced", first=1, count=1 + count, delay=delay)
        rig.await_arrivals()
    # Message 1 waited for the publisher to connect.
    late = [(rig.ledger.times[n] - at - delay) * 1000 for n, at in enumerate(sent[1:], 2)]
    return {LATEST: max(late), "Median, ms": statistics.median(late), "The earliest, ms": min(late)}


_ON_COMMIT = "Ratio to a bare XADD on commit"

MEASURES = (
    Measure(
        "transaction",
        "A transaction that writes a row and publishes",
        partial(transactions, calls=1, messages=3000),
        ("ours", "on-commit", *DATABASE_PEERS),
        (
            Target(_ON_COMMIT, TRANSACTION_RATE, "≥", 0.65, ("on-commit",)),
            Target("Ratio to Procrastinate", TRANSACTION_RATE, "≥", 1.2, ("procrastinate",)),
            Target("Ratio to the fastest peer", TRANSACTION_RATE, ">", 1, DATABASE_PEERS),
        ),
    ),
    Measure(
        "transaction-200",
        "A transaction that writes a row and publishes 200 times",
        partial(transactions, calls=200, messages=10_000),
        ("ours", "on-commit", *DATABASE_PEERS),
        (Target(_ON_COMMIT, TRANSACTION_RATE, "≥", 0.45, ("on-commit",)),),
    ),
    Measure(
        "db-log",
        "DB_LOG, with a receiver that writes a row",
        db_log,
        ("ours", "transactions", *DATABASE_PEERS),
        (Target("Ratio to one bare transaction a message", RATE, "≥", 0.5, ("transactions",)),),
    ),
    Measure(
        "db-log-batches",
        "DB_LOG, with a batch receiver that writes 500 rows",
        partial(db_log, batches=True),
        ("ours", "transactions", *DATABASE_PEERS),
        (
            Target("Ratio to one bare transaction a message", RATE, "≥", 8, ("transactions",)),
            Target("Ratio to the fastest peer", RATE, ">", 100, DATABASE_PEERS),
        ),
    ),
    Measure(
        "publish-ordered",
        "Publish in order, outside a transaction, with the outbox's table present",
        publish_ordered,
        ("ours", "bare"),
        (Target("Ratio to a bare XADD", RATE, "≥", 0.22, ("bare",)),),
    ),
    Measure(
        "timers-due",
        "Timers that fall due together, through to the receiver",
        timers_due,
        targets=(Target(RATE, RATE, "≥", 10_000),),
    ),
    Measure(
        "timers-late",
        "How late a timer reaches an idle consumer's receiver",
        timers_late,
        targets=(Target(LATEST, LATEST, "≤", 100),),
    ),
    *(
        Measure(
            name,
            f"Relay the outbox's waiting rows, {when}",
            partial(relay, analyze=analyze),
            ("ours", "publish-many"),
            (Target("Ratio to publish_many", RATE, "≥", 0.2, ("publish-many",)),),
            once=True,
        )
        for name, when, analyze in (
            ("relay", "without ANALYZE", False),
            ("relay-analyzed", "after ANALYZE", True),
        )
    ),
)
