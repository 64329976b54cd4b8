"""Idle consumers are woken one by one."""

import signal
import time

from reliable_pubsub import publish, publish_many
from reliable_pubsub.broker.scripts import base_key
from tests.support.project import GATED
from tools.testbed.waiting import wait_for


def many(project, count):
    consumers = [project.start("run_consumer") for _ in range(count)]
    for each in consumers:
        each.wait_for_output("Ready")
    return consumers


def test_a_message_costs_few_scripts_however_many_consumers_are_idle(project, client):
    project.configure(LEASE=3600, RECOVERY_INTERVAL=3600)
    many(project, 8)

    def scripts():
        return client.info("commandstats")["cmdstat_evalsha"]["calls"]

    before, started = scripts(), time.monotonic()
    for count in range(1, 41):
        publish("orders", count)
        project.wait_for_notes(count)

    heartbeats = 8 * (time.monotonic() - started + 1)
    assert (scripts() - before - heartbeats) / 40 <= 5.5


def test_a_frozen_consumer_is_passed_over_without_a_heartbeat(project, client):
    consumers = {each.pid: each for each in many(project, 3)}
    project.wait_until_settled()
    [first] = client.zrange(f"{base_key('orders')}:group:main:idle", -1, -1)
    consumers[int(first.split(b"-")[-2])].send(signal.SIGSTOP)

    with client.pubsub(ignore_subscribe_messages=True) as listener:
        listener.subscribe(f"{base_key('orders')}:wake")
        listener.get_message(timeout=5)
        publish("orders", 1)
        wake_up = wait_for(lambda: listener.get_message(timeout=0.1))

    assert len(wake_up["data"].split()) == 4
    project.wait_for_notes(1)


def test_as_many_are_woken_as_there_is_work_for(project):
    project.receivers(GATED)
    many(project, 5)

    publish_many("orders", range(5))

    assert len({each["pid"] for each in project.wait_for_notes(5, "started")}) == 5
