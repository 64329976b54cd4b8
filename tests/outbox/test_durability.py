"""What goes through the outbox outlives Redis, and its rows go when they have served."""

import time
from collections import Counter
from itertools import islice
from unittest import mock

import pytest
from django.db import transaction

from reliable_pubsub import Outgoing, publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import receipts
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.outbox import relay, sweep
from reliable_pubsub.transport.round_trip import NotConfirmed
from tests.support.by_hand import Puppet, failed, pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import (
    commit,
    effects,
    leave_rows,
    on_postgres,
    on_sqlite,
    rows,
    sessions,
    stored_ids,
    unsent,
)
from tools.testbed.waiting import wait_for

ORDERED = {"orders": {"ORDERING_KEY": ["key"]}}


def keyed(*ids):
    with transaction.atomic():
        return publish_many("orders", [Outgoing({"key": "k"}, id) for id in ids])


@pytest.mark.own_redis
@pytest.mark.parametrize("loss", ["flush", "restart", "snapshot"])
def test_effects_happen_once_and_in_order_through_a_loss(shop, project, redis, loss):
    shop.configure({"orders": {"ORDERING_KEY": ["key"], "DB_LOG": True}})
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id == "20":
                note(message, "holding")
                wait_at("go")
            Effect.objects.create(name=message.id)
            note(message)
    """)
    ids = keyed(*map(str, range(10)))
    if loss == "snapshot":
        redis.command("SAVE")
    ids += keyed(*map(str, range(10, 40)))
    recover_lost_messages()
    ids += keyed(*map(str, range(40, 50)))
    consumer = project.consumer()
    project.wait_for_notes(1, "holding")

    redis.flush() if loss == "flush" else (redis.kill(), redis.start())
    project.open_gate("go")

    wait_for(lambda: not rows(), 30, "the outbox to empty")
    assert effects() == Counter(ids)
    assert [note["id"] for note in project.notes()] == ids
    assert "Redis has lost messages of orders" in consumer.output
    assert "Recovered" in consumer.output


@on_sqlite
@on_every_topology
@pytest.mark.parametrize("unchecked", [[], ["unchecked"]])
def test_lost_rows_go_before_newer_ones_whoever_notices(shop, redis, unchecked):
    shop.configure(ORDERED)
    ids = keyed("checked-1", "checked-2")
    recover_lost_messages()
    ids += keyed(*unchecked)
    redis.flush()

    ids += keyed("new")

    assert stored_ids() == ids


@on_sqlite
def test_a_row_stays_until_every_group_has_finished_and_a_dead_letter_keeps_only_its_own(shop):
    for group in ("main", "slow"):
        pubsub("group", "add", "orders", group)
    ids = commit(count=1200)
    Puppet().finish_all()
    recover_lost_messages()
    assert (rows(), unsent()) == (ids, 0)

    slow = Puppet(group="slow")
    dead, retrying, running = slow.take(3)
    slow.exchange(failed=failed([dead]) + failed([retrying], 3600), kept=[running])
    Puppet("peer", "slow").finish_all()
    recover_lost_messages()
    assert rows() == ids[:3]

    slow.exchange(done=[running])
    pubsub("dead", "discard", "orders", ids[0], "--group", "slow", "--noinput")
    recover_lost_messages()
    assert rows() == [ids[1]]


@on_sqlite
def test_many_dead_letters_hide_no_finished_row(shop):
    dead = commit(count=1200)
    Puppet().reject_all()
    commit(count=10)
    Puppet().finish_all()

    recover_lost_messages()
    assert rows() == dead

    pubsub("dead", "discard", "orders", *dead[-3:], "--noinput")
    for _ in range(3):
        recover_lost_messages()
    assert rows() == dead[:-3]


@on_sqlite
def test_a_row_goes_after_dedup_ttl_but_only_once_it_has_been_sent(shop, redis):
    shop.configure({"orders": {"DEDUP_TTL": 0.5}})
    ids = commit() + leave_rows()
    published_at = time.time()
    wait_for(lambda: time.time() > published_at + 0.5)

    recover_lost_messages()

    assert (stored_ids(), rows()) == (ids, [])


@on_sqlite
def test_expired_rows_that_a_late_replica_keeps_are_not_lost_again_and_again(shop, redis):
    commit(count=2 * sweep.BATCH)
    recover_lost_messages()
    redis.flush()
    OutboxMessage.objects.update(extras='{"published": "1"}')
    ids = leave_rows()

    with mock.patch.object(receipts, "spend", side_effect=NotConfirmed("late")):
        steps = relay.of(get_config().channel("orders")).sweep(5, thorough=True)
        assert len(list(islice(steps, 20))) < 20

    assert stored_ids() == ids


@on_sqlite
def test_a_rightly_reused_id_is_a_new_message_while_its_first_row_stands(shop):
    shop.configure({"orders": {"DEDUP_TTL": 0.05}})
    commit()
    keyed("again")
    published_at = time.time()
    wait_for(lambda: time.time() > published_at + 0.1)

    keyed("again")
    recover_lost_messages()

    assert stored_ids()[1:] == ["again", "again"]


def test_the_table_stays_bounded_with_no_relay(shop):
    consumer, sizes = Puppet(), []
    consumer.exchange()
    for _ in range(30):
        for _ in range(5):
            commit(count=20)
            consumer.finish_all()
        sizes.append(len(rows()))

    assert max(sizes) <= 3 * relay.SWEEP_AFTER_ROWS


@on_postgres
def test_an_idle_web_process_recovers_and_tidies_and_keeps_no_connection(
    shop, project, redis, server
):
    shop.receivers("")
    project.write(
        "script.py",
        """
        from app.receivers import *
        from reliable_pubsub.publishing import relay

        relay.IDLE_AFTER = 0.5
        for id in "abc":
            with transaction.atomic():
                publish("orders", 1, id=id)
        connection.close()
        note(None, "published")
        wait_at("never")
        """,
    )
    web = project.start("shell", "-c", "import script")
    project.wait_for_notes(1, "published")
    wait_for(lambda: not OutboxMessage.objects.filter(stage=0).exists())

    redis.flush()

    wait_for(lambda: stored_ids() == ["a", "b", "c"], 10, "the recovery")
    web.wait_for_output("Redis has lost messages of orders")
    wait_for(lambda: sessions(server) == [])
    Puppet().finish_all()
    wait_for(lambda: rows() == [] and sessions(server) == [], 10, "the rows to go")


@on_sqlite
@pytest.mark.own_redis
def test_with_outbox_always_publishing_never_fails_for_redis(shop, redis):
    shop.configure({"orders": {"OUTBOX": "always", "MAX_BACKLOG": 4}})
    ids = [publish("orders", 1)]
    assert stored_ids() == rows() == ids
    redis.stop()

    ids += [publish("orders", 2), *publish_many("orders", [3, 4, 5])]
    redis.start()

    wait_for(lambda: stored_ids() == ids[:4])
    assert unsent() == 1
    assert Puppet().finish_all()[:4] == ids[:4]
    wait_for(lambda: stored_ids() == ids)


@on_postgres
def test_the_log_skips_a_lost_row_that_is_sent_again_long_after(shop, project, redis):
    shop.configure({"orders": {"DB_LOG": True, "DEDUP_TTL": 0.05}})
    shop.receivers("receiver(message_received)(lambda message, **_: note(message))")
    ids = leave_rows()
    [row] = OutboxMessage.objects.all()
    project.burst()

    redis.flush()
    row.save()  # As if no relay had looked at it before the loss.
    project.burst()

    assert (stored_ids(), project.counts()) == (ids, Counter(ids))


@on_sqlite
def test_finished_rows_go_while_a_full_backlog_refuses_others(shop):
    shop.configure({"orders": {"MAX_BACKLOG": 2}})
    ids = leave_rows(items=range(10))
    relay.relay_all()
    assert Puppet().finish_all() == ids[:2]

    assert relay.relay_all()[0] == {"orders": 2}

    assert rows() == ids[2:]
