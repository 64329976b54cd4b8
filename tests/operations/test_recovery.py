"""Each moment of recovery, with real kills, freezes and dropped connections."""

import time
from collections import Counter

import pytest

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.consumer.supervising.stalls import SHORTEST_STALL
from reliable_pubsub.signals import messages_recovered
from tests.support.in_process import connected, drain, ids_of
from tests.support.project import NOTE_EVERY_MESSAGE
from tests.support.slow_collector import COLLECT_SLOWLY, wait_until_paused_in_the_collector
from tools.testbed.waiting import wait_for

LIST = "msg_backup:orders"
PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId"]}
NEVER = 3600

NOTE_RECOVERIES = """
@receiver(messages_recovered)
def recovered(sender, count, reason, **kwargs):
    note(event="recovered", channel=sender, count=count, reason=reason)
"""


def push(client, numbers):
    client.rpush(LIST, *(f"orderId:{n}" for n in numbers))


def recoveries(project):
    return [(note["reason"], note["count"]) for note in project.notes("recovered")]


def start_and_recover_one(project, client, receivers=NOTE_EVERY_MESSAGE, **options):
    """Return a consumer whose pass at start is over."""
    project.configure({"orders": PLAIN}, **{"RECOVERY_INTERVAL": NEVER} | options)
    project.receivers(receivers + NOTE_RECOVERIES)
    push(client, ["first"])
    consumer = project.consumer()
    project.wait_for_notes(1, "recovered")
    project.wait_until_settled()
    return consumer


def recovers_one_because(reason, project, cause):
    """Repeat the cause if need be, since a busy machine adds real pauses of its own."""
    for n in range(5):
        cause(n)
        project.wait_for_notes(n + 2, "recovered")
        if recoveries(project)[-1] != ("pause", 1):
            break
    return recoveries(project)[-1] == (reason, 1)


def test_recover_lost_messages_admits_and_reports_but_runs_no_receiver(project, client):
    project.configure({"orders": PLAIN, "mail": PLAIN})
    push(client, range(3))
    client.rpush("msg_backup:mail", "orderId:m")
    calls = []

    def observe(sender, count=None, reason=None, **kwargs):
        calls.append((sender, count, reason))
        raise RuntimeError("An observer's error changes nothing.")

    with connected(observe), connected(observe, messages_recovered):
        counts = [recover_lost_messages("mail"), recover_lost_messages(), recover_lost_messages()]

    assert counts == [1, 3, 0]
    assert calls == [("mail", 1, "manual"), ("orders", 3, "manual")]
    assert sorted(ids_of(drain())) == ["0", "1", "2", "m"]
    with pytest.raises(Exception, match=r"Did you mean 'orders'\?"):
        recover_lost_messages("order")


def test_the_list_is_recovered_at_start_and_on_the_timer(project, client):
    consumer = start_and_recover_one(project, client, RECOVERY_INTERVAL=0.05)

    assert recovers_one_because("interval", project, lambda n: push(client, [n]))

    assert recoveries(project)[0] == ("startup", 1)
    for reason in ("startup", "interval"):
        consumer.wait_for_output(f"Recovered 1 message on orders ({reason}).")
    assert "Recovered 0" not in consumer.output


def test_the_list_is_recovered_after_a_reconnect_and_listening_resumes(project, client):
    start_and_recover_one(project, client)

    def miss_one(n):
        with client.pipeline() as together:
            together.client_kill_filter(_type="pubsub").publish("orders", f"orderId:{n}")
            assert together.rpush(LIST, f"orderId:{n}").execute()[1] == 0

    assert recovers_one_because("reconnect", project, miss_one)

    assert client.publish("orders", "orderId:live") == 1
    wait_for(lambda: project.counts()["live"])
    assert project.counts()["0"] == project.counts()["live"] == 1


def test_a_consumer_frozen_until_redis_drops_its_subscription_misses_nothing(project, client):
    consumer = start_and_recover_one(
        project,
        client,
        "receiver(message_received)(lambda message, **_: note(id=message.id))",
    )
    consumer.freeze()
    frozen_at, sent, heard = time.monotonic(), 0, True
    while heard:
        body, sent = f"orderId:{sent},padding:{'x' * 500_000}", sent + 1
        client.rpush(LIST, body)
        heard = client.publish("orders", body)
        assert sent < 400, "Redis should have dropped the subscriber by now."
    wait_for(lambda: time.monotonic() > frozen_at + 2 * SHORTEST_STALL)
    consumer.thaw()

    project.wait_for_notes(2, "recovered")
    project.wait_until_settled()

    assert [note["id"] for note in project.notes()] == ["first", *map(str, range(sent))]
    assert recoveries(project)[1:] == [("pause", sent)]
    wait_for(lambda: client.publish("orders", "orderId:live"))
    wait_for(lambda: project.counts()["live"])


def test_a_long_pause_in_the_garbage_collector_starts_a_recovery(project, client):
    receivers = f"""{COLLECT_SLOWLY}
@receiver(message_received)
def handle(message, **kwargs):
    note(message)
    if message.id == "slow":
        collect_slowly()
"""
    consumer = start_and_recover_one(project, client, receivers)
    publish("orders", "orderId:slow")
    wait_until_paused_in_the_collector(project)
    paused_at = time.monotonic()
    push(client, range(100))
    wait_for(lambda: time.monotonic() > paused_at + 2 * SHORTEST_STALL)
    project.open_gate("go")

    project.wait_for_notes(2, "recovered")
    project.wait_until_settled()

    assert recoveries(project)[1:] == [("pause", 100)]
    assert project.counts() == Counter(["first", "slow", *map(str, range(100))])
    assert "The process was paused for" in consumer.output


def test_a_pause_just_before_the_listeners_sweep_gets_the_credit_for_it(project, client):
    receivers = f"""{COLLECT_SLOWLY}{NOTE_EVERY_MESSAGE}
from reliable_pubsub.plain import intake

def pause_then_sweep(channel, sweep=intake.sweep_batch):
    if is_open("armed") and not is_open("paused"):
        collect_slowly()
    return sweep(channel)

intake.sweep_batch = pause_then_sweep
"""
    start_and_recover_one(project, client, receivers)
    project.open_gate("armed")
    client.publish("orders", "orderId:live")
    wait_until_paused_in_the_collector(project)
    paused_at = time.monotonic()
    push(client, range(100))
    wait_for(lambda: time.monotonic() > paused_at + 2 * SHORTEST_STALL)
    project.open_gate("go")

    project.wait_for_notes(2, "recovered", timeout=10)

    assert recoveries(project)[1:] == [("pause", 100)]
