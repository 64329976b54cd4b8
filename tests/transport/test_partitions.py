"""A primary that may have been replaced accepts nothing, and one that can't have been goes on."""

import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from reliable_pubsub import PublishUncertain, publish, publish_many
from reliable_pubsub.exceptions import BrokerError
from reliable_pubsub.transport.client import get_client
from reliable_pubsub.transport.command import Command
from tests.support.health import problems
from tests.support.traffic import Traffic
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisCluster, RedisServer, SentinelSet
from tools.testbed.waiting import wait_for

SHAPES = {
    "single": RedisServer,
    "sentinel": SentinelSet,
    "cluster": lambda: RedisCluster(replicas=1),
    "sentinel, no replica": lambda: SentinelSet(replicas=0),
}


def on(*shapes):
    return pytest.mark.parametrize("redis", shapes, indirect=True)


@pytest.fixture
def redis(request):
    with SHAPES[getattr(request, "param", "single")]() as servers:
        yield servers


@contextmanager
def replica_of(server, port=None):
    with RedisServer("--replicaof", server.host, str(port or server.port)) as replica:
        wait_for(lambda: server.online_replicas() == 1, what="the replica")
        yield replica


def log_in(project, redis, *denied):
    for node in redis.nodes:
        node.command("ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", *denied)
    cache = redis.cache_settings()
    login = {"USERNAME": "app", "PASSWORD": "secret"}
    project.configure(cache=cache | {"OPTIONS": cache.get("OPTIONS", {}) | login})


@contextmanager
def cut_off(redis):
    """Leave only the primary and one sentinel answering, as their side of a partition sees it."""
    primary = redis.primary("orders")
    far_side = [node for node in redis.nodes if node is not primary]
    if isinstance(redis, RedisCluster):
        for node in redis.nodes:  # Or the primary would soon stop by itself.
            node.command("CONFIG", "SET", "cluster-node-timeout", 60_000)
    with ExitStack() as stack:
        for server in far_side + getattr(redis, "sentinels", [])[1:]:
            server.freeze()
            stack.callback(server.thaw)
        primary.command("CLIENT", "KILL", "TYPE", "replica")  # As repl-timeout does.
        yield


def redis_problems():
    return " ".join(text for text in problems() if not text.startswith("orders"))


def write(seconds):
    command = Command("orders", ("SET", "{orders}:probe", 1))
    return get_client().call(command, durable=True, deadline=time.monotonic() + seconds)


@on("sentinel")
def test_nothing_accepted_is_lost_when_only_publishers_reach_the_primary(project, redis):
    log_in(project, redis)
    old = redis.primary()

    with Traffic("orders") as traffic, old.client(username="app", password="secret") as admin:
        traffic.wait_for_more()
        # The sentinels and the replica are the default user.
        admin.execute_command("ACL", "SETUSER", "default", "off")
        admin.execute_command("CLIENT", "KILL", "USER", "default")
        wait_for(lambda: redis.primary() is not old, 60, "a failover")
        traffic.wait_for_more()

    with redis.primary().client() as client:
        kept = {fields[b"id"].decode() for _, fields in client.xrange("pubsub:v1:{orders}:stream")}
    assert len(set(traffic.accepted) - kept) == 0, f"of {len(traffic.accepted)}"


@on("sentinel", "cluster")
def test_a_cut_off_primary_accepts_nothing_until_the_network_heals(project, redis):
    publish("orders", 1)

    with cut_off(redis):
        started = time.monotonic()
        with pytest.raises(PublishUncertain, match="may have been replaced"):
            publish("orders", 2)
        assert time.monotonic() - started < 5
        assert "may have been replaced" in redis_problems()

    publish("orders", 3)
    wait_for(lambda: redis_problems() == "", what="health")


@on("sentinel", "cluster")
@pytest.mark.parametrize("denied", [(), ("-info", "-wait")], ids=["all rights", "no INFO or WAIT"])
def test_a_process_that_starts_on_the_cut_off_side_knows_it(project, redis, denied):
    primary = redis.primary("orders")
    if isinstance(redis, RedisCluster):
        redis.cache_settings = primary.cache_settings  # Or the frozen seeds take all the time.
        wait_for(lambda: all(len(each) == 4 for each in primary.cluster("SLOTS")), what="gossip")
    log_in(project, redis, *denied)

    with cut_off(redis), pytest.raises(BrokerError, match="may have been replaced"):
        write(3)


@on("sentinel", "cluster")
def test_a_confirmed_primary_goes_on_without_its_replica_and_seldom_asks(project, redis):
    publish("orders", 0)
    primary = redis.primary("orders")
    [port] = [int(port) for _, port, _ in primary.command("ROLE")[2]]
    next(node for node in redis.nodes if node.port == port).kill()
    witnesses = getattr(redis, "sentinels", [node for node in redis.nodes if node.running])

    def replies():
        infos = [each.command("INFO", "stats") for each in witnesses if each is not primary]
        return sum(info["total_commands_processed"] for info in infos)

    publish("orders", 1)
    before = replies()
    for number in range(500):
        publish("orders", number)

    assert replies() - before < 250
    assert redis_problems() == ""


@on("sentinel, no replica")
def test_a_primary_that_never_had_a_replica_needs_no_sentinel(project, redis):
    publish("orders", 1)
    for sentinel in redis.sentinels[1:]:
        sentinel.kill()
    project.configure()

    publish("orders", 2)

    assert redis_problems() == ""


def test_a_lone_server_goes_on_without_its_replica_but_says_so(project, redis, caplog):
    with replica_of(redis):
        publish("orders", 1)
        assert redis_problems() == ""
    wait_for(lambda: redis.command("ROLE")[2] == [], what="the replica to be missed")

    for processes in (1, 2):  # The second has never seen the replica.
        publish("orders", 2)
        publish("orders", 3)
        assert caplog.text.count("lost its replica") == processes
        project.configure()
    assert "MIN_REPLICAS to 0" in redis_problems()

    project.configure(MIN_REPLICAS=0)
    publish("orders", 4)
    assert (redis_problems(), caplog.text.count("lost its replica")) == ("", 2)


def test_health_fails_while_min_replicas_is_not_met(project, redis):
    project.configure(MIN_REPLICAS=1)
    assert "MIN_REPLICAS is 1" in redis_problems()

    with replica_of(redis):
        assert redis_problems() == ""


def test_a_backup_is_not_taken_for_a_replica(project, redis, caplog):
    with redis.client(single_connection_client=True) as backup:  # What redis-cli --rdb sends.
        backup.execute_command("REPLCONF", "rdb-only", 1)
        backup.connection.send_command("SYNC")
        wait_for(lambda: redis.command("INFO", "replication")["repl_backlog_active"])
        publish("orders", 1)
    wait_for(lambda: not redis.command("INFO", "replication")["connected_slaves"])
    project.configure()

    publish("orders", 2)

    assert (redis_problems(), "replica" in caplog.text) == ("", False)


def test_a_short_deadline_is_met_with_a_frozen_replica_and_costs_no_connection(project, redis):
    with replica_of(redis) as replica, redis.client() as client:
        write(5)
        replica.freeze()
        connections = client.info("stats")["total_connections_received"]

        for _ in range(2):
            with pytest.raises(BrokerError, match="0 of the 1 replicas") as raised:
                write(0.6)
            assert raised.value.uncertain

        assert client.info("stats")["total_connections_received"] == connections
        replica.thaw()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("db_log", [False, True])
def test_a_failover_repeats_all_that_was_finished_since_the_link_was_cut_unless_db_log(
    project, redis, database, db_log
):
    channels = {"orders": {"DB_LOG": db_log}}
    project.configure(channels, database=database)
    project.manage("migrate")
    with Proxy(redis.port) as wire, replica_of(redis, wire.port) as replica:
        ids = publish_many("orders", range(300))
        wire.silence()
        project.burst()
        assert project.counts() == Counter(ids)

        redis.kill()
        replica.command("REPLICAOF", "NO", "ONE")
        project.configure(channels, database=database, cache=replica.cache_settings())
        assert project.status(group=None).backlog == len(ids)
        project.burst()

        assert project.status().backlog == 0
    assert project.counts() == Counter(ids * (1 if db_log else 2))
