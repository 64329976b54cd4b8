"""Outbox rows that have to wait."""

import signal
import time

import pytest
from django.core.management import CommandError
from django.db import connection, transaction

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.outbox import sending
from reliable_pubsub.outbox.sweeping import bursts
from tests.support.by_hand import Puppet
from tests.support.shop import (
    commit,
    leave_rows,
    on_postgres,
    on_sqlite,
    pubsub,
    rows,
    stopped,
    stored_ids,
    sweep,
    threads,
    unsent,
    wait_until_sent,
)
from tools.testbed.proxy import Proxy


@on_sqlite
@pytest.mark.own_redis
@pytest.mark.parametrize("fault", ["down", "out of memory"])
def test_rows_wait_for_redis_and_go_first_with_the_next_publish(shop, redis, fault, caplog):
    shop.sweep_in_background()
    limit = ("CONFIG", "SET", "maxmemory")
    redis.stop() if fault == "down" else redis.command(*limit, 1)
    ids = commit() + commit(count=2)
    assert OutboxMessage.objects.count() == 3
    redis.start() if fault == "down" else redis.command(*limit, 0)

    ids += commit()

    wait_until_sent()
    assert stored_ids() == ids
    assert [record.levelname for record in caplog.records].count("ERROR") == 1


@on_sqlite
@pytest.mark.own_redis
def test_a_publisher_keeps_trying_with_no_further_publish(shop, redis):
    shop.sweep_in_background()
    redis.stop()
    ids = commit()
    redis.start()

    wait_until_sent()
    assert stored_ids() == ids


@on_sqlite
@pytest.mark.own_redis
def test_only_the_first_request_waits_for_a_silent_redis(shop, redis):
    shop.configure({"orders": {}, "mail": {}})
    shop.sweep_in_background()
    redis.freeze()
    try:
        ids, waits = {"orders": [], "mail": []}, []
        for name in ["orders", "mail"] * 5:
            started = time.monotonic()
            ids[name] += commit(name)
            waits.append(time.monotonic() - started)
    finally:
        redis.thaw()

    wait_until_sent()
    assert waits[0] < 5
    assert sum(wait >= sending.PATIENCE for wait in waits) <= 2  # One more for bad luck.
    assert {name: stored_ids(name) for name in ids} == ids


@on_sqlite
def test_a_lost_reply_makes_no_duplicate_however_short_the_dedup_ttl(shop, redis):
    with Proxy(redis.port) as proxy:
        shop.configure({"orders": {"DEDUP_TTL": 0.001}}, REDIS=proxy.url)
        ids = commit()
        proxy.lose_next_reply(b"lose me")
        with transaction.atomic():
            ids.append(publish("orders", "lose me", id="given"))
        sweep()

        assert (proxy.lost_replies, stored_ids()) == (1, ids)


def test_several_relays_at_once_send_each_row_once_and_in_order(shop):
    ids = leave_rows(items=range(2000))

    with threads(4) as spawn:
        results = [
            each.result() for each in [spawn(bursts.sweep, get_config().select()) for _ in range(4)]
        ]

    assert stored_ids() == ids
    assert [errors for _, errors in results] == [[]] * 4
    # After a resend, a relay can't tell its own rows from another's, and leaves them uncounted.
    assert 0 < sum(sent.get("orders", 0) for sent, _ in results) <= len(ids)
    assert unsent() == 0


def test_stuck_channels_hold_up_no_other_and_show_in_status(shop, caplog):
    names = ["Orders", "damaged", "gone", "orders"]
    shop.configure({name: {} for name in names})
    ids = {name: leave_rows(name, range(3)) for name in names}
    OutboxMessage.objects.filter(message_id=ids["damaged"][1]).update(extras=b"{")
    shop.configure({"Orders": {"MAX_BACKLOG": 1}, "damaged": {}, "orders": {}})

    with pytest.raises(CommandError, match=r"MAX_BACKLOG.*row \d+ .*damaged.*'gone' is not in"):
        pubsub("relay", "--burst")

    assert stored_ids("orders") == ids["orders"]
    assert stored_ids("damaged") == ids["damaged"][:1]
    status = pubsub("status")
    for name, count in (("Orders", 2), ("damaged", 2), ("gone", 3)):
        assert f"{name}: {count} in the outbox, the oldest " in status

    # What the docs tell an operator to do.
    OutboxMessage.objects.filter(message_id=ids["damaged"][1]).delete()
    OutboxMessage.objects.filter(channel="gone").update(channel="orders")
    shop.configure({name: {} for name in names})
    pubsub("relay", "--burst")
    assert stored_ids("Orders") == ids["Orders"]
    assert stored_ids("damaged") == ids["damaged"][::2]
    assert stored_ids("orders") == ids["orders"] + ids["gone"]


@on_sqlite
def test_sent_rows_of_another_service_in_the_same_database_are_no_trouble(shop):
    shop.configure({"theirs": {}})
    ids = leave_rows("theirs")
    pubsub("relay", "--burst")
    shop.configure({"orders": {}})

    pubsub("relay", "--burst")

    assert "theirs" not in pubsub("status")
    assert rows() == ids


@on_sqlite
def test_a_consumer_relays_channels_that_it_does_not_serve(shop, project):
    shop.configure({"orders": {}, "mail": {}})
    ids = leave_rows("mail")
    project.consumer("orders")
    ids += leave_rows("mail")

    wait_until_sent()
    assert stored_ids("mail") == ids


@on_postgres
def test_the_relay_command_outlives_its_database_and_stops_on_a_signal(shop, project, server):
    ids = leave_rows()
    process = project.start("pubsub", "relay")
    wait_until_sent()
    with stopped(server):
        process.wait_for_output("Will keep trying")
    ids += leave_rows()

    wait_until_sent()
    assert (stored_ids(), process.stop()) == (ids, 0)


@on_sqlite
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_the_relay_command_stops_inside_code_that_swallows_an_interruption(shop, project, how):
    shop.receivers("""
        @receiver(messages_recovered)
        def observe(**kwargs):
            try:
                note(event="observing")
                wait_at("never")
            except BaseException:  # As a driver does, whose clean-up then fails.
                raise DatabaseError("a command is already in progress")
    """)
    leave_rows()
    process = project.start("pubsub", "relay")
    project.wait_for_notes(1, "observing")

    assert process.stop(how, timeout=10) == 0


@on_sqlite
def test_a_relay_refuses_a_connection_that_would_never_commit(shop):
    leave_rows()
    connection.settings_dict["AUTOCOMMIT"] = False
    connection.close()

    with pytest.raises(CommandError, match="AUTOCOMMIT"):
        pubsub("relay", "--burst")

    assert stored_ids() == []


def test_on_an_ordered_channel_a_direct_publish_does_not_overtake_waiting_rows(shop):
    ordered = {"ORDERING_KEY": ["key"]}
    shop.configure({"orders": ordered | {"MAX_BACKLOG": 2}})
    ids = leave_rows(items=[{"key": "k"}])
    ids.append(publish("orders", {"key": "k"}))
    sweep()
    assert stored_ids() == ids

    ids += leave_rows(items=[{"key": "k"}])
    ids.append(publish("orders", {"key": "k"}))  # The backlog is full, so this waits as well.
    shop.configure({"orders": ordered})
    ids.append(publish("orders", {"key": "k"}))

    sweep()
    assert stored_ids() == ids


@on_sqlite
def test_a_keys_messages_from_the_outbox_run_one_at_a_time(shop, project):
    shop.configure({"orders": {"ORDERING_KEY": ["key"]}})
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data["key"] == "held":
                wait_at("go")
            note(message)
    """)
    held = leave_rows(items=[{"key": "held"}] * 20)
    sweep()
    free = publish("orders", {"key": "free"})
    project.consumer("--concurrency", "4")
    project.wait_for_notes(1)
    assert project.status().parked == 19
    project.open_gate("go")

    assert [note["id"] for note in project.wait_for_notes(21)] == [free, *held]


@on_sqlite
def test_redis_keeps_a_rows_receipt_only_while_it_stands(shop, client):
    [id] = commit()
    [key] = client.keys("*:receipts")
    sweep()
    assert [score for _, score in client.zrange(key, 0, -1, withscores=True)] == [1]

    Puppet().finish_all()
    sweep()

    assert (rows(), stored_ids()) == ([], [id])
    [(receipt, score)] = client.zrange(key, 0, -1, withscores=True)
    assert 0 < -score / 1000 - time.time() <= 120
    # Two minutes pass; and one receipt's row was deleted by hand, long ago.
    client.zadd(key, {receipt: score + 121_000, "1000.stray": 7})
    recover_lost_messages()
    assert not client.exists(key)
