"""The live side of a PLAIN_PUBSUB channel: listening, and the echo of publish()."""

from collections import Counter

import pytest

from reliable_pubsub import InvalidMessage, publish, publish_many
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.identity import content_id
from reliable_pubsub.plain.listener import Listener
from tests.support.in_process import dead_letters
from tools.testbed.waiting import wait_for

LIST = "msg_backup:orders"
PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId"]}
NEVER = 3600

HELD_AT_A_GATE = """
@receiver(message_received)
def handle(message, **kwargs):
    note(event="started")
    wait_at("go")
    note(id=message.id)
"""


def send_with_backup(client, numbers):
    with client.pipeline(transaction=False) as pipeline:
        for n in numbers:
            steps = [("PUBLISH", "orders"), ("RPUSH", LIST)]
            for step in steps if n % 2 else reversed(steps):
                pipeline.execute_command(*step, f"orderId:{n}")
        pipeline.execute()


def test_two_live_instances_handle_each_message_once(project, client):
    project.configure({"orders": PLAIN}, RECOVERY_INTERVAL=0.05)
    project.receivers(HELD_AT_A_GATE)
    consumers = [project.consumer(), project.consumer()]

    send_with_backup(client, range(1000))
    project.wait_for_notes(2, "started")
    project.open_gate("go")
    send_with_backup(client, range(500, 2000))
    wait_for(lambda: not client.exists(LIST))
    project.wait_until_settled()

    assert [each.stop() for each in consumers] == [0, 0]
    assert project.counts() == Counter(map(str, range(2000)))
    assert {note["pid"] for note in project.notes()} == {each.pid for each in consumers}
    assert project.status().published == len(client.keys("processed_msgs:*")) == 2000


def test_live_bodies_need_no_backup_and_never_overtake_the_list(project, client):
    project.configure({"orders": PLAIN | {"MAX_SIZE": 100}}, RECOVERY_INTERVAL=NEVER)
    project.consumer()
    client.set("processed_msgs:orders:old", 1)
    client.rpush(LIST, *(f"orderId:{n}" for n in range(1200)))

    for body in ("orderId:old", b"\xff", "x" * 101, "orderId:live", "orderId:live", "no fields"):
        client.publish("orders", body)
    project.wait_for_notes(1202)
    project.wait_until_settled()

    expected = [*map(str, range(1200)), "live", content_id(b"no fields")]
    assert [note["id"] for note in project.notes()] == expected
    assert [letter.body for letter in dead_letters()] == [b"\xff", b"x" * 101]


def test_listening_goes_on_while_a_slow_handler_runs(project, client):
    project.configure({"orders": PLAIN}, RECOVERY_INTERVAL=NEVER)
    project.receivers(HELD_AT_A_GATE)
    project.consumer()
    client.publish("orders", "orderId:0")
    project.wait_for_notes(1, "started")

    for n in range(1, 200):
        client.publish("orders", f"orderId:{n}")
    wait_for(lambda: project.status().published == 200)
    project.open_gate("go")
    project.wait_until_settled()

    assert [note["id"] for note in project.notes()] == list(map(str, range(200)))


def test_live_bodies_that_find_no_room_wait_and_are_then_counted_and_logged(project, client):
    project.configure({"orders": PLAIN | {"MAX_BACKLOG": 20}}, RECOVERY_INTERVAL=0.02)
    project.receivers(HELD_AT_A_GATE)
    consumer = project.consumer()
    publish_many("orders", [f"orderId:early-{n}" for n in range(20)])
    client.publish("orders", "orderId:held")
    consumer.wait_for_output("the backlog is full")

    for n in range(20):
        client.publish("orders", f"orderId:{n},padding:{'x' * 4_000_000}")
        wait_for(lambda: all(each["omem"] == "0" for each in client.client_list("pubsub")))
    consumer.wait_for_output("Dropped")
    project.open_gate("go")
    wait_for(lambda: len(project.notes()) + project.status().dropped >= 41)
    project.wait_until_settled()

    counts, dropped = project.counts(), project.status().dropped
    assert (counts["held"], set(counts.values())) == (1, {1})
    assert len(counts) + dropped == 41
    assert 0 < dropped <= 4  # 64 MiB are held.


def test_by_id_a_publish_is_only_a_cue_to_sweep(project, client):
    options = {"PLAIN_PUBSUB": True, "BACKUP_HOLDS": "ids"}
    project.configure({"orders": options}, RECOVERY_INTERVAL=NEVER)
    project.consumer()
    publish("orders", {"n": 0}, id="direct")

    for n in (1, 2):
        client.hset(f"msg_content:{n}", "body", f'{{"n": {n}}}')
        client.rpush(LIST, n)
        client.publish("orders", "anything at all")
        project.wait_for_notes(n + 1)

    assert project.wait_until_settled().dead == 0
    assert [(n["id"], n["data"]["n"]) for n in project.notes()] == [
        ("direct", 0),
        ("1", 1),
        ("2", 2),
    ]


def test_publish_echoes_the_bare_body_which_is_never_a_second_message(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}, "quiet": {}})
    project.consumer()
    with client.pubsub() as subscriber:
        subscriber.subscribe("orders", "quiet")
        assert [subscriber.get_message(timeout=30)["data"] for _ in range(2)] == [1, 2]

        ids = [publish("quiet", 0), publish("orders", {"名": 1.0}, headers={"a": "b"})]
        ids += publish_many("orders", [2, 2])[:1]
        client.publish("orders", "3")
        heard = [subscriber.get_message(timeout=30)["data"] for _ in range(3)]

    project.wait_for_notes(4)
    project.wait_until_settled()
    assert heard == ['{"名":1.0}'.encode(), b"2", b"3"]
    assert ids[1:] == [content_id(body) for body in heard[:2]]
    assert project.counts() == Counter([*ids, content_id(b"3")])


def test_an_id_that_differs_from_the_rules_is_refused(project):
    project.configure({"orders": PLAIN})

    assert publish("orders", "orderId:1", id=1) == "1"
    with pytest.raises(InvalidMessage, match="its ID rule gives '2', so the id can't be 'mine'"):
        publish("orders", "orderId:2", id="mine")


@pytest.mark.own_redis
def test_a_refusal_to_set_processed_keys_is_logged(project, redis, client):
    rights = ["~pubsub:*", "~msg_backup:*", "%R~processed_msgs:*", "&*", "+@all"]
    client.execute_command("ACL", "SETUSER", "default", "resetkeys", *rights)
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    publish("orders", 1)

    assert "Processed keys can't be set" in project.burst().stderr
    assert project.counts().total() == 1


def test_live_bodies_are_bounded_while_a_long_list_is_swept(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "FORMAT": "bytes", "ID": "content"}})
    listener = Listener(get_config().select())
    listener.subscription.open()
    for _ in range(80):
        client.publish("orders", b"x" * 2**20)
        listener.listen()

    listener.resume()
    listener.subscription.close()

    assert 0 < project.status(group=None).dropped <= 16


@pytest.mark.own_redis("--notify-keyspace-events", "Ex", "--hz", "100")
def test_one_expiry_is_one_message(project, client):
    options = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": "content", "DEDUP_TTL": 0.05}
    project.configure({"__keyevent@0__:expired": options, "notify": options})
    project.consumer()
    client.publish("notify", "hello")

    for number in range(3):  # By the next, the processed keys of this one have expired too.
        client.set(f"cart:{number}", 1, px=1)
        wait_for(lambda n=number: f"cart:{n}" in [note["data"] for note in project.notes()])
        project.wait_until_settled("__keyevent@0__:expired")
        wait_for(lambda: not client.keys("processed_msgs:*"))

    handled = sorted(note["data"] for note in project.notes())
    assert handled == ["cart:0", "cart:1", "cart:2", "hello"]
