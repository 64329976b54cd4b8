"""SIGTERM and SIGINT."""

import signal
from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.content.records import Record
from tests.support.by_hand import Puppet, counts
from tools.testbed.waiting import wait_for

SLOW = """
    @receiver(message_received)
    def handle(message, **kwargs):
        if message.id == "slow":
            note(message, "started")
            wait_at("go")
        note(message)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_gives_back_the_prefetch_and_finishes_what_runs(project, number):
    project.configure(LEASE=600)
    project.receivers(SLOW)
    ids = publish_many("orders", [*range(200), Outgoing(0, id="slow"), *range(200)])
    consumer = project.consumer()
    project.wait_for_notes(1, "started")

    consumer.send(number)

    consumer.wait_for_output("Stopping")
    wait_for(lambda: counts(project.status()) == (200, 1, 0, 0))
    project.open_gate("go")
    assert consumer.wait_for_exit() == 0
    assert project.counts() == Counter(ids[:201])
    assert project.status().consumers == []
    rest = Puppet().exchange(want=500).deliveries
    assert [(each.id, each.record) for each in rest] == [(each, Record()) for each in ids[201:]]


def test_free_slots_fetch_no_more_once_the_consumer_is_stopping(project):
    project.receivers(SLOW)
    publish("orders", 0, id="slow")
    consumer = project.consumer("--concurrency", "4")
    project.wait_for_notes(1, "started")
    consumer.send(signal.SIGTERM)
    consumer.wait_for_output("Stopping")

    publish_many("orders", range(10))
    project.open_gate("go")

    assert consumer.wait_for_exit() == 0
    assert project.counts() == {"slow": 1}
    assert counts(project.status()) == (10, 0, 0, 0)


def test_what_outlasts_the_grace_is_given_back_with_no_attempt_charged(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 1}}, LEASE=600)
    project.receivers(SLOW)
    publish("orders", 0, id="slow")
    consumer = project.consumer("--grace", "0.1")
    project.wait_for_notes(1, "started")

    assert consumer.stop() == 0

    assert "did not finish within the grace period" in consumer.output
    peer = Puppet()
    [again] = wait_for(lambda: peer.exchange(want=1).deliveries)
    assert (again.id, again.attempts) == ("slow", 0)


def test_a_second_signal_exits_now(project):
    project.receivers(SLOW)
    publish("orders", 0, id="slow")
    consumer = project.consumer("--grace", "1h")
    project.wait_for_notes(1, "started")
    consumer.send(signal.SIGTERM)
    consumer.wait_for_output("Stopping")

    consumer.send(signal.SIGINT)

    assert consumer.wait_for_exit() == 128 + signal.SIGINT
    assert counts(project.status()) == (0, 1, 0, 0)  # Until its lease runs out.


@pytest.mark.own_redis
def test_a_consumer_stops_cleanly_while_redis_is_down(project, redis):
    connected = project.consumer()
    redis.kill()
    waiting = project.start("run_consumer")
    for consumer in (waiting, connected):
        consumer.wait_for_output("Will keep trying")
        assert consumer.stop() == 0
        assert "Traceback" not in consumer.output
