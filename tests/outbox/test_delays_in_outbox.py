"""Scheduling and cancelling commit in order, and outlive Redis."""

from collections import Counter
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from reliable_pubsub import Outgoing, cancel, publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import receipts, schedule
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.outbox import relay
from tests.support.by_hand import Puppet
from tests.support.delays import scheduled_ids, soon, wait_until
from tests.support.marks import on_every_topology
from tests.support.released import ReleasedProject
from tests.support.shop import commit, effects, on_sqlite, rows, stored_ids, unsent
from tools.testbed.snapshots import replace_data, take_snapshot
from tools.testbed.waiting import wait_for


@pytest.fixture
def shop(shop):
    """Its process has swept once, so commits send from memory. No thread sweeps behind the test."""
    with mock.patch("reliable_pubsub.outbox.keeper.Keeper._keep"):
        warm_up()
        yield shop


def warm_up():
    list(relay.of(get_config().channel("orders")).sweep(5, thorough=True))


@contextmanager
def dying():
    """Commit as another process does, which dies before it sends."""
    with transaction.atomic():
        yield
        connection.run_on_commit.clear()
    relay.of(get_config().channel("orders")).uncalled.clear()


def later(id="a", data=1, **when):
    with transaction.atomic():
        return publish("orders", data, id=id, **when or {"delay": 60})


def withdraw(id="a"):
    with transaction.atomic():
        assert cancel("orders", id) is None


def bodies():
    return [each.read_body() for each in schedule.page(get_config().channel("orders"), 0, 99)]


def sweep():
    assert relay.relay_all()[1] == []


def assert_lasts(redis, expected):
    """The schedule is so now, after a sweep, and after each of two losses."""
    for step in (lambda: None, sweep, *[lambda: (redis.flush(), sweep())] * 2):
        step()
        assert (bodies(), stored_ids()) == (expected, [])
    assert unsent() == 0


@pytest.mark.parametrize("block", [transaction.atomic, dying])
def test_one_id_is_scheduled_cancelled_and_scheduled_again_in_order(shop, redis, block):
    when = soon(60)
    with block():
        for number in range(3):
            cancel("orders", "a")
            publish("orders", number, id="a", at=when)
        publish("orders", "a duplicate", id="a", delay=90)
        publish("orders", 9, id="b", at=when)
        publish("orders", "a duplicate with no delay", id="b")
        cancel("orders", "b")
        assert bodies() == []
    if block is dying:
        assert unsent() == 10
        sweep()

    assert_lasts(redis, [b"2"])


@on_sqlite
@pytest.mark.parametrize("outbox", [True, False])
def test_a_rollback_undoes_scheduling_and_cancelling(shop, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}})
    for id in "ab":
        later(id)
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            cancel("orders", "a")
            later("undone")
            raise KeyError
        cancel("orders", "b")
        later("c")
        assert scheduled_ids() == ["a", "b"]

    assert scheduled_ids() == ["a", "c"]


@on_sqlite
@on_every_topology
@pytest.mark.parametrize("state", ["unsent", "sent", "swept", "lost"])
@pytest.mark.parametrize("inside", [True, False])
def test_a_cancelled_message_never_comes_back(shop, redis, state, inside):
    later("kept", 7)
    with dying() if state == "unsent" else transaction.atomic():
        later()
    if state in ("swept", "lost"):
        sweep()
    if state == "lost":
        redis.flush()

    if inside:
        withdraw()
    else:
        assert [cancel("orders", "a"), cancel("orders", "a")] == [True, False]

    if state == "lost":
        sweep()
    assert_lasts(redis, [b"7"])


@on_sqlite
def test_it_stays_cancelled_though_it_is_overdue_when_the_loss_is_noticed(shop, redis):
    later(at=(when := soon()))
    withdraw()
    redis.flush()
    wait_until(when)

    sweep()

    assert (stored_ids(), scheduled_ids(), rows()) == ([], [], ["a"])  # The cancellation.


@on_sqlite
def test_a_cancellation_counts_from_its_call_and_not_from_when_it_is_sent(shop):
    for id in ("in time", "too late"):
        later(id, at=(when := soon(0.4)))
    with dying():
        cancel("orders", "in time")
        wait_until(when, after=0.1)
        cancel("orders", "too late")

    sweep()

    assert Puppet().finish_all() == ["too late"]


@on_sqlite
@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("state", ["unsent", "lost"])
def test_a_new_message_waits_for_the_cancellation_that_frees_its_id(shop, redis, inside, state):
    later(data=1)
    with dying():
        cancel("orders", "a")
    if state == "lost":
        sweep()
        redis.flush()

    later(data=2) if inside else publish("orders", 2, id="a", delay=60)

    assert_lasts(redis, [b"2"])


@on_sqlite
@pytest.mark.own_redis
@pytest.mark.parametrize("first", [later, lambda: publish("orders", 1, id="a", delay=60)])
def test_a_snapshot_from_before_the_cancellation_does_not_bring_it_back(shop, redis, first):
    first()
    redis.command("SAVE")
    withdraw()
    later("b")
    sweep()
    redis.kill()
    redis.start()
    assert scheduled_ids() == ["a"]

    sweep()

    assert scheduled_ids() == ["b"]


@on_sqlite
def test_newer_rows_hide_no_loss(shop, redis):
    later("old")
    sweep()
    redis.flush()
    later("new")

    list(relay.of(get_config().channel("orders")).sweep(5, thorough=False))

    assert sorted(scheduled_ids()) == ["new", "old"]


@on_sqlite
@pytest.mark.own_redis
def test_a_cancellation_waits_in_the_outbox_while_redis_is_down(shop, redis):
    later()
    redis.command("SAVE")
    redis.kill()

    assert cancel("orders", "a") is None

    redis.start()
    sweep()
    assert scheduled_ids() == []


@on_sqlite
def test_a_full_backlog_holds_up_no_cancellation(shop):
    shop.configure({"orders": {"MAX_BACKLOG": 1}})
    later()
    ids = commit()
    assert unsent() == 1

    withdraw()

    assert (scheduled_ids(), stored_ids()) == ([], ids)


@on_sqlite
def test_a_message_that_fell_due_in_an_outage_goes_where_it_would_have(shop):
    with dying():
        later("delayed", at=(when := soon(0.2)))
        publish("orders", 1, id="before")
        wait_until(when, after=0.01)
        publish("orders", 1, id="after")

    sweep()

    assert stored_ids() == ["before", "delayed", "after"]


@on_sqlite
def test_a_row_outlasts_dedup_ttl_while_it_waits_and_then_until_it_is_finished(shop, redis):
    shop.configure({"orders": {"DEDUP_TTL": 0.6}})
    started = soon(0)
    later(at=(when := soon(0.9)))
    wait_until(started, after=0.65)
    sweep()
    redis.flush()
    sweep()
    wait_until(when, after=0.06)
    consumer = Puppet()
    positions = consumer.take(1)
    sweep()
    assert (stored_ids(), rows()) == (["a"], ["a"])

    consumer.exchange(done=positions)
    sweep()

    assert rows() == []


def test_sweeps_read_no_scheduled_row_and_delete_finished_ones_behind_them(shop):
    with transaction.atomic():
        waiting = publish_many("orders", [Outgoing(1, delay=600)] * 1100)
    sweep()
    commit(count=3)
    Puppet().finish_all()

    with mock.patch.object(receipts, "progress", wraps=receipts.progress) as progress:
        sweep()

    assert rows() == scheduled_ids() == waiting
    assert sum(len(call.args[1]) for call in progress.call_args_list) < 10


@on_sqlite
def test_a_request_without_delays_makes_no_query_for_them(shop):
    later()
    with CaptureQueriesContext(connection) as queries:
        commit()
    assert [each["sql"].split()[0] for each in queries] == ["BEGIN", "INSERT", "COMMIT"]


def test_effects_happen_once_through_a_loss_and_a_freed_id_runs(shop, project, redis):
    shop.configure({"orders": {"DB_LOG": True}})
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            Effect.objects.create(name=f"{message.id} {message.data}")
            note(message)
    """)
    project.consumer()
    when = soon(1)
    for id in ("kept", "cancelled", "moved"):
        later(id, "first", at=when)
    withdraw("cancelled")
    with transaction.atomic():
        cancel("orders", "moved")
        publish("orders", "second", id="moved", at=when)

    redis.flush()

    wait_for(lambda: sorted(rows()) == ["cancelled", "moved"], 30, "only cancellations to stay")
    assert effects() == Counter(["kept first", "moved second"])
    assert min(note["time"] for note in project.notes()) >= when.timestamp()


@on_sqlite
def test_the_released_relay_sends_no_delayed_row_early_and_deletes_none(shop, project, database):
    with dying():
        later()
        cancel("orders", "b")
    released = ReleasedProject(project)
    released.configure(database=database)

    released.python("""
        from django.db import transaction
        with transaction.atomic():
            publish("orders", 1, id="released")
    """)

    assert (stored_ids(), OutboxMessage.objects.count()) == ([], 3)
    recover_lost_messages()
    assert (stored_ids(), scheduled_ids()) == (["released"], ["a"])


@on_sqlite
@pytest.mark.own_redis("--appendonly", "yes", "--appendfsync", "always")
@pytest.mark.parametrize("consumer", ["starts later", "runs", "bursts"])
def test_a_cancelled_message_that_is_overdue_in_an_old_snapshot_does_not_run(
    shop, project, redis, consumer
):
    shop.configure(RECOVERY_INTERVAL=1)
    running = project.consumer()
    when = soon(1.5)
    later("cancelled", at=when), later("kept", at=when)
    snapshot = take_snapshot(redis)
    withdraw("cancelled")
    project.wait_for_notes(1)
    wait_for(lambda: rows() == ["cancelled"])
    if consumer != "runs":
        assert running.stop() == 0

    replace_data(redis, snapshot)
    redis.start()
    if consumer != "runs":
        project.consumer() if consumer == "starts later" else project.burst()

    project.wait_for_notes(2)
    project.wait_until_settled()
    assert project.counts() == {"kept": 2}
