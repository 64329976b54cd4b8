"""Delayed messages, which wait in the database."""

import json
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest
from django.core.management.base import CommandError
from django.db import connection, transaction

from reliable_pubsub import (
    InvalidMessage,
    Outgoing,
    PublishError,
    cancel,
    publish,
    publish_many,
)
from reliable_pubsub.db import tables
from reliable_pubsub.models import OutboxMessage, SweeperSeat, Timer
from tests.broker.test_acl import login  # noqa: F401
from tests.outbox.test_outbox import rolled_back
from tests.support.by_hand import Puppet, key_names, pubsub
from tests.support.delays import check_punctuality, scheduled_ids, soon, wait_until
from tests.support.in_process import data_of, drain
from tests.support.marks import on_every_topology
from tests.support.shop import (
    effects,
    on_postgres,
    on_servers,
    on_sqlite,
    stored,
    stored_ids,
    sweep,
    threads,
)
from tools.testbed.waiting import wait_for

LOGGED = {"orders": {"DB_LOG": True}}
MIB = 1024 * 1024


@on_postgres
@on_every_topology
def test_an_idle_consumer_is_never_early_and_barely_late(shop, project, login):  # noqa: F811
    shop.configure(cache=login, RECOVERY_INTERVAL=1)  # The documented rights are enough.
    check_punctuality(project)


def test_a_timer_can_be_moved_whether_it_waits_is_overdue_or_has_fired(shop):
    shop.configure(LOGGED)

    def move(body, delay):
        with transaction.atomic():
            was_waiting = cancel("orders", "reminder")
            publish("orders", body, id="reminder", delay=delay)
        return was_waiting

    assert [move("waiting", 60), move("overdue", 0), move("first", 0)] == [False, True, True]
    assert data_of(drain()) == ["first"]

    publish("orders", "first", id="reminder", delay=0)  # Its id stays taken.
    assert (drain(), scheduled_ids()) == ([], [])

    assert move("second", 0) is False
    assert data_of(drain()) == ["second"]


@on_postgres
def test_a_receiver_can_set_its_own_reminder_again(shop, project):
    shop.configure(LOGGED)
    shop.receivers("""
        @receiver(message_received)
        def remind(message, **kwargs):
            Effect.objects.create(name=message.data)
            if message.data < 3:
                cancel("orders", message.id)
                publish("orders", message.data + 1, id=message.id, delay=0.05)
    """)
    publish("orders", 0, id="reminder", delay=0.05)

    project.consumer()

    wait_for(lambda: effects() == Counter("0123"))


@on_sqlite
def test_cancel_frees_a_fired_id_for_a_message_with_no_delay_too(shop):
    shop.configure(LOGGED)
    publish("orders", "timer", id="a", delay=0)
    assert data_of(drain()) == ["timer"]
    publish("orders", "timer", id="a")
    assert drain() == []

    with transaction.atomic():
        assert cancel("orders", "a") is False
        publish("orders", "now", id="a")
    publish("orders", "now", id="a")

    assert data_of(drain()) == ["now"]


@on_sqlite
@pytest.mark.parametrize("has_run", [False, True])
def test_a_message_that_takes_a_freed_id_runs_once_through_a_loss(shop, redis, has_run):
    shop.configure(LOGGED)
    publish("orders", "timer", id="a", delay=0)
    assert data_of(drain()) == ["timer"]
    with transaction.atomic():
        cancel("orders", "a")
        publish_many("orders", [Outgoing("now", "a")] * 2)
    pubsub("group", "add", "orders", "stopped")  # It keeps the rows.
    arrived = drain() if has_run else []

    redis.flush()

    assert data_of(arrived + drain()) == ["now"]
    publish("orders", "now", id="a")
    assert drain() == []


@on_sqlite
def test_a_cancellation_that_was_rolled_back_frees_no_id(shop):
    publish("orders", 1, id="a")
    with transaction.atomic():
        with rolled_back():
            cancel("orders", "a")
        publish("orders", 1, id="a")

    assert stored_ids() == ["a"]


@on_sqlite
def test_cancel_frees_an_id_that_both_a_message_and_a_timer_have(shop):
    publish("orders", "first", id="a")
    publish("orders", "timer", id="a", delay=60)

    assert cancel("orders", "a")
    publish("orders", "second", id="a")

    assert data_of(drain()) == ["first", "second"]


@on_sqlite
@pytest.mark.own_redis
def test_timers_need_no_redis_and_outlive_it(shop, redis):
    redis.stop()
    publish("orders", "kept", id="kept", delay=0.01)
    publish("orders", "moved", id="moved", delay=3600)
    publish("orders", "cancelled", id="now", delay=0.01)
    assert cancel("orders", "moved") and cancel("orders", "now") and not cancel("orders", "other")
    publish("orders", "moved", id="moved", at=(when := soon(0.02)))
    with transaction.atomic():
        publish("orders", "now", id="now")
    wait_until(when)

    redis.start()

    assert data_of(drain()) == ["now", "kept", "moved"]


def test_a_rollback_undoes_setting_and_cancelling(shop):
    publish("orders", 1, id="kept", delay=60)

    with rolled_back():
        publish("orders", 1, id="undone", delay=60)
        assert cancel("orders", "kept") and cancel("orders", "undone")

    assert scheduled_ids() == ["kept"]


def test_timers_that_are_due_together_keep_their_order_and_their_headers(shop):
    ids = [str(n) for n in range(1200, 0, -1)]
    for id in (ids[-1], ids[-5]):  # Their rows are the oldest, and they are set among new ones.
        cancel("orders", publish("orders", 1, id=id, delay=60))
    when = soon(0.5)
    for id in ids[:20]:
        publish("orders", 1, id=id, at=when, headers={"a": "é"})
    publish_many("orders", [Outgoing(1, id, at=when) for id in ids[20:]])
    wait_until(when, after=0.002)

    assert sweep() == 0  # They are not recovered, only due.

    assert stored_ids() == ids
    assert stored()[0].headers == {"a": "é"}
    assert stored()[0].published_at < when


@on_sqlite
def test_timers_take_nothing_of_redis_or_its_backlog(shop, client):
    shop.configure({"orders": {"MAX_BACKLOG": 2}})

    now, *later = publish_many("orders", [1, *[Outgoing(2, delay=60)] * 5])

    assert [now, publish("orders", 3)] == stored_ids()
    assert scheduled_ids() == later
    assert not [name for name in key_names(client) if "schedule" in name]
    assert client.zcard("pubsub:v1:{orders}:ids") == 2


def test_a_repeated_id_is_silent_and_another_body_is_a_conflict(shop):
    publish_many("orders", [Outgoing(body, "a", delay=60) for body in (1, 1, 2)])
    publish("orders", 2, id="a", delay=60)
    publish("orders", 1, id="a ", delay=60)

    assert (scheduled_ids(), stored_ids()) == (["a", "a "], [])
    assert "Conflicts on orders: 1" in pubsub("conflict", "list", "orders").out

    pubsub("conflict", "admit", "orders", "a")
    assert (sorted(scheduled_ids()), stored_ids()) == (["a", "a", "a "], [])
    assert cancel("orders", "a")
    assert scheduled_ids() == ["a "]


@on_sqlite
def test_a_mark_goes_after_dedup_ttl_and_frees_its_id(shop):
    shop.configure({"orders": {"DEDUP_TTL": 1.5}})  # The first sweep must end well within it.
    publish("orders", 1, id="a", delay=0)
    sweep()
    assert Timer.objects.count() == 1
    wait_until(soon(1.5))

    sweep()

    assert Timer.objects.count() == 0
    publish("orders", 2, id="a", delay=0)
    assert data_of(drain()) == [1, 2]


@on_servers
def test_a_cancellation_either_wins_or_knows_that_it_has_lost(shop):
    shop.sweep_in_background()
    ids = publish_many("orders", [Outgoing(n, delay=0.3 + n / 1000) for n in range(300)])
    wait_for(stored_ids, interval=0.001)

    with threads(2) as start:
        calls = [
            start(lambda some: {id for id in some if cancel("orders", id)}, part)
            for part in (ids[:150], ids[:149:-1])
        ]
        cancelled = calls[0].result() | calls[1].result()

    wait_for(lambda: len(stored_ids()) >= len(ids) - len(cancelled))
    sweep()
    assert 0 < len(cancelled) < len(ids)
    assert Counter(stored_ids()) == Counter(set(ids) - cancelled)


@on_servers
def test_an_open_transaction_holds_up_only_its_own_timer(shop):
    publish_many("orders", [Outgoing(1, id, delay=0) for id in ("locked", "free")])

    with threads() as start, rolled_back():
        assert cancel("orders", "locked")
        start(sweep).result(20)
        assert stored_ids() == ["free"]

    sweep()
    assert stored_ids() == ["free", "locked"]


def test_debouncing_keeps_the_first_time_and_the_last_body(shop):
    shop.configure({"orders": {"DB_LOG": True, "ID": ["pk"]}})
    first = publish("orders", {"pk": 1, "v": 1}, at=(when := soon(0.4)), debounce_key=1)
    edits = [Outgoing({"pk": 1, "v": v}, delay=60, debounce_key="1") for v in (2, 3)]
    assert publish_many("orders", edits) == [first] * 2
    other = publish("orders", {"pk": 2}, delay=60, debounce_key=2)
    assert scheduled_ids() == [first, other]
    wait_until(when, after=0.002)
    assert data_of(drain()) == [{"pk": 1, "v": 3}]

    publish("orders", {"pk": 1, "v": 3}, delay=0, debounce_key=1)  # The same id and body again.

    assert data_of(drain()) == [{"pk": 1, "v": 3}]
    assert cancel("orders", other)
    assert scheduled_ids() == []


def test_a_calls_edits_of_one_key_take_work_in_proportion(shop):
    values = []

    def count_values(execute, sql, params, *more):
        values.extend(params or ())
        return execute(sql, params, *more)

    with connection.execute_wrapper(count_values):
        publish_many("orders", [Outgoing(n, delay=60, debounce_key="k") for n in range(200)])

    assert len(values) < 200 * 50
    assert [bytes(each.body) for each in Timer.objects.all()] == [b"199"]


@on_servers
@pytest.mark.parametrize("has_marks", [False, True])
def test_transactions_with_different_timers_never_wait_for_each_other(shop, has_marks):
    if has_marks:
        publish_many("orders", [Outgoing(0, f"{name}0", delay=60) for name in "abc"])
        publish_many("orders", [Outgoing(0, delay=60, debounce_key=name) for name in "abc"])
    together = threading.Barrier(3)

    def work(name):
        with transaction.atomic():
            for number in range(4):
                cancel("orders", f"{name}{number}")
                together.wait(5)
                publish("orders", 1, id=f"{name}{number}", delay=60)
                publish("orders", 1, delay=60, debounce_key=name)
                publish_many("orders", [Outgoing(1, delay=60)] * 5)
                together.wait(5)

    with threads(3) as start:
        assert [each.exception() for each in [start(work, name) for name in "abc"]] == [None] * 3


@on_servers
def test_a_steady_stream_of_edits_cannot_keep_a_timer_from_firing(shop):
    shop.sweep_in_background()
    enough = threading.Event()

    def edit():
        while not enough.is_set():
            with transaction.atomic():
                publish("orders", "edit", delay=0.1, debounce_key="k")
                time.sleep(0.01)

    with threads(3) as start:
        editors = [start(edit) for _ in range(3)]
        try:
            wait_for(lambda: len(stored()) >= 3, 20, "timers to fire during the edits")
        finally:
            enough.set()
        for editor in editors:
            editor.result()
    publish("orders", "last", delay=0.1, debounce_key="k")

    wait_for(lambda: stored()[-1].body == b'"last"')


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_large_bodies_pass_through_unchanged(shop):
    shop.configure({"orders": {"FORMAT": "bytes"}})
    first, second = b"\0'" * 4 * MIB, b"'\0" * 4 * MIB
    for body in (first, first):
        publish("orders", body, id="a", delay=0)
    for body in (first, second):
        publish("orders", body, delay=60, debounce_key="k")
    Timer.objects.update(due=1)

    sweep()

    is_same = [each.body for each in stored()] == [first, second]
    assert is_same


@on_sqlite
def test_bad_input_and_a_missing_table_are_explained(shop):
    with pytest.raises(InvalidMessage, match="debounce_key needs a delay"):
        publish("orders", 1, debounce_key="k")
    with pytest.raises(InvalidMessage, match="debounce_key must be"):
        publish("orders", 1, delay=1, debounce_key=1.5)
    with connection.schema_editor() as editor:
        editor.delete_model(SweeperSeat)
    tables._found.clear()

    for call in (lambda: publish("orders", 1, delay=1), lambda: cancel("orders", "a")):
        with pytest.raises(PublishError, match=r"manage\.py migrate.*OUTBOX to False"):
            call()


@on_sqlite
def test_an_operator_lists_shows_and_cancels_timers(shop):
    shop.configure({"orders": {"OUTBOX": False}})
    publish("orders", "in Redis", id="redis", delay=timedelta(hours=2))
    shop.configure()
    publish("orders", "soon\x1b", id="first", delay=3600)
    when = soon(3 * 3600)
    publish_many("orders", [Outgoing(n, n, at=when) for n in range(1100)])

    lines = pubsub("scheduled", "list", "orders").out.splitlines()
    assert lines[0] == "Scheduled on orders: 1,102"
    assert [line.split()[0] for line in lines[1:]] == ["first", "redis", *map(str, range(1100))]
    assert '"soon\\u001b"' in pubsub("scheduled", "list", "orders", "first").out
    assert "scheduled. It is due at" in pubsub("show", "orders", "first").out
    [row] = json.loads(pubsub("status", "--json").out)
    assert (row["scheduled"], 3500 < row["next_due_in"] <= 3601) == (1102, True)

    with pytest.raises(CommandError, match="no scheduled message 'other'"):
        pubsub("scheduled", "cancel", "orders", "first", "other")
    assert "Cancelled 1 " in pubsub("scheduled", "cancel", "orders", "first", answer="y").out
    assert "It was cancelled at" in pubsub("show", "orders", "first").out
    assert "Cancelled 1,101 " in pubsub("scheduled", "cancel", "orders", "--all", answer="y").out
    assert scheduled_ids() == []


@on_sqlite
def test_cancel_reaches_a_timer_from_when_the_channel_had_no_outbox(shop):
    shop.configure({"orders": {"OUTBOX": False}})
    publish("orders", 1, id="a", delay=60)
    shop.configure()

    assert (cancel("orders", "a"), scheduled_ids()) == (True, [])


@on_sqlite
def test_a_fired_timer_is_an_outbox_row_until_it_is_finished(shop, redis):
    publish("orders", 1, id="a", delay=0)
    sweep()
    redis.flush()
    sweep()

    assert Puppet().finish_all() == ["a"]
    sweep()
    assert OutboxMessage.objects.count() == 0
