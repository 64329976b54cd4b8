"""What holds a whole group back: a pause, and RATE_LIMIT."""

import time
from collections import Counter
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.management.base import CommandError

from reliable_pubsub import Pause, Retry, publish, publish_many
from reliable_pubsub.conf import values
from tests.support.by_hand import Puppet, counts, pubsub
from tests.support.marks import on_every_topology
from tests.support.project import GATED
from tools.testbed.waiting import wait_for


def most_in_a_second(notes):
    times = sorted(each["time"] for each in notes)
    return max(sum(start <= each < start + 1 for each in times) for start in times)


@on_every_topology
def test_a_pause_outlasts_consumers_and_holds_only_its_group(project):
    project.configure(LEASE=3600)
    project.receivers(GATED)
    first = project.consumer()
    ids = publish_many("orders", range(20))
    project.wait_for_notes(1, "started")

    assert "until `pubsub resume`" in pubsub("pause", "orders").out
    project.open_gate("go")
    wait_for(lambda: counts(project.status()) == (19, 0, 0, 0))
    assert first.stop() == 0
    ids.append(publish("orders", "later"))
    project.burst()
    project.consumer()

    assert len(project.notes()) == 1
    assert "paused" in pubsub("status").out
    assert Puppet(group="other").finish_all() == ids
    assert "Resumed main" in pubsub("resume", "orders").out
    project.wait_until_settled()
    assert project.counts() == Counter(ids)
    assert "was not paused" in pubsub("resume", "orders").out


def test_a_pause_gives_the_prefetch_back_at_full_speed(project):
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            time.sleep(0.0005)
            note(message)
    """)
    ids = publish_many("orders", range(3000))
    project.consumer()
    project.wait_for_notes(300)

    pubsub("pause", "orders", "--for", "1.5s")
    paused_at = time.time()

    wait_for(lambda: project.status().in_flight == 0)
    assert project.status().backlog > 0
    project.wait_until_settled()
    assert project.counts() == Counter(ids)
    assert not [each for each in project.notes() if 0.4 < each["time"] - paused_at < 1]


def test_pausing_names_what_is_wrong(project):
    with pytest.raises(CommandError, match="has no group 'main'"):
        pubsub("pause", "orders")
    pubsub("group", "add", "orders")
    with pytest.raises(CommandError, match="longer than 0 s"):
        pubsub("pause", "orders", "--for", "0")


@pytest.mark.parametrize("kind", [Pause, Retry])
def test_a_receiver_gives_its_wait_as_a_publisher_gives_a_delay(kind):
    for after in (1.5, Decimal("1.5"), timedelta(seconds=1.5)):
        assert kind(after).after == 1.5
    for wrong in ("soon", True, -1, Decimal("NaN")):
        with pytest.raises(ValueError, match="0 s to ten years"):
            kind(wrong)


def test_the_recipe_for_a_limited_api_loses_nothing_and_is_rarely_refused(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 1}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            now = time.time()
            with open(HERE / f"calls-{int(now * 2)}", "ab", buffering=0) as calls:
                calls.write(b".")
                if calls.tell() > 50:
                    note(message, "refused")
                    raise Pause(after=0.5 - now % 0.5)
            note(message)
    """)
    project.consumer(), project.consumer()
    ids = publish_many("orders", range(200))

    assert project.wait_until_settled().dead == 0

    assert project.counts() == Counter(ids)
    assert {each["attempt"] for each in project.notes()} == {1}
    assert 0 < len(project.notes("refused")) <= 40


def test_a_receivers_pause_does_not_end_an_operators(project):
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            wait_at("go")
            raise Pause(0.01)
    """)
    project.consumer()
    publish("orders", 1)
    project.wait_for_notes(1)
    pubsub("pause", "orders")
    project.open_gate("go")

    wait_for(lambda: project.status().retrying)

    assert project.status().paused.ends_in is None


@pytest.mark.parametrize(("concurrency", "took"), [("1", 0), ("1", 0.01), ("20", 0.15)])
def test_the_limit_holds_over_consumers_restarts_and_retries(project, concurrency, took):
    project.configure({"orders": {"RATE_LIMIT": "50/s"}})
    project.receivers(f"""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            time.sleep({took})
            if message.data % 10 == 0 and message.attempt == 1:
                raise Retry(after=0)
    """)
    consumers = [project.consumer("--concurrency", concurrency) for _ in range(2)]
    publish_many("orders", range(200))
    project.wait_for_notes(60)
    assert consumers[0].stop() == 0
    project.consumer("--concurrency", concurrency)

    project.wait_until_settled()

    assert len(project.notes()) == 220
    assert most_in_a_second(project.notes()) == 50


def test_a_message_that_is_given_back_unstarted_takes_no_place(project):
    publish_many("orders", range(10))
    limit = {"rate_limit": 4, "rate_period": 3_600_000}
    one, other = Puppet("one"), Puppet("other")

    assert one.take(3, **limit) == [1, 2, 3]
    assert other.take(9, **limit) == [4]
    one.exchange(done=[1], kept=[2], unstarted=[2], **limit)

    assert other.take(9, done=[4], **limit) == [3]
    assert other.exchange(done=[3], want=9, **limit).limited_for > 3_500_000


def test_a_burst_waits_for_the_limit(project):
    project.configure({"orders": {"RATE_LIMIT": "5/s"}})
    ids = publish_many("orders", range(8))

    project.burst()

    assert project.counts() == Counter(ids)
    assert most_in_a_second(project.notes()) == 5


def test_rates_are_read_as_people_write_them():
    assert {values.rate(each) for each in ("600/m", "600 / min", " 600/Minute")} == {(600, 60)}
    for wrong in ("0/s", "1.5/s", "50", 50, "50/d", "50/ms"):
        with pytest.raises(ValueError, match="a rate such as"):
            values.rate(wrong)
