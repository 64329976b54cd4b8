"""Redis's clock steps, and the machines of publishers and consumers keep theirs."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.operations.failures.dead_letters import died_at
from tests.support.by_hand import Puppet, pubsub
from tests.support.in_process import data_of, dead_letters, drain
from tests.support.marks import skip_or_fail
from tools.testbed.programs import MissingProgram
from tools.testbed.stepping_clock import SteppingRedis
from tools.testbed.waiting import wait_for

HOUR, YEAR = 3600, 365 * 86400


@pytest.fixture
def redis():
    try:
        server = SteppingRedis()
    except MissingProgram as error:
        skip_or_fail(error)
    with server:
        yield server


def has_accepted_the_step(client):
    saved = client.hget("pubsub:v1:{orders}:meta", "clock")
    return saved and msgspec.msgpack.decode(saved)[2]


def ids_are_forgotten(client):
    recover_lost_messages()
    return not client.exists("pubsub:v1:{orders}:ids")


@pytest.mark.parametrize("earlier", [[], ["before"]], ids=["first", "later"])
def test_a_year_ahead_for_one_publish_leaves_no_trace(project, redis, client, earlier):
    project.configure({"orders": {"DEDUP_TTL": 0.3}})
    for id in earlier:
        publish("orders", id, id=id)
    redis.set_clock(YEAR)
    publish("orders", "ahead", id="a")
    redis.set_clock(0)
    publish("orders", "after", id="b")

    wait_for(lambda: ids_are_forgotten(client), 15)
    publish("orders", "a again", id="a")
    publish("orders", "b again", id="b")

    messages = drain()
    assert data_of(messages) == [*earlier, "ahead", "after", "a again", "b again"]
    for message in messages[-3:]:
        assert abs(message.published_at - datetime.now(UTC)) < timedelta(minutes=1)


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_a_step_forgets_no_id_and_no_history(project, redis, step):
    publish("orders", "first", id="a")
    assert data_of(drain()) == ["first"]

    for offset in (step, 0):
        redis.set_clock(offset)
        recover_lost_messages()
        publish("orders", "second", id="a")

    assert drain() == []
    assert "by 1 message" in pubsub("group", "rewind", "orders", "--since", "10m").out


def test_after_an_hour_back_retries_and_a_dead_consumers_messages_still_run(project, redis):
    project.configure(LEASE=1)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, "started")
            if message.id == "retried" and message.attempt == 1:
                raise Retry(after=2)
            if message.id == "held":
                wait_at("go")
            note(message)
    """)
    for id in ("retried", "held"):
        publish("orders", 1, id=id)
    first = project.consumer()
    project.wait_for_notes(2, "started")
    wait_for(lambda: project.status().retrying)
    first.kill()

    redis.set_clock(-HOUR)
    project.open_gate("go")
    project.consumer()

    project.wait_for_notes(2, timeout=20)
    assert project.counts() == {"retried": 1, "held": 1}


@pytest.mark.parametrize("step", [30, YEAR])
def test_a_step_forward_ends_no_lease(project, redis, step):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    publish("orders", {"key": 1})
    holder = Puppet()
    assert holder.take(1, ordered=True, lease=10_000) == [1]

    redis.set_clock(step)

    wait_for(lambda: int(redis.command("INFO", "server")["uptime_in_seconds"]) >= step)
    assert recover_lost_messages() == 0
    assert Puppet("peer").take(1, ordered=True) == []
    assert holder.exchange(kept=[1]).lost == []


def test_a_clock_that_stays_corrected_gives_the_times_that_people_see(project, redis, client):
    redis.set_clock(-HOUR)  # It was wrong from the start.
    publish("orders", "wrong", id="a")
    drain()

    redis.set_clock(0)
    wait_for(lambda: not drain() and has_accepted_the_step(client), 30, interval=0.5)
    publish("orders", "duplicate", id="a")
    publish("orders", "right")

    [message] = drain()
    assert abs(message.published_at - datetime.now(UTC)) < timedelta(minutes=1)
    assert "by 2 messages" in pubsub("group", "rewind", "orders", "--since", "10m").out
    Puppet().reject_all()
    for letter in dead_letters():
        assert abs(died_at(letter) - datetime.now(UTC)) < timedelta(minutes=1)
    assert "Replayed 2" in pubsub("dead", "replay", "orders", "--all").out
