"""Redis Cluster: three shards, each with a replica."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis as redis_py
from django_redis import get_redis_connection
from redis.cluster import ClusterNode
from redis.crc import key_slot

from reliable_pubsub import PublishError, publish, publish_many
from reliable_pubsub.exceptions import Unavailable
from reliable_pubsub.transport import topology
from reliable_pubsub.transport.client import get_client
from reliable_pubsub.transport.command import Command
from reliable_pubsub.transport.subscription import Subscription
from tests.support.traffic import Traffic
from tools.testbed.ports import HOST, free_port
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisCluster
from tools.testbed.waiting import wait_for

CHANNELS = ["a", "b", "c"]  # One on each shard, until a test moves them.
PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["n"]}


@pytest.fixture(scope="module")
def servers():
    with RedisCluster(replicas=1) as servers:
        yield servers


@pytest.fixture
def redis(servers):
    servers.revive()
    servers.flush()
    return servers


def test_channels_spread_over_the_shards_and_one_consumer_serves_them_all(project, redis):
    names = [f"channel-{n}" for n in range(12)]
    project.configure({name: {} for name in names})
    ids = [each for name in names for each in publish_many(name, range(10))]

    project.burst()

    streams = [len(node.command("KEYS", "*:stream")) for node in redis.nodes if node.is_primary()]
    assert (len(streams), sum(streams), all(streams)) == (3, 12, True)
    assert project.counts() == Counter(ids)


def test_a_slot_migration_under_traffic_loses_and_repeats_nothing(project, redis):
    project.configure({name: {"RETRY_DELAY": 0.05} for name in CHANNELS})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data % 5 == 0 and message.attempt == 1:
                raise Retry()  # So that there are retry records to move too.
            note(message)
    """)
    consumer = project.consumer("--concurrency", "4")

    with Traffic(*CHANNELS) as traffic:
        for name in ("a", "b", "a"):
            traffic.wait_for_more()
            assert redis.primary(name) is not redis.migrate_slot(name)
        traffic.wait_for_more()

    traffic.check(project)
    assert set(project.counts().values()) == {1}
    assert consumer.stop() == 0


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "demoted"])
def test_no_accepted_message_is_lost_in_a_shards_failover(project, redis, kill):
    project.configure({name: {} for name in CHANNELS})
    consumer = project.consumer("--concurrency", "4")

    with Traffic(*CHANNELS) as traffic:
        traffic.wait_for_more()
        redis.failover(kill, "a")
        traffic.wait_for_more()

    traffic.check(project)
    assert consumer.stop() == 0


def test_dead_first_seeds_are_passed_over(project, redis):
    with Proxy(redis.nodes[0].port) as silent:
        silent.silence()
        seeds = [f"redis://{HOST}:{free_port()}/0", silent.url, redis.nodes[-1].url]
        cache = redis.cache_settings() | {"LOCATION": seeds}
        project.configure({name: {} for name in CHANNELS}, cache=cache)

        for name in CHANNELS:
            publish(name, 1)

        assert [project.status(name, None).backlog for name in CHANNELS] == [1, 1, 1]


def test_a_node_that_will_not_tell_the_slots_is_passed_over(project, redis):
    # A node also answers with an error while it loads its data, or runs a long script.
    first = redis.nodes[0]
    project.configure({name: {} for name in CHANNELS})
    first.command("ACL", "SETUSER", "default", "-cluster|slots")
    try:
        for name in CHANNELS:
            publish(name, 1)
    finally:
        first.command("ACL", "SETUSER", "default", "+@all")

    assert [project.status(name, None).backlog for name in CHANNELS] == [1, 1, 1]


def test_plain_pubsub_works_with_its_keys_in_other_slots(project, redis, client):
    project.configure({"bodies": PLAIN, "ids": {"PLAIN_PUBSUB": True, "BACKUP_HOLDS": "ids"}})
    for name in ("bodies", "ids"):
        assert key_slot(name.encode()) != key_slot(f"msg_backup:{name}".encode())
    client.set("processed_msgs:bodies:b0", 1)
    client.set("processed_msgs:ids:i0", 1)

    def send(numbers):
        for n in numbers:
            client.rpush("msg_backup:bodies", f"n:b{n}")
            client.hset(f"msg_content:i{n}", "body", n)
            client.rpush("msg_backup:ids", f"i{n}")
            node = redis.nodes[n % len(redis.nodes)]
            node.command("PUBLISH", "bodies", f"n:b{n}")
            node.command("PUBLISH", "ids", f"i{n}")

    send(range(20))
    consumer = project.consumer()
    for key in ("msg_backup:bodies", "ids"):
        redis.migrate_slot(key)
    send(range(20, 40))
    project.wait_for_notes(78)
    wait_for(lambda: not (client.llen("msg_backup:bodies") or client.llen("msg_backup:ids")))
    assert consumer.stop() == 0

    assert project.counts() == Counter(f"{kind}{n}" for kind in "bi" for n in range(1, 40))
    for n in range(1, 40):
        for key in (f"processed_msgs:bodies:b{n}", f"processed_msgs:ids:i{n}", f"msg_content:i{n}"):
            assert client.ttl(key) > 86000


def test_a_subscription_stays_put_when_slots_move(project, redis, monkeypatch):
    monkeypatch.setattr("reliable_pubsub.transport.subscription.PING_INTERVAL", 0)
    with closing(Subscription(["orders"])) as subscription:
        subscription.open()

        redis.migrate_slot("orders")
        for _ in redis.nodes:  # Publishing finds the new owner.
            publish("orders", 1)
        subscription.read()

        assert (subscription.connections, subscription.error) == (1, None)


def test_a_subscription_goes_to_another_node_without_waiting_for_a_failover(project):
    with RedisCluster(config_args=("--cluster-require-full-coverage", "no")) as cluster:
        project.configure(cache=cluster.cache_settings())
        with closing(Subscription(["orders"])) as subscription:
            subscription.open()
            [first] = [node for node in cluster.nodes if node.command("PUBSUB", "CHANNELS")]
            first.kill()
            other = next(node for node in cluster.nodes if node.running)

            def heard():
                other.command("PUBLISH", "orders", "hello")
                return subscription.read()

            assert wait_for(heard, 10)[0] == (b"orders", b"hello")


@pytest.mark.parametrize("address", ["location", "host", "url", "startup_nodes"])
def test_an_alias_whose_client_class_builds_a_cluster_client_works(
    project, redis, settings, address
):
    node = redis.nodes[0]
    for each in redis.nodes:
        each.command("ACL", "SETUSER", address, "on", ">secret", "~*", "&*", "+@all")
    kwargs = {"username": address, "password": "secret"} | {
        "location": {},
        "host": {"host": node.host, "port": node.port},
        "url": {"url": node.url},
        "startup_nodes": {"startup_nodes": [ClusterNode(node.host, node.port)]},
    }[address]
    cache = redis.cache_settings() | {
        "LOCATION": node.url if address == "location" else f"redis://{HOST}:{free_port()}/0",
        "OPTIONS": {
            "REDIS_CLIENT_CLASS": f"{__name__}.ClusterClient",
            "REDIS_CLIENT_KWARGS": kwargs,
        },
    }
    project.configure({name: {} for name in CHANNELS}, cache=cache)

    for name in CHANNELS:
        publish(name, 1)

    for name in CHANNELS:
        assert f"user={address} " in redis.primary(name).command("CLIENT", "LIST")
    with get_redis_connection("pubsub") as own:
        assert [own.xlen(f"pubsub:v1:{{{name}}}:stream") for name in CHANNELS] == [1, 1, 1]


class ClusterClient(redis_py.RedisCluster):
    """What a project writes to make django-redis, which hands over a pool, use a Cluster."""

    def __init__(self, connection_pool, **kwargs):
        if not kwargs.keys() & {"host", "url", "startup_nodes"}:
            kwargs |= {name: connection_pool.connection_kwargs[name] for name in ("host", "port")}
        super().__init__(**kwargs)


def test_a_database_number_is_refused_with_the_reason(project, redis):
    project.configure(REDIS=redis.nodes[0].url.replace("/0", "/1"))

    with pytest.raises(PublishError, match=r"cluster mode|DB index is out of range"):
        publish("orders", 1)


def test_a_keys_shard_is_told_without_asking(project, redis):
    client = get_client()
    assert client.shard("a") is None
    client.call(Command("a", ("EXISTS", "a")))

    for node in redis.nodes:
        node.command("CONFIG", "RESETSTAT")
    shards = {key: client.shard(key) for key in CHANNELS}

    assert not any("slots" in node.command("INFO", "commandstats") for node in redis.nodes)
    assert client.shard("{a}:other") is shards["a"]
    assert [shards[key].options["port"] for key in CHANNELS] == [
        redis.primary(key).port for key in CHANNELS
    ]


def test_a_subscription_with_a_key_follows_its_primary(project, redis):
    def listening():
        subscription.read()
        return [node for node in redis.nodes if node.command("PUBSUB", "CHANNELS", "wake")]

    with closing(Subscription(["wake"], key="a")) as subscription:
        subscription.open()
        assert listening() == [redis.primary("a")]

        target = redis.migrate_slot("a")
        get_client().call(Command("a", ("EXISTS", "a")))

        wait_for(lambda: listening() == [target], what="the subscription to move")
        assert subscription.connections == 2


def test_a_hung_shard_holds_up_neither_the_others_nor_the_search_for_its_slots(
    project, monkeypatch
):
    asked, ask = [], topology._ask

    def spy(node, *args):
        asked.append(node)
        return ask(node, *args)

    def attempt(key):
        return get_client().attempt([Command(key, ("EXISTS", key))], silence=silence[key])[0]

    silence = {"a": 0.05, "b": 2, "c": 2}
    with RedisCluster(config_args=("--cluster-require-full-coverage", "no")) as cluster:
        project.configure(cache=cluster.cache_settings())
        assert get_client().call_many([Command(key, ("EXISTS", key)) for key in "abc"]) == [0] * 3
        monkeypatch.setattr(topology, "_ask", spy)
        hung = cluster.primary("a")
        hung.freeze()
        try:
            assert isinstance(attempt("a"), Unavailable)
            with ThreadPoolExecutor() as others:
                assert list(others.map(attempt, "bc")) == [0, 0]
            assert asked == []

            for _ in range(10):  # Enough for every node to come first in its turn.
                assert isinstance(attempt("a"), Unavailable)
        finally:
            hung.thaw()

    assert len(asked) == 10
    assert hung.port not in {node.options["port"] for node in asked}


def test_a_hung_shard_slows_no_channel_on_another(project):
    # With no replica, and the rest told to serve on, the shard stays hung.
    with RedisCluster(config_args=("--cluster-require-full-coverage", "no")) as redis:
        project.configure({name: {} for name in CHANNELS}, cache=redis.cache_settings())
        consumer = project.consumer()
        publish_many("b", range(5000))
        project.wait_for_notes(100)

        redis.primary("{b}").freeze()
        delays = []
        while "Will keep trying" not in consumer.output or len(delays) < 60:
            sent_at, id = time.time(), publish("ac"[len(delays) % 2], 1)
            found = wait_for(lambda id=id: [n for n in project.notes() if n["id"] == id])
            delays.append(found[0]["time"] - sent_at)
            time.sleep(0.04)  # Spreads them over several of the hung shard's time-outs.

        # A wait for the hung shard takes 2 s. Anything shorter is the busy machine's.
        assert max(delays) < 1
