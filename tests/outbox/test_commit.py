"""What a request does for the outbox, and what it never sends."""

import contextlib
import threading

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from reliable_pubsub import publish, publish_many, recover_lost_messages
from reliable_pubsub.models import OutboxMessage
from tests.support.shop import (
    commit,
    leave_rows,
    on_postgres,
    on_servers,
    on_sqlite,
    stored_ids,
    sweep,
    threads,
)
from tools.testbed.waiting import wait_for

ORDERED = {"orders": {"ORDERING_KEY": ["key"]}}


@pytest.fixture
def warm(shop):
    """A process's first commit also asks whether the tables exist."""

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


def test_a_key_waits_for_a_row_that_another_process_has_left(warm):
    ids = warm(ORDERED)
    ids += leave_rows(items=[{"key": "k"}])

    with transaction.atomic():
        ids.append(publish("orders", {"key": "k"}))

    assert stored_ids() == ids[:1]
    sweep()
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
    sweep()

    assert stored_ids()[-2:] == ["late", "next"]


@pytest.mark.parametrize("outbox", [True, False])
@on_sqlite
def test_it_is_sent_after_the_other_callbacks_even_if_one_raises(shop, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}})
    seen = []

    with pytest.raises(ZeroDivisionError), transaction.atomic():
        publish("orders", 1, id="a")
        transaction.on_commit(lambda: seen.append(stored_ids()))
        transaction.on_commit(lambda: 1 / 0)

    assert (seen, stored_ids()) == ([[]], ["a"])


@on_postgres
def test_a_sweeper_leaves_a_fresh_row_to_its_request(shop):
    shop.sweep_in_background()
    ids = commit()
    wait_for(lambda: OutboxMessage.objects.filter(era=1).exists())

    def invalidate_a_cache():
        publish("orders", 1, id="timer", delay=0)
        wait_for(lambda: "timer" in stored_ids())  # So the sweeper has seen the row before it.

    with transaction.atomic():
        transaction.on_commit(invalidate_a_cache)
        publish("orders", 1, id="a")

    assert stored_ids() == [*ids, "timer", "a"]


@pytest.mark.parametrize("keys", [2, 30])
def test_each_of_a_calls_keys_waits_for_its_rows(warm, keys):
    ids = warm(ORDERED) + leave_rows(items=[{"key": keys - 1}])

    ids += publish_many("orders", [{"key": key} for key in range(keys)])

    assert stored_ids() == ids[:1]
    sweep()
    assert stored_ids() == ids
    assert publish_many("orders", [{"key": key} for key in range(keys)]) == stored_ids()[-keys:]
    assert OutboxMessage.objects.count() == len(ids)
