"""What a request does for the outbox, and what it never sends."""

import contextlib
import threading
from concurrent.futures import wait

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from reliable_pubsub.outbox.rows import Stage

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.models import OutboxMessage
from tests.support.shop import (
    Effect,
    commit,
    leave_rows,
    on_postgres,
    on_servers,
    on_sqlite,
    stored_ids,
    threads,
)
from tools.testbed.waiting import wait_for

ORDERED = {"orders": {"ORDERING_KEY": ["key"]}}


@pytest.fixture
def warm(shop):
    """A process's first commit looks for rows that others have left."""

    def warm(channels=None):
        shop.configure(channels)
        return commit()

    return warm


def test_a_request_writes_its_rows_and_makes_one_call_to_redis(warm, client):
    ids = warm()
    client.config_resetstat()

    with CaptureQueriesContext(connection) as queries, transaction.atomic():
        ids += [publish("orders", n) for n in range(3)]

    assert [each["sql"].split()[0] for each in queries] == ["BEGIN", *["INSERT"] * 3, "COMMIT"]
    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
    assert stored_ids() == ids


def test_what_a_savepoint_has_undone_is_not_sent_from_memory(warm):
    ids = warm()

    for by_hand in (True, False):
        with transaction.atomic():
            ids.append(publish("orders", "before"))
            if by_hand:
                savepoint = connection.savepoint()
                publish("orders", "undone")
                transaction.savepoint_rollback(savepoint)
            else:
                with transaction.atomic():
                    publish("orders", "undone")
                    transaction.set_rollback(True)
            ids.append(publish("orders", "after"))

    assert stored_ids() == ids


def test_a_rolled_back_transaction_leaves_nothing_to_the_next(warm):
    ids = warm()
    block = transaction.atomic()  # A decorator uses one for every call.
    with block:
        publish("orders", "undone")
        transaction.set_rollback(True)
    with block:
        ids.append(publish("orders", "kept"))

    assert stored_ids() == ids


FAILURES = {
    "execute": lambda: connection.cursor().execute("SELECT 1 / 0"),
    "callproc": lambda: connection.cursor().callproc("int4div", [1, 0]),
    "iterator": lambda: list(OutboxMessage.objects.annotate(x=1 / (F("id") - F("id"))).iterator()),
}


@on_postgres
@pytest.mark.parametrize("failure", FAILURES)
def test_a_commit_that_postgresql_turns_into_a_rollback_sends_nothing(warm, failure):
    ids = warm()

    with transaction.atomic():
        publish("orders", "undone")
        with contextlib.suppress(DatabaseError):
            FAILURES[failure]()

    assert stored_ids() == ids


@on_postgres
def test_a_slow_transaction_is_sent_though_an_earlier_callback_raises(shop, project):
    shop.receivers("")
    project.write(
        "script.py",
        """
        import contextlib, threading
        from app.receivers import *
        from reliable_pubsub.publishing import keeper, relay

        keeper.POLL_INTERVAL = relay.IDLE_AFTER = 0.05
        with contextlib.suppress(ZeroDivisionError), transaction.atomic():
            transaction.on_commit(lambda: 1 / 0)
            publish("orders", 1, id="a")
            for thread in threading.enumerate():  # Let it look too early, and end.
                if thread.name == "pubsub-outbox":
                    thread.join(5)
        wait_at("never")
        """,
    )
    project.start("shell", "-c", "import script")

    wait_for(lambda: stored_ids() == ["a"])


@on_sqlite
def test_a_sweep_does_not_lock_out_a_transaction_that_has_read(shop, client):
    ids = leave_rows()
    with threads() as start:
        with transaction.atomic():
            Effect.objects.count()
            sweep = start(recover_lost_messages)
            wait_for(lambda: stored_ids() == ids)
            wait([sweep], 0.2)  # It now wants to write.
            Effect.objects.create(name="mine")
        assert sweep.result() == 1

    assert OutboxMessage.objects.get().stage == Stage.STORED


def test_a_key_waits_for_a_row_that_another_process_has_left(warm):
    ids = warm(ORDERED)
    ids += leave_rows(items=[{"key": "k"}])

    with transaction.atomic():
        ids.append(publish("orders", {"key": "k"}))

    assert stored_ids() == ids


@on_servers
def test_a_key_waits_for_an_old_row_that_has_committed_late(warm):
    warm(ORDERED)
    written, overtaken = threading.Event(), threading.Event()

    def commit_late_and_die():
        with transaction.atomic():
            publish("orders", {"key": "k"}, id="late")
            connection.run_on_commit.clear()
            written.set()
            assert overtaken.wait(20)

    with threads() as spawn:
        done = spawn(commit_late_and_die)
        assert written.wait(20)
        for _ in range(3):
            commit(count=5)
            recover_lost_messages()
        overtaken.set()
        done.result()
    publish("orders", {"key": "k"}, id="next")

    assert stored_ids()[-2:] == ["late", "next"]


@on_postgres
@pytest.mark.parametrize("channels", [None, ORDERED], ids=["unordered", "ordered"])
def test_a_request_reads_no_dead_rows(warm, server, channels):
    def blocks_read():
        """Run 100 requests, and count the pages that they touch."""
        counts = []
        for requests in (0, 100):
            for number in range(requests):
                with transaction.atomic() if number % 2 else contextlib.nullcontext():
                    publish("orders", {"key": "k"})
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_stat_force_next_flush()")
                cursor.execute(
                    "SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read "
                    "FROM pg_statio_user_tables WHERE relname = %s",
                    [OutboxMessage._meta.db_table],
                )
                counts.append(cursor.fetchone()[0])
        return counts[1] - counts[0]

    warm(channels)
    before = blocks_read()
    with (
        server.connect(connection.settings_dict["NAME"]) as snapshot,
        connection.cursor() as cursor,
    ):
        snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        cursor.execute(
            f"INSERT INTO {OutboxMessage._meta.db_table} (channel, message_id, body, created_at, "
            "generated, extras, size) SELECT 'orders', n, '', now(), true, '{}', 0 "
            "FROM generate_series(1, 50000) AS n"
        )
        OutboxMessage.objects.filter(size=0).delete()
        recover_lost_messages()

        # One walk past the dead rows touches some 1,000 pages.
        assert 0 < blocks_read() < 2 * before + 1000
