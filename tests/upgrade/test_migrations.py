"""No migration keeps publishers waiting, however large the tables are."""

import re
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from reliable_pubsub.migrations import _online
from tests.support.shop import connected, on_postgres, on_servers, on_sqlite, threads
from tools.testbed.waiting import wait_for

APP = "reliable_pubsub"
OUTBOX = "reliable_pubsub_outboxmessage"
BLOCKING_LOCKS = """
    SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid() AND relation > 0
    AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
"""
SCANS = """
    SELECT sum(seq_scan + coalesce(idx_scan, 0)) FROM pg_stat_xact_user_tables
    WHERE relname = ANY(%s)
"""

on_mariadb = pytest.mark.parametrize("database", ["mariadb"], indirect=True)


@pytest.fixture(autouse=True)
def empty_database(database, django_db_blocker):
    with django_db_blocker.unblock(), connected("default", database):
        yield


def migrate(*target):
    call_command("migrate", APP, *target, verbosity=0)


def executor_of(replacements):
    executor = MigrationExecutor(connection)
    executor.loader = MigrationLoader(connection, replace_migrations=replacements)
    return executor


def our_tables():
    return [name for name in connection.introspection.table_names() if name.startswith(APP)]


def ask(query, *values):
    """Query past the execute wrappers."""
    with connection.connection.cursor() as cursor:
        cursor.execute(query, values or None)
        return [row[0] for row in cursor.fetchall()]


def add_row_as_the_first_release_does(cursor):
    generated = connection.ops.quote_name("generated")
    cursor.execute(
        f"INSERT INTO {OUTBOX} (channel, message_id, body, created_at, {generated}, extras, size) "
        "VALUES ('orders', 'a', '1', '2025-01-01', false, '{}', 1)"
    )


def faults_of_each_migration(watcher, replacements=True):
    """Apply all from nothing. `watcher` guards the tables that publishers may already be using."""
    executor = executor_of(replacements)
    graph = executor.loader.graph
    [last] = graph.leaf_nodes(APP) if replacements else [(APP, "0003_on_call")]
    faults = {}
    for key in graph.forwards_plan(last):
        state = executor.loader.project_state(key, at_end=False)
        found = set()
        with connection.execute_wrapper(watcher(our_tables(), found)):
            executor.apply_migration(state, graph.nodes[key])
        if found:
            faults[key[1]] = found
        with connection.cursor() as cursor:
            add_row_as_the_first_release_does(cursor)
    return faults


def postgres_watcher(tables, found):
    def watch(execute, sql, *args):
        if re.search("CONCURRENTLY|SAVEPOINT", sql):
            return execute(sql, *args)
        # The transaction keeps the statement's locks until they have been looked at.
        with transaction.atomic(savepoint=False):
            locks, scans = set(ask(BLOCKING_LOCKS)), ask(SCANS, tables)
            result = execute(sql, *args)
            blocked = set(ask(BLOCKING_LOCKS)) & set(tables)
            if blocked and ask(SCANS, tables) != scans:
                found.add("reads rows under a lock")
            if blocked - locks and ask("SHOW lock_timeout") == ["0"]:
                found.add("queues for a lock")
        return result

    return watch


def mariadb_watcher(tables, found):
    def watch(execute, sql, *args):
        is_change = sql.startswith(("ALTER TABLE", "CREATE INDEX", "CREATE UNIQUE", "DROP INDEX"))
        if is_change and any(f"`{name}`" in sql for name in tables):
            if ask("SELECT @@lock_wait_timeout") > [1]:
                found.add("queues for a lock")
            # The server then refuses a change that it can't make beside writers.
            sql += {"ALTER": ", LOCK=NONE", "CREATE": " LOCK=NONE", "DROP": ""}[sql.split()[0]]
        return execute(sql, *args)

    return watch


@on_servers
def test_no_migration_holds_or_awaits_a_lock_that_keeps_publishers_out_for_long():
    watcher = postgres_watcher if connection.vendor == "postgresql" else mariadb_watcher

    assert faults_of_each_migration(watcher) == {}


@on_postgres
def test_the_guard_finds_the_faults_of_the_replaced_migration_on_postgres():
    assert faults_of_each_migration(postgres_watcher, replacements=False) == {
        "0002_outbox_stage": {"reads rows under a lock", "queues for a lock"}
    }


@on_mariadb
def test_the_guard_finds_the_fault_of_the_replaced_migration_on_mariadb():
    assert faults_of_each_migration(mariadb_watcher, replacements=False) == {
        "0002_outbox_stage": {"queues for a lock"}
    }


@on_servers
def test_publishers_go_on_while_a_migration_waits_for_a_long_transaction(
    database, server, caplog, monkeypatch
):
    monkeypatch.setattr(_online, "PAUSE_BETWEEN_TRIES", 0.1)
    migrate("0001")

    with threads() as start:
        with server.connect(database["NAME"]) as backup, backup.cursor() as reading:
            reading.execute("BEGIN")
            reading.execute(f"SELECT * FROM {OUTBOX}")
            migrating = start(migrate)
            wait_for(lambda: "waits for a long transaction" in caplog.text)
            with connection.cursor() as cursor:
                add_row_as_the_first_release_does(cursor)
            assert not migrating.done()
        migrating.result(30)


def schema():
    with connection.cursor() as cursor:
        columns = connection.introspection.get_table_description(cursor, OUTBOX)
        indexes = connection.introspection.get_constraints(cursor, OUTBOX)
    if connection.vendor == "postgresql":
        usable = "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indisvalid"
        indexes = sorted(ask(f"{usable} AND indrelid = %s::regclass", OUTBOX))
    return columns, indexes


def released_schema():
    executor_of(replacements=False).migrate([(APP, "0002_outbox_stage")])
    found = schema()
    migrate("zero")
    assert our_tables() == []
    return found


class Interrupted(Exception):
    pass


@contextmanager
def interrupted_after_one_change():
    changes = []

    def interrupt(execute, sql, *args):
        if changes and re.match("SELECT|PRAGMA", sql.strip()) and not connection.in_atomic_block:
            raise Interrupted
        if sql.startswith(("ALTER", "CREATE", "DROP")):
            changes.append(sql)
        return execute(sql, *args)

    with connection.execute_wrapper(interrupt), pytest.raises(Interrupted):
        yield
    assert changes


def test_the_replacement_builds_the_released_schema_however_often_it_is_interrupted():
    expected = released_schema()
    migrate("0001")
    with connection.cursor() as cursor:
        add_row_as_the_first_release_does(cursor)

    for _ in range(4):  # Between each two of its five steps.
        with interrupted_after_one_change():
            migrate("0002_online")
    migrate("0002_online")

    assert schema() == expected
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT message_id, stage FROM {OUTBOX}")
        assert list(cursor.fetchall()) == [("a", 0)]
    # After a rollback, 0.2.0 must find its own migration applied.
    assert (APP, "0002_outbox_stage") in MigrationExecutor(connection).recorder.applied_migrations()
    migrate()
    migrate("zero")
    assert our_tables() == []


@on_postgres
def test_an_index_whose_build_was_cancelled_is_built_again(database, server):
    expected = released_schema()
    migrate("0001")
    cancel_build = (
        "SELECT pg_cancel_backend(pid) FROM pg_stat_progress_create_index "
        "WHERE datname = current_database() AND phase = 'waiting for old snapshots'"
    )

    with threads() as start, server.connect(database["NAME"]) as report:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        migrating = start(migrate)
        wait_for(lambda: ask(cancel_build))
        assert "canceling statement" in str(migrating.exception(30))
    assert ask("SELECT count(*) FROM pg_index WHERE NOT indisvalid") == [1]
    migrate("0002_online")

    assert schema() == expected


@on_postgres
def test_the_replacement_also_runs_in_a_callers_transaction():
    expected = released_schema()

    with transaction.atomic():
        migrate("0002_online")
        assert ask("SHOW lock_timeout") == ["0"]

    assert schema() == expected


def test_the_new_tables_come_and_go_and_leave_the_released_outbox_alone():
    migrate("0004")
    with connection.cursor() as cursor:
        add_row_as_the_first_release_does(cursor)
    before = our_tables(), schema()

    migrate("0005")
    assert len(our_tables()) == len(before[0]) + 3
    migrate("0004")

    assert (our_tables(), schema()) == before
    migrate()
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT message_id FROM {OUTBOX}")
        assert list(cursor.fetchall()) == [("a",)]


@on_sqlite
def test_the_models_need_no_further_migration():
    call_command("makemigrations", APP, "--check", "--dry-run", verbosity=0)
