"""MIN_REPLICAS: a message counts as accepted only when replicas hold it."""

import pytest

from reliable_pubsub import PublishUncertain, publish, recover_lost_messages
from reliable_pubsub.exceptions import BrokerError
from tests.support.by_hand import Puppet
from tests.support.shop import commit, on_sqlite, rows, unsent
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

pytestmark = pytest.mark.own_redis


@pytest.fixture
def wire(redis):
    """What the replica is connected through. While it is silent, the replica counts as online."""
    with Proxy(redis.port) as proxy:
        yield proxy


@pytest.fixture
def replica(redis, wire):
    with RedisServer("--replicaof", redis.host, str(wire.port)) as server:
        wait_for(lambda: redis.online_replicas() == 1, what="the replica")
        yield server


def stored(server):
    with server.client() as client:
        return [fields[b"id"].decode() for _, fields in client.xrange("pubsub:v1:{orders}:stream")]


def test_by_default_a_replica_that_is_online_must_confirm(project, redis, replica, wire):
    publish("orders", 1, id="a")
    assert stored(replica) == ["a"]
    wire.silence()

    with pytest.raises(PublishUncertain, match="0 of the 1 replicas") as raised:
        publish("orders", 2)
    with pytest.raises(PublishUncertain):  # Finding its id on the primary proves nothing.
        publish("orders", 2, id=raised.value.id)
    wire.resume()
    publish("orders", 2, id=raised.value.id)

    assert stored(redis) == stored(replica) == ["a", raised.value.id]


def test_by_default_publishing_goes_on_without_a_replica_and_notices_its_return(
    project, redis, replica, wire
):
    publish("orders", 1, id="a")
    replica.kill()
    publish("orders", 2, id="b")
    assert stored(redis) == ["a", "b"]

    replica.start()
    wait_for(lambda: redis.online_replicas() == 1, what="the replica")
    wire.silence()

    def is_uncertain():
        try:
            publish("orders", 3)
        except PublishUncertain:
            return True

    assert wait_for(is_uncertain, 5, "the replica to be counted")


def test_a_number_is_strict(project, redis, replica, wire):
    project.configure(MIN_REPLICAS=2)
    with pytest.raises(PublishUncertain, match="1 of the 2 replicas"):
        publish("orders", 1, id="a")

    project.configure(MIN_REPLICAS=1)
    publish("orders", 2, id="b")
    assert stored(replica) == ["a", "b"]
    replica.kill()
    with pytest.raises(PublishUncertain, match="0 of the 1 replicas"):
        publish("orders", 3, id="c")


def test_zero_waits_for_no_replica(project, redis, replica, wire):
    project.configure(MIN_REPLICAS=0)
    wire.silence()

    publish("orders", 1, id="a")

    assert (stored(redis), stored(replica)) == (["a"], [])


def test_the_backup_list_keeps_what_the_replica_lacks(project, client, replica, wire):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": ["n"]}})
    client.rpush("msg_backup:orders", '{"n": 1}', '{"n": 2}')
    wire.silence()

    for _ in range(2):  # The second pass finds only duplicates.
        with pytest.raises(BrokerError, match="replicas"):
            recover_lost_messages()
        assert client.llen("msg_backup:orders") == 2
    wire.resume()
    recover_lost_messages()

    assert (client.llen("msg_backup:orders"), stored(replica)) == (0, ["1", "2"])


@on_sqlite
def test_a_frozen_replica_holds_up_only_the_removal_of_outbox_rows(shop, redis, replica, wire):
    wire.silence()

    ids = [each for _ in range(100) for each in commit()]

    assert (Puppet().finish_all(), unsent()) == (ids, 0)
    recover_lost_messages()
    assert rows() == ids
    wire.resume()
    recover_lost_messages()
    assert (stored(replica), rows()) == (ids, [])


@on_sqlite
def test_a_failover_to_a_replica_that_lacks_outbox_rows_loses_none(shop, redis, replica, wire):
    ids = commit(count=3)
    wait_for(lambda: stored(replica) == ids)
    wire.silence()
    ids += commit(count=3)
    recover_lost_messages()

    redis.kill()
    replica.command("REPLICAOF", "NO", "ONE")
    shop.configure(REDIS=replica.url)
    others = [publish("orders", n) for n in range(5)]  # These take the lost ones' positions.

    assert recover_lost_messages() == 3
    assert stored(replica) == ids[:3] + others + ids[3:]
