"""What became of a message, why it waits, and how to find it without its id."""

import json
import time

import pytest
from django.core.management import CommandError

from reliable_pubsub import Outgoing, cancel, publish, publish_many
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from tests.operations.test_show import show, trim
from tests.support.by_hand import Puppet, counts, failed, key_names, pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import on_servers
from tools.testbed.waiting import wait_for


def outcomes(*ids, group="main"):
    return [show(id, group)["outcome"] for id in ids]


def ids_found(*args):
    return [each["id"] for each in json.loads(pubsub("show", "orders", "--json", *args).out)]


@on_every_topology
def test_each_outcome_is_told_and_a_discard_outlasts_its_entry(project):
    project.configure({"orders": {"HISTORY": 0}})
    ids = ["handled", "discarded", "skipped"]
    publish_many("orders", [Outgoing(1, id=id) for id in ids])
    (worker := Puppet()).take(3)
    worker.exchange(done=[1, 3], skipped=[3], failed=failed([2]), leaving=True)
    pubsub("group", "add", "orders", "late", "--start", "new")
    assert show("discarded")["outcome"] is None

    pubsub("dead", "discard", "orders", "discarded", "--noinput")

    assert outcomes(*ids) == ids
    assert outcomes(*ids, group="late") == ["skipped"] * 3
    trim()
    found = show("discarded")
    assert (found["position"], found["outcome"]) == (None, "discarded")
    assert "command line" in found["discarded_by"] and found["finished_at"]
    assert f"by {found['discarded_by']}" in pubsub("show", "orders", "discarded").out
    assert outcomes("handled", "skipped") == ["unknown"] * 2  # Only their ids are left.


def test_a_rewind_undoes_what_was_noted_and_notes_go_with_their_messages(project, client):
    project.configure({"orders": {"DEDUP_TTL": 0.05, "HISTORY": 0}})
    publish_many("orders", [Outgoing(1, id=id) for id in "abc"])
    (worker := Puppet()).take(3)
    worker.exchange(done=[1], skipped=[1], failed=failed([2, 3]), leaving=True)
    pubsub("dead", "discard", "orders", "b", "--noinput")
    pubsub("group", "rewind", "orders")
    Puppet().finish_all()
    assert outcomes("a", "b") == ["handled"] * 2
    pubsub("dead", "discard", "orders", "c", "--noinput")

    wait_for(lambda: trim() or not key_names(client) & {"discarded", "discarders", "skips"})


def test_a_group_of_an_earlier_release_does_not_claim_to_have_handled_a_message(project, client):
    publish("orders", 1, id="a")
    Puppet().finish_all()
    client.hdel("pubsub:v1:{orders}:group:main", "began_after", "began_at", "format")
    time.sleep(0.002)  # The channel's clock counts whole milliseconds.
    Puppet().exchange(leaving=True)
    time.sleep(0.002)
    publish("orders", 1, id="b")
    Puppet().finish_all()

    assert outcomes("a", "b") == ["unknown", "handled"]


@on_servers
def test_a_timer_is_overdue_or_cancelled_and_is_found_by_a_field(shop):
    shop.configure({"orders": {}, "direct": {"OUTBOX": False}})
    for channel in ("orders", "direct"):
        pubsub("group", "add", channel)
        publish(channel, {"order": 42}, id="late", delay=0.01)
        publish(channel, 1, id="never", delay=3600)
        cancel(channel, "never")

        [found] = json.loads(pubsub("show", channel, "never", "--json").out)
        assert (found["state"], found["outcome"]) == ("finished", "cancelled")
        wait_for(lambda c=channel: "overdue" in pubsub("show", c, "--field", "order=42").out)
        assert "no live consumer" in pubsub("show", channel, "late").out


def test_a_message_says_that_it_waits_for_the_rate_limit_or_is_overdue(project):
    publish_many("orders", [Outgoing(1, id=id) for id in "ab"])
    limit = {"rate_limit": 1, "rate_period": 60_000, "settings": '{"RATE_LIMIT": "1 in 60 s"}'}
    (worker := Puppet()).exchange(**limit)
    assert "RATE_LIMIT" not in show("b")["reason"]
    worker.exchange(failed=failed(worker.take(2, **limit), 0), **limit)

    assert "waits for the group's RATE_LIMIT of 1 in 60 s" in show("b")["reason"]
    wait_for(lambda: "overdue" in show("a")["reason"])
    worker.exchange(leaving=True)
    pubsub("pause", "orders")
    assert "paused" in show("a")["reason"] and "no live consumer" in show("a")["reason"]


@on_every_topology
def test_an_orders_messages_are_found_by_key_or_field_in_and_out_of_the_stream(project):
    project.configure({"orders": {"ORDERING_KEY": ["order"], "HISTORY": 0}})
    dead, _ = publish_many("orders", [{"order": 42, "to": {"city": "Köln"}}, {"order": 420}])
    Puppet().reject_all()
    trim()
    publish_many("orders", [{"order": n, "total": 42} for n in range(100, 800)])
    waiting = publish("orders", {"order": "42", "lines": [{"sku": "a b"}]})

    assert ids_found("--key", "42") == ids_found("--field", "order=42") == [dead, waiting]
    assert ids_found("--field", "to.city=Köln") == ids_found("--field", "city=Köln") == [dead]
    assert ids_found("--field", "sku=a b") == [waiting]
    assert ids_found("--key", "4") == []
    assert "newest 50" in pubsub("show", "orders", "--field", "total=42").err
    letters = DeadLetters(get_config().channel("orders"), "main")
    for text in ("order=42", "key=42"):
        assert [each.id for batch in letters.matching(text) for each in batch] == [dead]
    for wrong in ([], ["a", "--key", "b"], ["--field", "order"]):
        with pytest.raises(CommandError):
            pubsub("show", "orders", *wrong)


@on_every_topology
def test_discarding_a_retry_lets_its_key_go_on(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    publish_many("orders", [Outgoing({"key": id[0]}, id=id) for id in ("a1", "a2", "b1")])
    worker = Puppet()
    worker.exchange(failed=failed(worker.take(3, ordered=True), 3600), leaving=True)
    with pytest.raises(CommandError, match="nothing changed"):
        pubsub("retry", "discard", "orders", "a1", answer="n")

    pubsub("retry", "discard", "orders", "a1", answer="y")

    assert counts(project.status()) == (1, 0, 1, 0)
    assert (project.status().blocked_keys, project.status().finished) == (1, 1)
    assert outcomes("a1") == ["discarded"]
    assert Puppet().finish_all() == ["a2"]


def test_a_replay_on_an_ordered_channel_says_that_it_breaks_the_order(project, monkeypatch):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    publish("orders", {"key": 1})
    Puppet().reject_all()
    with monkeypatch.context() as patch, pytest.raises(CommandError, match="nothing changed"):
        patch.setattr("sys.stdin.isatty", lambda: True)
        pubsub("dead", "replay", "orders", "--all", answer="n")

    assert "later messages of the same keys" in pubsub("dead", "replay", "orders", "--all").out
    assert project.status().dead == 0
