"""A message that is turned away for its id, though its body differs, is kept and reported."""

import json
from collections import Counter

import pytest
from django.core.management.base import CommandError
from django.db import transaction

from reliable_pubsub import Outgoing, publish, publish_many, recover_lost_messages
from reliable_pubsub.models import ProcessedMessage
from tests.support.by_hand import pubsub
from tests.support.in_process import data_of, drain
from tests.support.marks import on_every_topology
from tests.support.shop import on_sqlite


def kept():
    return json.loads(pubsub("status", "orders", "--json").out)[0]["conflicts"]


def listed(*ids):
    return pubsub("conflict", "list", "orders", *ids).out.splitlines()[1:]


@on_every_topology
def test_orders_that_reuse_primary_keys_are_kept_and_can_be_admitted(project, caplog):
    project.configure({"orders": {"ID": ["pk"]}})
    publish_many("orders", [{"pk": pk, "item": "before"} for pk in range(50)])
    assert len(drain()) == 50

    for pk in range(60):  # The database has been restored.
        publish("orders", {"pk": pk, "item": "after"})

    assert [each["pk"] for each in data_of(drain())] == list(range(50, 60))
    assert kept() == 50
    assert caplog.text.count("was turned away") == 1
    assert "Warning: orders: 50 messages had the id" in pubsub("health").out
    assert "1 later message had its id and another body" in pubsub("show", "orders", "7").out
    assert json.loads(pubsub("show", "orders", "7", "--json").out)[0]["conflicts"] == 1
    assert '"item":"after"' in listed("7")[0]

    assert "Admitted 50" in pubsub("conflict", "admit", "orders", "--all").out
    arrived = [(message.id, message.data["item"]) for message in drain()]
    assert arrived == [(str(pk), "after") for pk in range(50)]
    assert pubsub("health").out == "Healthy.\n"


def test_an_identical_copy_is_silent(project, caplog):
    publish("orders", {"n": 1}, id="a", headers={"trace": "1"})
    publish("orders", {"n": 1}, id="a", headers={"trace": "2"})
    publish_many("orders", [Outgoing(2, "b")] * 2)

    assert (kept(), caplog.text) == (0, "")
    assert data_of(drain()) == [{"n": 1}, 2]


def test_each_body_is_kept_once_and_is_silent_once_admitted(project):
    publish_many("orders", [Outgoing(body, "a") for body in (1, 2, 2, 3)])
    publish("orders", 3, id="a")
    assert kept() == 2

    pubsub("conflict", "admit", "orders", "a")
    publish_many("orders", [Outgoing(body, "a") for body in (1, 2, 3)])

    assert kept() == 0
    assert data_of(drain()) == [1, 2, 3]


@on_sqlite
def test_one_from_a_transaction_is_kept_and_is_new_to_the_log(shop):
    shop.configure({"orders": {"DB_LOG": True}})
    for body in (1, 2):
        with transaction.atomic():
            publish("orders", body, id="a")
    recover_lost_messages()
    assert (data_of(drain()), kept()) == ([1], 1)

    pubsub("conflict", "admit", "orders", "a")

    assert data_of(drain()) == [2]
    assert Counter(ProcessedMessage.objects.values_list("message_id", flat=True)) == {"a": 2}


def test_one_from_a_backup_list_is_kept_and_passes_its_processed_key(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": ["n"]}})
    client.rpush("msg_backup:orders", '{"n": 1, "v": "first"}')
    assert len(drain()) == 1
    client.rpush("msg_backup:orders", '{"n": 1, "v": "first"}', '{"n": 1, "v": "second"}')
    assert (drain(), kept()) == ([], 1)

    pubsub("conflict", "admit", "orders", "1")

    assert data_of(drain()) == [{"n": 1, "v": "second"}]


def test_a_timer_is_compared_too(project):
    project.configure({"orders": {"OUTBOX": False}})
    for body in (1, 1, 2):
        publish("orders", body, id="a", delay=60)

    assert kept() == 1


def test_an_id_that_an_earlier_release_remembered_has_no_body_to_differ_from(project, client):
    client.zadd("pubsub:v1:{orders}:ids", {"a": 2**41 - 1})
    publish("orders", 1, id="a")

    assert (drain(), kept()) == ([], 0)


def test_a_copy_is_no_conflict_when_its_expiry_leaves_fewer_bits(project):
    project.configure({"orders": {"DEDUP_TTL": 3650 * 86400, "OUTBOX": False}})
    for _ in range(2):
        publish_many("orders", [Outgoing(n, n, delay=3650 * 86400) for n in range(300)])

    assert kept() == 0


def test_the_latest_thousand_are_kept(project):
    publish("orders", "first", id="a")
    publish_many("orders", [Outgoing(n, "a") for n in range(1200)])

    assert data_of(drain()) == ["first"]
    lines = listed()
    assert (len(lines), lines[-1].split()[-1]) == (1000, "1199")
    assert "for which there was no room" in pubsub("health").out

    pubsub("conflict", "discard", "orders", "--all", answer="y")
    assert (kept(), drain()) == (0, [])


def test_large_bodies_are_kept_within_16_mib(project, client):
    publish("orders", "first", id="a")
    for letter in "abcdefgh":
        publish("orders", letter * 3 * 2**20, id="a")

    assert kept() == 5
    assert sum(map(len, client.hvals("pubsub:v1:{orders}:conflict_entries"))) <= 16 * 2**20


def test_a_full_backlog_leaves_the_rest_kept(project):
    project.configure({"orders": {"MAX_BACKLOG": 2}})
    publish_many("orders", [Outgoing(n, "a") for n in range(4)])

    with pytest.raises(CommandError, match=r"MAX_BACKLOG.*1 of 3 conflicts were admitted"):
        pubsub("conflict", "admit", "orders", "--all")

    assert (data_of(drain()), kept()) == ([0, 1], 2)


def test_a_wrong_choice_changes_nothing(project):
    publish_many("orders", [Outgoing(n, "a\x1b[2J") for n in range(2)])

    with pytest.raises(CommandError, match="no conflict with the id 'b'"):
        pubsub("conflict", "admit", "orders", "a\x1b[2J", "b")
    with pytest.raises(CommandError, match="either message ids or --all"):
        pubsub("conflict", "discard", "orders")
    with pytest.raises(CommandError, match="Cancelled"):
        pubsub("conflict", "discard", "orders", "--all", answer="n")

    assert kept() == 1
    assert "\x1b" not in listed()[0]
