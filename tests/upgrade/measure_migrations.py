"""
Prints the longest wait of an INSERT while an outbox of a million rows is migrated from 0.1.0.

    python -m tests.upgrade.measure_migrations
"""

import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from tests.support.project import Project
from tests.support.released import ReleasedProject
from tools.testbed.databases import MariaDB, Postgres
from tools.testbed.redis_servers import RedisServer

ROWS = 1_000_000
LONG_TRANSACTION = 10  # In seconds.
OUTBOX = "reliable_pubsub_outboxmessage"


def insert(server, cursor, count):
    if isinstance(server, Postgres):
        generated, body = "generated", "repeat('x', 300)::bytea"
        numbers = f"generate_series(1, {count}) AS seq"
    else:
        generated, body, numbers = "`generated`", "repeat('x', 300)", f"seq_1_to_{count}"
    cursor.execute(
        f"INSERT INTO {OUTBOX} (channel, message_id, body, created_at, {generated}, extras, size) "
        f"SELECT 'orders', concat(now(), seq), {body}, now(), false, '{{}}', 300 FROM {numbers}"
    )


def longest_insert(server, cursor, migrating):
    longest = 0
    while migrating.exit_code is None:
        began = time.monotonic()
        insert(server, cursor, 1)
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.005)
    assert migrating.exit_code == 0, migrating.output
    return longest


def begin_long_transaction(server, name):
    """Read the table as a backup does, and return the thread that ends the transaction."""
    connection = server.connect(name)
    cursor = connection.cursor()
    cursor.execute("BEGIN")
    cursor.execute(f"SELECT id FROM {OUTBOX} LIMIT 1")
    ending = threading.Timer(LONG_TRANSACTION, connection.close)
    ending.start()
    return ending


def measure(server, projects):
    database = server.create_database("shop")
    for project in projects.values():
        project.configure(database=database)
    projects["present"].manage("migrate", "reliable_pubsub", "0001")
    with server.connect("shop") as connection, connection.cursor() as cursor:
        insert(server, cursor, ROWS)
        for is_behind_reader in (False, True):
            for name, project in projects.items():
                reader = is_behind_reader and begin_long_transaction(server, "shop")
                began = time.monotonic()
                longest = longest_insert(server, cursor, project.start("migrate"))
                print(
                    f"{server.program}, {name}, {'behind a reader' if reader else 'alone'}: "
                    f"{longest * 1000:.0f} ms, of {time.monotonic() - began:.1f} s"
                )
                if reader:
                    reader.join()
                project.manage("migrate", "reliable_pubsub", "0001")


def main():
    with tempfile.TemporaryDirectory() as directory, RedisServer() as redis:
        present = Project(Path(directory), redis, SimpleNamespace())
        projects = {"0.2.0": ReleasedProject(present, "0.2.0"), "present": present}
        with Postgres("-c", "fsync=on") as server:
            measure(server, projects)
        with MariaDB() as server:
            measure(server, projects)


if __name__ == "__main__":
    main()
