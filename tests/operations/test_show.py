"""pubsub show"""

import json
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError
from django.db import transaction

from reliable_pubsub import Outgoing, cancel, publish, publish_many
from reliable_pubsub.broker import upkeep
from reliable_pubsub.broker.inspection.servers import describe_servers
from reliable_pubsub.conf import get_config
from tests.support.by_hand import EXPIRED, Puppet, failed, pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import leave_rows, on_postgres, run_logged, stopped, wait_until_sent


def show(id, group="main"):
    found = json.loads(pubsub("show", "orders", id, "--json").out)
    return next(each for each in found if each["group"] == group)


def trim():
    [channel] = get_config().select()
    while upkeep.trim([(channel, describe_servers([channel])[0])]) == [1]:
        pass


@on_every_topology
@pytest.mark.parametrize("is_trimmed", [False, True])
def test_each_state_is_found_with_its_reason(project, client, is_trimmed):
    project.configure({"orders": {"ORDERING_KEY": ["key"], "HISTORY": 0}})
    keys = {"done": 1, "dead": 2, "retrying": 3, "running": 4, "parked": 3}
    publish_many("orders", [Outgoing({"key": key}, id=id) for id, key in keys.items()])
    publish_many("orders", [{"key": n} for n in range(10, 60)])
    worker = Puppet("worker")
    done, dead, retrying, running, *rest = worker.take(54, ordered=True)
    outcomes = failed([dead]) + failed([retrying], 3600, 2, "KeyError: 'x'")
    worker.exchange(done=[done, *rest], failed=outcomes, kept=[running])
    publish_many("orders", [Outgoing({"key": 5}), Outgoing({"key": 3}, id="unread")])
    if is_trimmed:
        trim()
        assert client.xlen("pubsub:v1:{orders}:stream") == 2

    found = {id: show(id) for id in [*keys, "unread", "never"]}

    assert [each["state"] for each in found.values()] == [
        *("finished", "dead", "retrying", "running", "waiting", "waiting", "unknown")
    ]
    assert (found["retrying"]["attempts"], found["retrying"]["error"]) == (2, "KeyError: 'x'")
    assert found["retrying"]["next_attempt"] > found["retrying"]["failed_at"]
    assert found["running"]["consumer"] == "worker"
    for id in ("parked", "unread"):
        assert (found[id]["key"], found[id]["behind"]) == ("3", "retrying")
    assert bool(found["never"]["known_since"]) == is_trimmed
    assert "has not come since 20" in found["never"]["reason"]
    printed = pubsub("show", "orders", "retrying").out
    assert printed.startswith("main: retrying. Its next attempt is in 60m. It holds up 1 message")
    assert "  Error:        KeyError: 'x'" in printed


def test_each_group_has_its_own_answer_and_says_what_holds_it_up(project):
    publish_many("orders", [*range(1200), Outgoing(1, id="x")])
    assert (
        show("x", None)["reason"] == "It waits behind 1,200 others. The channel has no group yet."
    )
    Puppet().finish_all()
    pubsub("group", "add", "orders", "mail")
    assert "no live consumer" in show("x", "mail")["reason"]
    pubsub("pause", "orders", "--group", "mail")
    Puppet("crashed", "search").take(1201, lease=EXPIRED)

    assert show("x")["state"] == "finished"
    assert "paused" in show("x", "mail")["reason"]
    assert "crashed had it, and has gone" in show("x", "search")["reason"]


def test_an_old_dead_letter_is_not_hidden_by_a_later_message_with_its_id(project, client):
    project.configure({"orders": {"HISTORY": 0}})
    publish_many("orders", [*range(1200), Outgoing(1, id="x")])
    Puppet().reject_all()
    trim()
    client.delete("pubsub:v1:{orders}:ids")
    publish("orders", 2, id="x")
    Puppet().finish_all()

    assert (show("x")["state"], show("x")["position"]) == ("dead", 1201)


@on_postgres
def test_the_database_knows_what_redis_has_yet_to_get_or_has_forgotten(shop, server):
    shop.configure({"orders": {"DB_LOG": True}})
    pubsub("group", "add", "orders")
    [unsent] = leave_rows()
    run_logged("old")

    assert show(unsent)["state"] == "outbox"
    assert (show("old")["state"], show("old")["attempts"]) == ("finished", 1)
    assert "DB_LOG has no row for it" in show("never")["reason"]
    pubsub("relay", "--burst")
    assert show(unsent)["state"] == "waiting"

    with stopped(server):
        assert show(unsent)["state"] == "waiting"
        assert "The database can't be read" in show("old")["reason"]
        with pytest.raises(CommandError, match="the outbox can't be read"):
            pubsub("health")


@on_postgres
def test_a_delayed_message_is_scheduled_until_it_is_cancelled(shop):
    pubsub("group", "add", "orders")
    due = datetime(datetime.now(UTC).year + 2, 1, 2, tzinfo=UTC)
    with transaction.atomic():
        publish("orders", 1, id="later", at=due)
    wait_until_sent()
    assert show("later")["state"] == "scheduled"
    assert datetime.fromisoformat(show("later")["due"]) == due

    cancel("orders", "later")

    assert (show("later")["state"], show("later")["outcome"]) == ("finished", "cancelled")


def test_users_text_is_printed_as_text_and_an_impossible_id_is_refused(project):
    publish("orders", 1, id="\x1b[2J")
    Puppet().reject_all("\x1b[31m\nforged")

    assert "\\x1b[31m\\nforged" in pubsub("show", "orders", "\x1b[2J").out
    for id in ("", "\udcff", "x" * 1000):
        with pytest.raises(CommandError, match="No message can have that id"):
            pubsub("show", "orders", id)


def test_a_dead_letter_is_found_however_often_its_id_has_come_since(project, client):
    publish("orders", 1, id="x")
    Puppet().reject_all()
    for _ in range(45):
        client.delete("pubsub:v1:{orders}:ids")
        publish("orders", 1, id="x")
    assert len(Puppet().finish_all()) == 45

    assert (show("x")["state"], show("x")["position"]) == ("dead", 1)


def test_an_unknown_message_may_be_on_the_backup_list(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": ["id"]}})
    assert "backup list" not in show("x", None)["reason"]
    client.rpush("msg_backup:orders", '{"id": "x"}')

    assert "may be on the backup list, which holds 1 message" in show("x", None)["reason"]
    assert "never" not in show("x", None)["reason"]


def test_a_channel_whose_only_message_was_cancelled_is_not_said_to_have_had_none(project):
    publish("orders", 1, id="x", delay=3600)
    cancel("orders", "x")

    reason = show("x", None)["reason"]
    assert "never" not in reason and "cancelled" in reason
