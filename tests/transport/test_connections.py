"""TLS, Unix sockets, and connections that are slow or oddly configured."""

import os
import resource
import socket
import subprocess
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from redis.crc import key_slot

from reliable_pubsub import PublishError, publish
from reliable_pubsub.transport.subscription import Subscription
from tools.testbed.ports import HOST, free_port
from tools.testbed.redis_servers import RedisCluster, RedisServer
from tools.testbed.waiting import wait_for

PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["n"]}


def certificate(directory, name):
    """Return a server's arguments for a new certificate, and a client's options to trust it."""
    cert, key = str(directory / "cert.pem"), str(directory / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*request.split(), f"subjectAltName={name}", "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    files = ("--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
    options = {"ssl_ca_certs": cert, "ssl_certfile": cert, "ssl_keyfile": key}
    return files, options | {"ssl_check_hostname": True}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server that also speaks TLS and wants a certificate, its URL, and the client's options."""
    files, options = certificate(tmp_path_factory.mktemp("tls"), f"IP:{HOST}")
    port = free_port()
    with RedisServer("--tls-port", str(port), *files) as server:
        yield server, f"rediss://{HOST}:{port}/0", options


def alias(server, url, **pool_options):
    return server.cache_settings() | {
        "LOCATION": url,
        "OPTIONS": {"CONNECTION_POOL_KWARGS": pool_options},
    }


def check_both_ways_in(project, server, cache):
    # With no timed pass, the live body must come through the subscription.
    project.configure({"orders": PLAIN}, cache=cache, RECOVERY_INTERVAL=600)
    consumer = project.consumer()
    bodies = [f"n:{n},text:" + "é" * 500_000 for n in range(2)]

    publish("orders", bodies[0])
    server.command("PUBLISH", "orders", bodies[1])

    project.wait_for_notes(2)
    assert consumer.stop() == 0
    assert [note["data"] for note in project.notes()] == bodies


def test_tls_with_a_client_certificate_carries_large_messages(project, tls):
    server, url, options = tls

    check_both_ways_in(project, server, alias(server, url, **options))


def test_an_untrusted_certificate_is_refused_and_stops_the_consumer(project, tls):
    server, url, options = tls
    project.configure(cache=alias(server, url, **options | {"ssl_ca_certs": None}))

    with pytest.raises(PublishError, match="certificate verify failed"):
        publish("orders", 1)
    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit() == 1
    assert "certificate verify failed" in consumer.output


@pytest.mark.parametrize("spelling", ["CERT_NONE", "ssl.CERT_NONE", "None", "none"])
def test_verification_is_turned_off_in_any_spelling(project, tls, spelling):
    server, url, options = tls
    url += f"?ssl_cert_reqs={spelling}"
    project.configure(cache=alias(server, url, **options | {"ssl_ca_certs": None}))

    publish("orders", 1)


def test_cert_required_still_verifies(project, tls):
    server, url, options = tls
    url += "?ssl_cert_reqs=CERT_REQUIRED"
    project.configure(cache=alias(server, url, **options | {"ssl_ca_certs": None}))

    with pytest.raises(PublishError, match="not trusted"):
        publish("orders", 1)


@pytest.mark.parametrize(
    "mistake",
    [
        {"ssl_cert_reqs": ""},
        {"ssl_ca_certs": "missing.pem"},
        {"ssl_keyfile": __file__},
        {"ssl_ciphers": "none-such"},
        {"ssl_min_version": 99},
        {"ssl_certfile": None, "ssl_keyfile": None},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_bad_tls_option_ends_the_start(project, tls, mistake):
    server, url, options = tls
    project.configure(cache=alias(server, url, **options | mistake))

    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit(10) == 1
    assert "CommandError: The TLS options" in consumer.output


@pytest.mark.parametrize("name", ["DNS:localhost", f"IP:{HOST}", "DNS:stranger.test"])
def test_a_cluster_node_must_prove_the_given_name_or_its_address(project, tmp_path, name):
    # The seed proves the name in LOCATION, and announces another node by its address.
    (tmp_path / "node").mkdir()
    seed_files, options = certificate(tmp_path, "DNS:localhost")
    node_files, node_options = certificate(tmp_path / "node", name)
    options["ssl_ca_data"] = Path(node_options["ssl_ca_certs"]).read_text()
    with RedisCluster() as cluster:
        node = cluster.primary("orders")
        seed = next(each for each in cluster.nodes if each is not node)
        ports = {each: free_port() for each in (seed, node)}
        for each, files in ((seed, seed_files), (node, node_files)):
            settings = [word.removeprefix("--") for word in files]
            each.command("CONFIG", "SET", *settings, "tls-auth-clients", "no")
            each.command("CONFIG", "SET", "tls-port", ports[each])
        node.command("CONFIG", "SET", "cluster-announce-port", ports[node])
        wait_for(lambda: seed.owner_port(key_slot(b"orders")) == ports[node], what="the gossip")
        project.configure(cache=alias(seed, f"rediss://localhost:{ports[seed]}/0", **options))

        if "stranger" in name:
            with pytest.raises(PublishError, match="not trusted"):
                publish("orders", 1)
        else:
            publish("orders", 1)
            assert node.command("XLEN", "pubsub:v1:{orders}:stream") == 1


def test_a_unix_socket_works(project):
    server = RedisServer()
    path = server.directory / "redis.sock"
    server.config_args += ["--unixsocket", str(path)]
    with server:
        check_both_ways_in(project, server, alias(server, f"unix://{path}?db=2"))

        assert "db2" in server.command("INFO", "keyspace")


def test_pool_options_of_the_alias_change_nothing(project, redis):
    options = {"decode_responses": True, "protocol": 3, "max_connections": 1}
    options |= {"socket_timeout": 0.000001, "health_check_interval": 1, "retry_on_timeout": True}

    check_both_ways_in(project, redis, alias(redis, redis.url, **options))


def test_a_login_that_outlasts_its_call_serves_the_next(project, redis):
    done = threading.Event()

    def slow_login(connection):
        if done.is_set():
            raise ConnectionError("only the first login succeeds")
        opened.wait()
        connection.on_connect()
        done.set()

    opened = threading.Event()
    project.configure(cache=alias(redis, redis.url, redis_connect_func=slow_login))
    with pytest.raises(PublishError, match="timed out"):
        publish("orders", 1)
    opened.set()
    wait_for(lambda: "pubsub-connect" not in str(threading.enumerate()), what="the login")

    publish("orders", 2)

    assert project.status(group=None).published == 1


@pytest.mark.own_redis("--busy-reply-threshold", "10")
def test_a_consumer_that_starts_during_a_long_script_waits(project, redis):
    project.configure(REDIS=redis.url.replace("/0", "/1"))  # Choosing a database is refused too.
    with redis.client(single_connection_client=True) as looping:
        looping.connection.send_command("EVAL", "while true do end", 0)
        consumer = project.start("run_consumer")
        consumer.wait_for_output("BUSY")
        redis.command("SCRIPT", "KILL")

    consumer.wait_for_output("Ready")


def test_a_subscription_works_in_a_process_with_over_1024_open_files(project, client):
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        other, _ = map(stack.enter_context, socket.socketpair())
        for _ in range(1100):
            stack.callback(os.close, os.dup(other.fileno()))
        subscription = stack.enter_context(closing(Subscription(["orders"])))
        subscription.open()

        client.publish("orders", "hello")

        assert other not in wait_for(lambda: subscription.wait(1, other))
        assert subscription.read() == [(b"orders", b"hello")]
