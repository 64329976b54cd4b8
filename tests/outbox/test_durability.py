"""What goes through the outbox outlives Redis, and its rows go when they have served."""

import time
from collections import Counter
from unittest import mock

import pytest
from django.db import connection, transaction

from reliable_pubsub import Outgoing, publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import admission, receipts
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.outbox.sweeping import bursts
from reliable_pubsub.transport.round_trip import NotConfirmed
from tests.support.by_hand import Puppet, failed, pubsub
from tests.support.delays import soon, wait_until
from tests.support.in_process import drain, ids_of
from tests.support.marks import on_every_topology
from tests.support.shop import (
    commit,
    effects,
    leave_rows,
    on_postgres,
    on_sqlite,
    rows,
    stored_ids,
    sweep,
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
    consumer.wait_for_output("Recovered")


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
    assert stored_ids() == []
    sweep()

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
def test_a_rightly_reused_id_is_a_new_message_while_its_first_row_stands(shop):
    shop.configure({"orders": {"DEDUP_TTL": 0.05}})
    commit()
    keyed("again")
    published_at = time.time()
    wait_for(lambda: time.time() > published_at + 0.1)

    keyed("again")
    recover_lost_messages()

    assert stored_ids()[1:] == ["again", "again"]


@on_sqlite
@pytest.mark.own_redis
def test_with_outbox_always_publishing_never_fails_for_redis(shop, redis):
    shop.configure({"orders": {"OUTBOX": "always", "MAX_BACKLOG": 4}})
    ids = [publish("orders", 1)]
    assert stored_ids() == rows() == ids
    shop.sweep_in_background()
    redis.stop()

    ids += [publish("orders", 2), *publish_many("orders", [3, 4, 5])]
    redis.start()

    wait_for(lambda: stored_ids() == ids[:4])
    wait_for(lambda: unsent() == 1)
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
    bursts.sweep(get_config().select())
    assert Puppet().finish_all() == ids[:2]

    assert bursts.sweep(get_config().select()).recovered == {"orders": 2}

    assert rows() == ids[2:]


@on_every_topology
@on_sqlite
def test_after_a_loss_each_group_gets_only_what_it_had_not_finished(shop, redis):
    for group in ("main", "stopped"):
        pubsub("group", "add", "orders", group)
    ids, main = commit(count=2000), Puppet()
    main.exchange(failed=failed(main.take(1)))
    assert main.finish_all() == ids[1:]
    sweep()

    redis.flush()
    sweep()

    assert Puppet().finish_all() == ids[:1]  # Its dead letter starts afresh.
    assert Puppet(group="stopped").finish_all() == ids
    sweep()
    assert rows() == []


@on_sqlite
def test_the_database_remembers_a_group_that_no_process_does(shop, redis):
    channels = {"orders": {"HISTORY": 0}}
    shop.configure(channels)
    for group in ("main", "down", "removed"):
        pubsub("group", "add", "orders", group)
    ids = commit(count=3)
    sweep()
    pubsub("group", "remove", "orders", "removed", "--noinput")
    sweep()

    redis.flush()
    shop.configure(channels)  # As after a reboot.
    ids += (early := commit())
    assert Puppet().finish_all() == early
    recover_lost_messages()  # It trims before it sweeps.

    assert Counter(Puppet(group="down").finish_all()) == Counter(ids)
    assert shop.project.status(group="removed") is None


@on_sqlite
def test_rows_outlast_dedup_ttl_and_each_use_of_an_id_is_sent_again(shop, redis):
    shop.configure({"orders": {"DEDUP_TTL": 0.05, "DB_LOG": True}})
    for _ in range(2):
        keyed("again")
        wait_until(soon(0.06))
    sweep()
    assert rows() == ["again"] * 2

    redis.flush()

    assert ids_of(drain()) == ["again"] * 2


@on_sqlite
def test_a_second_loss_in_the_middle_of_the_first_keeps_the_order(shop, redis):
    shop.configure(ORDERED)
    ids = keyed(*map(str, range(10)))
    sweep()
    redis.flush()
    shop.configure({"orders": ORDERED["orders"] | {"MAX_BACKLOG": 4}})
    bursts.sweep(get_config().select())
    assert stored_ids() == ids[:4]

    redis.flush()
    shop.configure(ORDERED)
    sweep()

    assert stored_ids() == ids


def test_a_group_that_is_away_for_two_losses_gets_nothing_that_it_had_finished(shop, redis):
    for group in ("main", "stopped"):
        pubsub("group", "add", "orders", group)
    finished = commit(count=3)
    sweep()
    Puppet().finish_all()
    unfinished = commit()
    sweep()

    for _ in range(2):
        redis.flush()
        sweep()

    assert Puppet().finish_all() == unfinished
    assert Puppet(group="stopped").finish_all() == finished + unfinished


@on_sqlite
@pytest.mark.parametrize("state", ["lost", "new"])
def test_a_failover_that_loses_only_what_the_sweeper_has_just_sent(shop, redis, client, state):
    ids = leave_rows(items=range(600))
    if state == "lost":
        sweep()
        redis.flush()
    admit_rows, calls = admission.admit_rows, []

    def admit_and_fail_over(*args, **kwargs):
        calls.append({key: client.dump(key) for key in client.scan_iter()})
        result = admit_rows(*args, **kwargs)
        if len(calls) == 1:
            redis.flush()
            for key, value in calls[0].items():
                client.restore(key, 0, value)
        return result

    with mock.patch.object(admission, "admit_rows", admit_and_fail_over):
        sweep()

    is_whole_and_in_order = stored_ids() == ids
    assert is_whole_and_in_order


@on_sqlite
def test_finished_rows_stay_while_a_replica_is_behind_and_sending_goes_on(shop):
    finished = commit(count=3)
    Puppet().finish_all()
    waiting = leave_rows()

    with mock.patch.object(receipts, "has_checkpoint", side_effect=NotConfirmed("late")):
        sweep()
    assert rows() == stored_ids() == finished + waiting

    sweep()
    assert rows() == waiting


@on_postgres
def test_a_loss_of_many_rows_takes_no_long_statement(shop, redis):
    ids = commit(count=3000)
    sweep()
    redis.flush()
    changed = []

    def count_rows(execute, sql, params, many, context):
        execute(sql, params, many, context)
        changed.append(context["cursor"].rowcount)

    with connection.execute_wrapper(count_rows):
        sweep()

    assert (stored_ids(), max(changed)) == (ids, 500)
