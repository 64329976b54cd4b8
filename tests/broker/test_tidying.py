"""Trimming and the freeing of leases lose nothing, and leave nothing behind."""

from collections import Counter

from reliable_pubsub import publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import inspection
from reliable_pubsub.conf import get_config
from tests.support.by_hand import EXPIRED, Puppet, counts, key_names, pubsub
from tests.support.project import GATED
from tools.testbed.waiting import wait_for


def kept():
    return inspection.states(get_config().select())[0].length


def test_a_thousand_restarts_leave_no_consumer_and_no_key_behind(project, client):
    project.configure({"orders": {"HISTORY": 0, "DEDUP_TTL": 0.001}}, LEASE=1)
    project.receivers(GATED)
    ids = [publish("orders", number, id=number) for number in range(3)]
    killed = [project.start("run_consumer") for _ in ids]
    project.wait_for_notes(3, "started")
    for consumer in killed:
        consumer.kill()
    for number in range(3, 1000):
        consumer = Puppet(f"restart-{number}")
        if number % 3 == 0:  # Dies with a message.
            ids.append(publish("orders", number, id=number))
            assert consumer.take(1, lease=EXPIRED)
        elif number % 3 == 1:  # Dies idle.
            consumer.exchange(lease=EXPIRED)
        else:
            consumer.exchange()
            consumer.exchange(leaving=True)
    project.open_gate("go")

    last = project.consumer()

    project.wait_until_settled()
    wait_for(lambda: kept() == 0 and "ids" not in key_names(client))
    assert last.stop() == 0
    assert project.counts() == Counter(ids)
    # The killed consumers are awaited for a minute, in case they come back.
    service = {"service:main", "service:main:consumers"}
    assert key_names(client) - service == {"meta", "stream", "samples", "groups", "group:main"}
    assert client.hlen("pubsub:v1:{orders}:service:main:consumers") <= len(killed)


def test_trimming_waits_for_the_first_group_and_the_slowest_one_and_keeps_what_is_in_flight(
    project,
):
    project.configure({"orders": {"HISTORY": 0, "HISTORY_TTL": 0}})
    ids = publish_many("orders", range(100))
    recover_lost_messages()
    assert kept() == 100

    pubsub("group", "add", "orders", "slow")
    assert Puppet().finish_all() == ids
    recover_lost_messages()
    assert kept() == 100

    slow = Puppet(group="slow")
    positions = slow.take(100)
    slow.exchange(done=positions[:40] + positions[41:], kept=[positions[40]])
    recover_lost_messages()
    assert kept() == 0

    slow.exchange(leaving=True)
    assert slow.finish_all() == [ids[40]]
    recover_lost_messages()
    assert kept() == 0


def test_history_is_kept_up_to_its_length_and_its_age(project):
    project.configure({"orders": {"HISTORY": 30}})
    publish_many("orders", range(25_000))  # More than one batch of trimming.
    Puppet().finish_all()
    recover_lost_messages()
    assert kept() == 30

    project.configure({"orders": {"HISTORY": 30, "HISTORY_TTL": 0}})
    recover_lost_messages()
    assert kept() == 0
    assert counts(project.status()) == (0, 0, 0, 0)
