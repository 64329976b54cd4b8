"""Logins, and the least rights, as docs/how-to/hosted-redis.md gives them."""

import re
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError

import reliable_pubsub
from reliable_pubsub import PublishError, PublishUncertain, publish, publish_many
from tests.support.marks import on_every_topology
from tools.testbed.waiting import wait_for

PAGE = (Path(__file__).parents[2] / "docs/how-to/hosted-redis.md").read_text()
USER, PLAIN_RIGHTS, SENTINEL_USER = (line.split() for line in re.findall(r"(?m)^ACL .*", PAGE))


def nodes(redis):
    return getattr(redis, "nodes", [redis])


def pubsub(*args):
    call_command("pubsub", *args, stdout=StringIO(), stderr=StringIO())


@pytest.fixture
def login(redis):
    """The alias of the documented user."""
    sentinels = getattr(redis, "sentinels", [])
    for node in nodes(redis):
        node.command(*USER)
        node.command(*PLAIN_RIGHTS)
        node.command("ACL", "LOG", "RESET")
    for sentinel in sentinels:
        sentinel.command(*SENTINEL_USER)
    options = {"USERNAME": "pubsub", "PASSWORD": "PASSWORD"}
    if sentinels:
        options["SENTINEL_KWARGS"] = {"username": "pubsub", "password": "PASSWORD"}
    cache = redis.cache_settings()
    yield cache | {"OPTIONS": cache.get("OPTIONS", {}) | options}
    for server in nodes(redis) + sentinels:
        server.command("ACL", "DELUSER", "pubsub")


def test_the_documented_user_may_run_the_commands_that_the_app_sends_and_no_others():
    package = Path(reliable_pubsub.__file__).parent
    patterns = {"*.lua": r"\bp?call\('(\w+)'", "*.py": r'(?<!\w)\(\s*"([A-Z]+)",'}
    sent = {
        name.lower()
        for files, pattern in patterns.items()
        for folder in ("broker", "transport")
        for path in (package / folder).rglob(files)
        for name in re.findall(pattern, path.read_text())
    }

    granted = {right[1:].partition("|")[0] for right in USER + SENTINEL_USER if right[0] == "+"}

    # redis-py sends SELECT. XDEL is only for a stream that 0.1.0 has damaged.
    assert granted == (sent | {"select"}) - {"xdel"}


@on_every_topology
def test_the_documented_user_can_do_everything(project, redis, client, login):
    channels = {
        "orders": {"ORDERING_KEY": ["key"], "MAX_ATTEMPTS": 2, "RETRY_DELAY": 0.01, "HISTORY": 3},
        "order_notify": {"PLAIN_PUBSUB": True, "BACKUP_HOLDS": "ids"},
    }
    project.configure(channels, cache=login, RECOVERY_INTERVAL=0.1)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id.startswith("bad"):
                raise ValueError
            note(message)
    """)
    consumer = project.consumer()

    publish("orders", {"key": 1}, id="bad")
    publish_many("orders", [{"key": 1}] * 10)
    publish("order_notify", 1)
    client.hset("msg_content:outside", "body", 2)
    client.rpush("msg_backup:order_notify", "outside")
    client.publish("order_notify", "outside")
    project.wait_for_notes(12)
    assert project.wait_until_settled().dead == 1
    wait_for(lambda: client.xlen("pubsub:v1:{orders}:stream") == 3, what="the trim")
    pubsub("dead", "list", "orders")
    pubsub("dead", "list", "orders", "--by-cause")
    pubsub("show", "orders", "bad")
    pubsub("show", "orders", "never")
    pubsub("retry", "now", "orders", "--all")
    pubsub("dead", "replay", "orders", "bad")
    assert project.wait_until_settled().dead == 1
    pubsub("dead", "discard", "orders", "bad", "--noinput")
    pubsub("health")
    pubsub("group", "add", "orders", "other")
    pubsub("group", "remove", "orders", "other", "--noinput")

    assert any("user=pubsub " in node.command("CLIENT", "LIST") for node in nodes(redis))
    assert consumer.stop() == 0
    assert client.exists("processed_msgs:order_notify:outside")
    denied = [entry for node in nodes(redis) for entry in node.command("ACL", "LOG")]
    # redis-py tries to tell its version, and carries on when it may not.
    assert [entry for entry in denied if "client|setinfo" not in entry] == []


def test_a_missing_right_stops_the_consumer_and_is_named(project, redis, login):
    redis.command("ACL", "SETUSER", "pubsub", "-subscribe")
    project.configure(cache=login)

    assert re.search("NOPERM.*subscribe", project.manage("run_consumer", code=1).stderr)


@on_every_topology
def test_a_wrong_password_is_refused_and_never_shown(project, login):
    login["OPTIONS"]["PASSWORD"] = "hunter2"
    project.configure(cache=login)

    with pytest.raises(PublishError, match="invalid username-password") as raised:
        publish("orders", 1)
    result = project.manage("run_consumer", "--traceback", code=1)

    assert not isinstance(raised.value, PublishUncertain)
    assert "invalid username-password" in result.stderr
    assert "hunter2" not in f"{raised.value} {result.stdout} {result.stderr}"


@pytest.mark.parametrize("redis", ["sentinel"], indirect=True)
def test_a_wrong_password_for_the_sentinels_stops_the_consumer(project, login):
    login["OPTIONS"]["SENTINEL_KWARGS"]["password"] = "hunter2"
    project.configure(cache=login)

    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit() == 1
    assert re.search("sentinel.*invalid username-password", consumer.output)


@pytest.mark.own_redis("--requirepass", "p@ss/w#rd")
def test_a_plain_password_works_in_a_url_and_its_absence_is_named(project, redis):
    with pytest.raises(PublishError, match=r"(?i)authentication required"):
        publish("orders", 1)

    project.configure(REDIS=redis.url.replace("//", "//:p%40ss%2Fw%23rd@").replace("/0", "/3"))
    publish("orders", 1)

    with redis.client(password="p@ss/w#rd", db=3) as client:
        assert client.xlen("pubsub:v1:{orders}:stream") == 1


@pytest.mark.parametrize("password", ["se/cret", "se#cret", "se?cret", "123/cret", "123#cret"])
def test_a_password_that_breaks_its_url_fails_the_checks_unseen(settings, password):
    url = f"redis://127.0.0.1:{password}@127.0.0.1:6379/0"
    settings.RELIABLE_PUBSUB = {"REDIS": url, "CHANNELS": {"orders": {}}}

    with pytest.raises(SystemCheckError, match="percent-encoded") as raised:
        call_command("check", "--tag=reliable_pubsub")

    assert "cret" not in str(raised.value)
