"""Trouble shows at once, with its reason, and a loss of data is told once, with its pauses."""

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.broker import roster
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations import groups, health
from tests.support.by_hand import Puppet, failed, pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import on_postgres, sweep
from tools.testbed.waiting import wait_for


def texts(kind, **options):
    return [each.text for each in health.troubles_of(**options) if each.kind == kind]


@pytest.mark.parametrize(
    ("count", "delay", "error"),
    [
        (1, 0, "HandlerTimeout: it ran past 30 s"),
        (4, None, "KeyError: 'x'"),
        (4, 3600, "KeyError: 'x'"),
        (4, 60, "Retry: asked to wait 60 s"),
    ],
)
def test_the_latest_error_is_a_warning_at_once(project, count, delay, error):
    publish_many("orders", range(count))
    (worker := Puppet()).exchange(failed=failed(worker.take(count), delay, error=error))

    for _ in ("waiting", "perhaps running again"):
        [line] = pubsub("health").out.splitlines()
        assert line.startswith("Warning: orders (main): ") and error in line
        worker.take(count)


def test_blocked_keys_are_a_warning_at_once_and_go_with_the_first_success(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    publish_many("orders", [Outgoing({"key": key}) for key in "abcabc"])
    worker = Puppet()
    worker.exchange(failed=failed(worker.take(6, ordered=True), 0, error="OSError: refused"))

    printed = pubsub("health").out
    assert "Warning: orders (main): 3 keys blocked" in printed and "'b' (1 behind it)" in printed
    assert "OSError: refused" in printed
    worker.finish_all()
    assert pubsub("health").out == "Healthy.\n"


def test_a_pause_is_named_as_the_reason_for_its_backlog(project):
    Puppet().exchange()
    groups.pause(get_config().channel("orders"), "main", 3600, "ada")
    publish("orders", 1)

    [text] = wait_for(lambda: texts("backlog_old", max_age=0))
    assert "because of the pause: ada paused it" in text


def test_changing_a_pause_leaves_it_to_who_began_it(project):
    Puppet().exchange()
    channel = get_config().channel("orders")
    groups.pause(channel, "main", 900, "ada")
    groups.pause(channel, "main", None, "bob")

    assert "ada paused it 0s ago, and bob changed that 0s ago" in pubsub("status").out
    groups.resume(channel, "main")
    groups.pause(channel, "main", None, "cy")
    assert "bob" not in pubsub("status").out


@on_postgres
@on_every_topology
def test_the_sweeper_restores_a_pause_that_redis_has_lost_and_no_other(shop, redis):
    channel = get_config().channel("orders")
    for name in ("main", "resumed"):
        groups.add(channel, name)
        groups.pause(channel, name, 3600, "ada")
    sweep()
    groups.resume(channel, "resumed")
    sweep()
    redis.flush()

    sweep()

    paused = shop.project.status().paused
    assert paused.by == "ada" and 3500 < paused.ends_in < 3600
    assert shop.project.status(group="resumed").paused is None
    [text] = texts("data_lost")
    assert "restored: main on orders, by ada" in text and "resumed" not in text
    groups.resume(channel, "main")
    sweep()
    assert shop.project.status().paused is None


@on_postgres
def test_a_loss_is_reported_though_no_process_that_knew_the_groups_is_left(shop, redis):
    pubsub("group", "add", "orders")
    sweep()
    assert not texts("data_lost")
    redis.flush()
    roster._rosters.clear()  # As in a new process.

    sweep()

    [text] = texts("data_lost")
    assert "Redis lost its data for orders" in text


def test_a_loss_is_reported_once_with_the_pauses_that_it_has_lifted(project, redis):
    names = ("orders", "mail")
    project.configure({name: {"OUTBOX": False} for name in names})
    for name in names:
        pubsub("group", "add", name)
    groups.pause(get_config().channel("mail"), "main", None, "ada")
    for _ in ("before", "after"):
        for name in names:
            publish(name, 1)
        if not texts("data_lost"):
            redis.flush()

    [text] = texts("data_lost")
    assert "orders" in text and "lifted: main on mail, by ada" in text


@on_postgres
def test_a_group_that_is_removed_and_added_again_is_not_paused(shop):
    pubsub("group", "add", "orders")
    pubsub("pause", "orders")
    sweep()
    pubsub("group", "remove", "orders", "main", "--noinput")
    pubsub("group", "add", "orders")

    sweep()

    assert shop.project.status().paused is None and not texts("data_lost")
