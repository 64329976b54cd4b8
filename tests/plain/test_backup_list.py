"""Sweeping the backup list of a PLAIN_PUBSUB channel, whether it holds messages or ids."""

import dataclasses
import threading
import time

import pytest
from django.core.management import CommandError

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.content.identity import content_id
from reliable_pubsub.plain.intake import HASH_WAIT
from tests.support.in_process import connected, data_of, dead_letters, drain, ids_of
from tests.support.marks import on_every_topology
from tools.testbed.waiting import wait_for

LIST = "msg_backup:orders"
PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId"]}
BY_ID = {"PLAIN_PUBSUB": True, "FORMAT": "text", "BACKUP_HOLDS": "ids"}


@dataclasses.dataclass
class Order:
    orderId: int


def bodies(count):
    return [f"orderId:{n}" for n in range(count)]


@pytest.mark.parametrize(("side", "push"), [("right", "RPUSH"), ("left", "LPUSH")])
def test_a_list_is_swept_oldest_first_and_its_repeats_are_skipped(project, client, side, push):
    project.configure({"orders": PLAIN | {"BACKUP_PUSH": side}})
    client.execute_command(push, LIST, "orderId:0", *bodies(1300), "orderId:7,resent:yes")

    assert recover_lost_messages() == 1300

    assert client.exists(LIST) == 0
    assert data_of(drain()) == bodies(1300)


@pytest.mark.parametrize(
    ("side", "push", "arrange"),
    [("right", "RPUSH", list), ("left", "LPUSH", list), ("right", "LPUSH", sorted)],
    ids=["right", "left", "the wrong side costs only the order"],
)
def test_sweepers_that_race_a_publisher_lose_nothing(project, client, side, push, arrange):
    project.configure({"orders": PLAIN | {"BACKUP_PUSH": side}})
    found, pushed = [], threading.Event()

    def sweep():
        while not pushed.is_set() or client.llen(LIST):
            found.append(recover_lost_messages())

    sweepers = [threading.Thread(target=sweep) for _ in range(3)]
    for each in sweepers:
        each.start()
    for start in range(0, 2000, 10):
        client.execute_command(push, LIST, *bodies(2000)[start : start + 10])
    pushed.set()
    for each in sweepers:
        each.join()

    assert arrange(data_of(drain())) == arrange(bodies(2000))
    assert sum(found) == 2000


def test_processed_keys_are_read_before_admission_and_set_only_after_handling(project, client):
    def fail_on_2(message, **kwargs):
        assert message.id != "2"

    keys = {"BACKUP_KEY": "old:<channel>", "PROCESSED_KEY": "done:<id>:<channel>"}
    project.configure({"orders": PLAIN | keys | {"DEDUP_TTL": 5000, "RETRY_DELAY": 600}})
    client.set("done:0:orders", "by the older consumer")
    client.rpush("old:orders", *bodies(3))
    publish("orders", "orderId:0")

    assert recover_lost_messages() == 2
    assert client.keys("done:*") == [b"done:0:orders"]
    with connected(fail_on_2):
        assert ids_of(drain()) == ["1", "2"]

    assert 4800 < client.ttl("done:1:orders") <= 5000
    assert (client.ttl("done:0:orders"), client.exists("done:2:orders")) == (-1, 0)


def test_one_groups_processed_key_takes_nothing_from_another(project, client):
    project.configure({"orders": PLAIN}, GROUP="mail")
    drain()
    client.rpush(LIST, "orderId:1")
    for group in ("billing", "mail"):
        project.configure({"orders": PLAIN}, GROUP=group)
        assert ids_of(drain()) == ["1"]


@on_every_topology
def test_our_own_processed_key_hides_no_message_that_redis_has_forgotten(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    client.rpush("msg_backup:orders", "1")
    project.burst(group="quick")
    # As after a failover of an unconfirmed admission, whose body stays on the list.
    client.delete(*client.scan_iter("pubsub:*"))
    client.rpush("msg_backup:orders", "1")

    project.burst(group="slow")

    assert project.counts().total() == 2


@pytest.mark.parametrize(
    ("options", "good", "bad", "reason"),
    [
        ({"MAX_SIZE": 20}, b"orderId:1", b"orderId:2," + b"x" * 20, "MAX_SIZE is 20"),
        ({}, b"orderId:1", b"orderId:\xff", "UnicodeDecodeError"),
        ({"ID": "content"}, b"", "订单".encode("gbk"), "UnicodeDecodeError"),
        ({}, b"orderId:1", b"orderId:9\0", "NUL"),
        ({"FORMAT": "json"}, b'{"orderId":1}', b"{'orderId': 2}", "malformed"),
        ({"FORMAT": "json"}, b'{"orderId":1}', b"[" * 100_000, "RecursionError"),
        ({"FORMAT": "json", "SCHEMA": Order}, b'{"orderId":1}', b'{"orderId":"2"}', "`int`"),
    ],
    ids=["oversized", "binary", "gbk", "NUL in id", "not json", "deep json", "off schema"],
)
def test_a_bad_body_becomes_one_raw_dead_letter(project, client, options, good, bad, reason):
    project.configure({"orders": PLAIN | options})
    client.rpush(LIST, bad, bad, good)

    assert len(drain()) == 1

    [letter] = dead_letters()
    assert (letter.body, client.exists(LIST)) == (bad, 0)
    assert reason in letter.report.error


def test_bodies_stay_on_the_list_while_the_backlog_is_full(project, client):
    project.configure({"orders": PLAIN | {"MAX_BACKLOG": 3}})
    client.rpush(LIST, *bodies(10))

    assert [recover_lost_messages(), recover_lost_messages()] == [3, 0]

    assert [body.decode() for body in client.lrange(LIST, 0, -1)] == bodies(10)[3:]
    assert data_of(drain()) == bodies(10)


def test_a_backup_key_of_another_type_is_named_and_left_alone(project, client):
    project.configure({"orders": PLAIN})
    client.set(LIST, "something else")

    with pytest.raises(CommandError, match=LIST):
        drain()
    assert client.get(LIST) == b"something else"


def test_a_channel_that_is_not_plain_leaves_the_patterns_keys_alone(project, client):
    client.rpush(LIST, "1")
    client.set("processed_msgs:orders:a", 1)
    publish("orders", 1, id="a")
    publish("orders", 1, id="b")

    assert ids_of(drain()) == ["a", "b"]
    assert (client.llen(LIST), client.exists("processed_msgs:orders:b")) == (1, 0)


def test_by_id_the_message_is_the_body_field_or_else_the_whole_hash(project, client):
    project.configure({"orders": BY_ID | {"CONTENT_KEY": "content:<channel>:<id>"}})
    large = "订" * 1_000_000
    client.hset("content:orders:a", mapping={"body": large, "other": "ignored"})
    client.hset("content:orders:b", mapping={"orderId": "007", "状态": "paid"})
    client.expire("content:orders:b", 500)
    client.rpush(LIST, "a", "b", "a")

    first, second = drain()

    assert (first.id, first.data == large) == ("a", True)
    assert (second.id, second.data) == ("b", {"orderId": "007", "状态": "paid"})
    assert 86000 < client.ttl("content:orders:a") <= 86400
    assert 0 < client.ttl("content:orders:b") <= 500
    assert client.exists(LIST, "processed_msgs:orders:a", "processed_msgs:orders:b") == 2


def test_by_id_a_schema_converts_the_strings_of_a_hash(project, client):
    project.configure({"orders": BY_ID | {"FORMAT": "json", "SCHEMA": Order}})
    client.hset("msg_content:a", "orderId", "1")
    client.hset("msg_content:b", "body", '{"orderId": 2}')
    client.rpush(LIST, "a", "b")

    assert data_of(drain()) == [Order(1), Order(2)]


@pytest.mark.own_redis
def test_by_id_a_hash_may_come_just_after_its_id(project, client, monkeypatch):
    monkeypatch.setattr("reliable_pubsub.plain.intake.HASH_WAIT", 30)
    project.configure({"orders": BY_ID})
    client.rpush(LIST, "a")
    sweeper = threading.Thread(target=recover_lost_messages)
    sweeper.start()

    wait_for(lambda: "cmdstat_type" in client.info("commandstats"), what="a look at the hash")
    client.hset("msg_content:a", "body", "late")
    sweeper.join()

    assert (data_of(drain()), dead_letters()) == (["late"], [])


def test_by_id_a_missing_hash_is_a_dead_letter_that_shuts_nothing_out(project, client, monkeypatch):
    monkeypatch.setattr("reliable_pubsub.plain.intake.HASH_WAIT", 0.05)
    project.configure({"orders": BY_ID})
    client.set("processed_msgs:orders:done", 1)
    client.set("msg_content:string", "not a hash")
    client.hset("msg_content:good", "body", "good")
    client.rpush(LIST, "done", "1001", "1001", "string", b"\xff", "good")

    assert ids_of(drain()) == ["good"]
    letters = dead_letters()
    assert ids_of(letters) == ["1001", "string", content_id(b"\xff")]
    assert "msg_content:1001 is missing" in letters[0].report.error

    for message_id in ("1001", "1001.2"):
        client.hset(f"msg_content:{message_id}", "body", "found")
        client.rpush(LIST, message_id)
    assert ids_of(drain()) == ["1001", "1001.2"]


def test_by_id_many_expired_hashes_share_one_wait(project, client):
    project.configure({"orders": BY_ID})
    client.hset("msg_content:good", "body", "good")
    client.rpush(LIST, *range(320), "good")
    started = time.monotonic()

    assert ids_of(drain()) == ["good"]

    assert time.monotonic() - started < 5 * HASH_WAIT
    assert len(dead_letters()) == 320


def test_by_id_a_missing_hash_holds_up_no_other_channel(project, client):
    other = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": "content"}
    project.configure({"orders": {"PLAIN_PUBSUB": True, "BACKUP_HOLDS": "ids"}, "other": other})
    project.consumer()
    client.config_resetstat()
    client.rpush("msg_backup:orders", "late")
    wait_for(lambda: "cmdstat_type" in client.info("commandstats"))

    client.publish("other", "live")
    project.wait_for_notes(1)
    client.hset("msg_content:late", "body", "1")

    assert [note["data"] for note in project.wait_for_notes(2, timeout=5)] == ["live", 1]
