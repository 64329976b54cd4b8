"""With no outbox, Redis can lose the news that a timer has fired. cancel() must not deny it."""

import pytest

from reliable_pubsub import PublishUncertain, cancel, publish
from reliable_pubsub.transport.client import Client
from tests.support.by_hand import Puppet
from tests.support.delays import scheduled_ids, soon, wait_until
from tools.testbed.redis_single import RedisServer
from tools.testbed.waiting import wait_for

CHANNELS = {"orders": {"OUTBOX": False}}

pytestmark = pytest.mark.own_redis()


def set_timers():
    publish("orders", 1, id="fired", at=(when := soon(1)))
    publish("orders", 2, id="distant", delay=600)
    return when


def fire(when):
    wait_until(when, after=0.1)
    assert Puppet().finish_all() == ["fired"]


def check_cancelling():
    assert scheduled_ids() == ["fired", "distant"]
    with pytest.raises(PublishUncertain, match="may run all the same") as caught:
        cancel("orders", "fired")
    assert caught.value.ids == ["fired"]
    assert cancel("orders", "distant") is True
    assert scheduled_ids() == []


@pytest.fixture
def promoted(project, redis):
    """A replica that has both timers and has just taken over, and the time of the first timer."""
    project.configure(CHANNELS)
    with RedisServer("--replicaof", redis.host, str(redis.port)) as replica:
        wait_for(redis.online_replicas, what="the replica")
        when = set_timers()
        replica.command("REPLICAOF", "NO", "ONE")
        yield replica, when


def test_after_a_failover_to_a_replica_that_lagged(project, promoted):
    replica, when = promoted
    fire(when)
    project.configure(CHANNELS, cache=replica.cache_settings())

    check_cancelling()


def test_while_a_consumer_has_yet_to_leave_the_replaced_primary(project, promoted):
    replica, when = promoted
    project.configure(CHANNELS, cache=replica.cache_settings())

    check_cancelling()  # It is not due yet.

    project.configure(CHANNELS)
    fire(when)


@pytest.fixture
def restarted_from_a_snapshot(project, redis):
    project.configure(CHANNELS)
    when = set_timers()
    redis.command("SAVE")
    fire(when)
    redis.kill()
    redis.start()


def test_after_a_restart_from_a_snapshot(restarted_from_a_snapshot):
    check_cancelling()


def test_the_resend_of_a_cancellation_is_as_unsure(restarted_from_a_snapshot, monkeypatch):
    call = Client.call

    def call_twice(self, command, **options):
        call(self, command, **options)
        return call(self, command, **options)

    monkeypatch.setattr(Client, "call", call_twice)

    check_cancelling()
