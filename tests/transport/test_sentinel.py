"""Publishers and consumers follow the primary that the sentinels name."""

import threading
import time
from collections import Counter

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from reliable_pubsub import PublishError, publish, publish_many
from reliable_pubsub.transport.replicas import UNWATCHED_AFTER
from reliable_pubsub.transport.topology import TRUST, Sentinel
from tests.support.traffic import Traffic
from tools.testbed.ports import HOST, free_port
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import SentinelSet
from tools.testbed.waiting import wait_for

PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["n"]}


@pytest.fixture(scope="module")
def servers():
    with SentinelSet() as servers:
        yield servers


@pytest.fixture
def redis(servers):
    servers.revive()
    servers.flush()
    yield servers
    for sentinel in servers.sentinels:
        sentinel.thaw()


def with_options(redis, **options):
    cache = redis.cache_settings()
    return cache | {"OPTIONS": cache["OPTIONS"] | options}


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "demoted"])
def test_no_accepted_message_is_lost_when_the_primary_changes(project, redis, kill):
    project.configure({"orders": {}, "plain": PLAIN})
    consumer, old = project.consumer("--concurrency", "4"), redis.primary()

    with Traffic("orders", "orders", "orders") as traffic:
        traffic.wait_for_more()
        new = redis.failover(kill)
        traffic.wait_for_more()

    traffic.check(project)
    # Only the new primary counts: a demoted one's last messages are about to be erased.
    with new.client() as client:
        kept = {fields[b"id"].decode() for _, fields in client.xrange("pubsub:v1:{orders}:stream")}
        assert set(traffic.accepted) - kept == set()
        wait_for(lambda: client.publish("plain", "n:live"), what="the listener to follow")
    wait_for(lambda: "live" in project.counts(), what="the live message")
    assert consumer.stop() == 0
    old.kill()  # Quicker than waiting until the sentinels make it a replica.


def test_a_publisher_that_last_saw_no_replica_is_not_fooled_by_a_demoted_primary(project, redis):
    old = redis.primary()
    next(node for node in redis.nodes if node is not old).kill()
    wait_for(lambda: old.command("ROLE")[2] == [], what="the replica to be missed")
    publish("orders", 1, id="alone")
    redis.revive()

    with pytest.MonkeyPatch.context() as patch:
        # As if the sentinels had been asked just before the failover began.
        patch.setattr("reliable_pubsub.transport.topology.TRUST", 600)
        time.sleep(max(TRUST, UNWATCHED_AFTER))
        project.status()
        new = redis.failover(kill=False)
        publish("orders", 2, id="after")

    assert new.command("XLEN", "pubsub:v1:{orders}:stream") == 2
    old.kill()


def test_a_dead_and_a_frozen_sentinel_stop_nothing(project, redis):
    live, frozen, _ = [(each.host, each.port) for each in redis.sentinels]
    dead = (redis.sentinels[0].host, free_port())
    project.configure(cache=with_options(redis, SENTINELS=[dead, frozen, live]))
    redis.sentinels[1].freeze()

    project.consumer()
    ids = publish_many("orders", range(10))

    project.wait_until_settled()
    assert project.counts() == Counter(ids)


def test_no_caller_waits_twice_for_a_silent_sentinel_and_its_return_is_noticed(
    project, redis, monkeypatch
):
    askers, ask = [], Sentinel._ask

    def spy(*args):
        askers.append(threading.current_thread())
        return ask(*args)

    def asks_to_publish():
        askers.clear()
        publish("orders", 1)
        return askers.count(threading.current_thread())

    monkeypatch.setattr(Sentinel, "_ask", spy)
    monkeypatch.setattr("reliable_pubsub.transport.topology.TRUST", 0)
    with Proxy(redis.sentinels[0].port) as proxy:
        project.configure(cache=with_options(redis, SENTINELS=[(HOST, proxy.port)]))
        publish("orders", 0)

        proxy.silence()
        assert sum(asks_to_publish() for _ in range(10)) <= 1

        proxy.resume()
        assert wait_for(asks_to_publish)


def test_an_unknown_service_name_is_refused_by_name(project, redis):
    project.configure(cache=redis.cache_settings() | {"LOCATION": "redis://nosuch/0"})

    with pytest.raises(PublishError, match=r"Nothing was published.*'nosuch'.*No such master"):
        publish("orders", 1)
    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit() == 1
    assert "'nosuch'" in consumer.output


def test_sentinels_without_their_connection_factory_fail_the_checks(project, redis):
    project.configure(cache=with_options(redis, CONNECTION_FACTORY=None))

    with pytest.raises(SystemCheckError, match="SentinelConnectionFactory"):
        call_command("check", "--tag=reliable_pubsub")
