"""Finds the process that sweeps the bank's outbox, from what PostgreSQL shows."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import psycopg

from tools.chaos.ledger import DATABASE
from tools.testbed.databases import Postgres
from tools.testbed.waiting import wait_for

# Each process gives its life as its application_name, and a sweeper's queries name its seat.
_SWEEPER = """
    SELECT application_name, holder, pid
    FROM reliable_pubsub_sweeperseat JOIN pg_stat_activity ON strpos(query, holder) > 0
    WHERE channel = 'reminders' AND holder <> '' AND expires_at > now() AND application_name <> ''
"""


class Sweeper(NamedTuple):
    life: str
    holder: str
    backend: int


def find(postgres: Postgres) -> Sweeper | None:
    found = _ask(postgres, _SWEEPER)
    return Sweeper(*found) if found else None


def await_transaction(postgres: Postgres, sweeper: Sweeper, seconds: float) -> None:
    """Return as soon as it has written in a transaction, and so holds locks."""
    query = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND backend_xid IS NOT NULL"
    with suppress(psycopg.OperationalError, TimeoutError), postgres.connect(DATABASE) as connection:
        ask = partial(connection.execute, query, [sweeper.backend])
        wait_for(lambda: ask().rowcount, seconds, interval=0.0005)


def is_replaced(postgres: Postgres, sweeper: Sweeper) -> bool:
    query = "SELECT 1 FROM reliable_pubsub_sweeperseat WHERE channel = 'reminders' AND holder <> %s"
    return bool(_ask(postgres, query, sweeper.holder))


def _ask(postgres: Postgres, query: str, *values: Any) -> Any:
    """Return the first row, or None if there is none or the server is down."""
    try:
        with postgres.connect(DATABASE) as connection:
            return connection.execute(query, values).fetchone()
    except psycopg.OperationalError:
        return None
