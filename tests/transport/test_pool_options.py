"""Whatever options the cache alias has, and however long a consumer idles, all works the same."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.backoff import NoBackoff
from redis.retry import Retry

from reliable_pubsub import publish
from tests.support.in_process import data_of, drain
from tools.testbed.proxy import Proxy
from tools.testbed.waiting import wait_for

CHANNELS = {
    "orders": {"FORMAT": "bytes"},
    "plain": {"FORMAT": "bytes", "PLAIN_PUBSUB": True, "ID": "content"},
}
BINARY = b"\xff\x00\x80"


def pool(**options):
    return {"CONNECTION_POOL_KWARGS": options}


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("", pool(decode_responses=True)),
        ("", pool(protocol=3)),
        ("", pool(max_connections=1)),
        ("", pool(health_check_interval=1, retry_on_timeout=True, client_name="shop")),
        ("", pool(encoding="latin-1", socket_keepalive=True)),
        ("", pool(encoding="utf-16")),
        ("", {"SOCKET_TIMEOUT": 0.000001, "SOCKET_CONNECT_TIMEOUT": 0.000001}),
        ("?protocol=3&decode_responses=True&socket_timeout=0.000001&max_connections=1", {}),
        (
            "",
            {"CONNECTION_POOL_CLASS": "redis.BlockingConnectionPool"}
            | pool(max_connections=1, timeout=0.001),
        ),
        (
            "",
            {
                "CLIENT_CLASS": "django_redis.client.HerdClient",
                "COMPRESSOR": "django_redis.compressors.zlib.ZlibCompressor",
                "SERIALIZER": "django_redis.serializers.json.JSONSerializer",
                "PARSER_CLASS": "redis.connection._HiredisParser",
                "IGNORE_EXCEPTIONS": True,
            },
        ),
    ],
)
def test_an_aliass_options_change_nothing(project, redis, client, query, options):
    cache = redis.cache_settings() | {"LOCATION": redis.url + query, "OPTIONS": options}
    project.configure(CHANNELS, cache=cache | {"KEY_PREFIX": "shop"})
    client.rpush("msg_backup:plain", BINARY)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: publish("orders", BINARY, id=f"订单-{n}"), range(40)))

    messages = drain("--concurrency", "4")
    assert data_of(messages) == [BINARY] * 41
    assert {m.id for m in messages if m.channel == "orders"} == {f"订单-{n}" for n in range(40)}


def test_a_pool_that_retries_makes_no_duplicate_when_a_reply_is_lost(project, redis):
    with Proxy(redis.port) as proxy:
        options = pool(retry=Retry(NoBackoff(), 10), retry_on_error=[ConnectionError])
        project.configure(
            cache=redis.cache_settings() | {"LOCATION": proxy.url, "OPTIONS": options}
        )
        publish("orders", "first")
        proxy.lose_next_reply(b"second")
        publish("orders", "second")

        assert proxy.lost_replies == 1
        assert data_of(drain()) == ["first", "second"]


@pytest.mark.own_redis("--timeout", "1")
def test_a_consumer_idles_past_every_time_out_without_a_complaint(project, redis):
    options = pool(decode_responses=True, protocol=3, socket_timeout=0.01, max_connections=1)
    cache = redis.cache_settings() | {"OPTIONS": options}
    project.configure(CHANNELS, cache=cache, LEASE=3, RECOVERY_INTERVAL=3600)
    consumer = project.consumer()
    publish("orders", BINARY)
    [first] = project.wait_for_notes(1)

    # Past the server's idle limit, the lease, and redis-py's default of five seconds.
    wait_for(lambda: time.time() > first["time"] + 5.5)
    publish("orders", BINARY)
    assert redis.command("PUBLISH", "plain", BINARY) == 1
    project.wait_for_notes(3)

    assert consumer.stop() == 0
    assert [note["data"] for note in project.notes()] == [repr(BINARY)] * 3
    assert "ERROR" not in consumer.output
