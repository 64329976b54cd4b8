"""Redis as hosts set it up, imitated with ACLs, renamed commands and a proxy."""

import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from django.db import transaction

from reliable_pubsub import PublishError, PublishUncertain, publish, recover_lost_messages
from reliable_pubsub.models import OutboxMessage
from tests.support.admin import DASHBOARD, text_of
from tests.support.health import problems
from tests.support.in_process import data_of, drain
from tests.support.marks import on_every_topology
from tests.support.shop import pubsub, unsent
from tools.testbed.redis_hosted import HostedRedis, answering, failing, one_database, sharded
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

PAGE = (Path(__file__).parents[2] / "docs/how-to/hosted-redis.md").read_text()
PLAIN = {"PLAIN_PUBSUB": True, "ID": ["n"]}
REPLICA = "role:master\r\nslave0:ip=10.0.0.2,port=6379,state=online,offset=7,lag=0\r\n"
PLACEHOLDER = "role:master\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r\n"
NO_WAIT = [answering(b"INFO", REPLICA), failing(b"WAIT", "ERR unknown command 'wait'")]
NO_INFO = [failing(b"INFO", "ERR unknown command 'info'")]


@pytest.fixture
def host(redis):
    with HostedRedis(redis.port) as proxy:
        yield proxy


@pytest.fixture
def user(redis):
    """Makes a user with these rights on every node, and returns its alias."""
    with ExitStack() as stack:

        def make(*rights):
            for node in getattr(redis, "nodes", [redis]):
                node.command("ACL", "SETUSER", "app", "on", ">secret", *rights)
                stack.callback(node.command, "ACL", "DELUSER", "app")
            cache = redis.cache_settings()
            login = {"USERNAME": "app", "PASSWORD": "secret"}
            return cache | {"OPTIONS": cache.get("OPTIONS", {}) | login}

        yield make


def alias(url, **options):
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url, "OPTIONS": options}


def check_everything_works(client, admin_client):
    publish("orders", {"n": 1})
    with transaction.atomic():
        publish("orders", {"n": 2})
    assert unsent() == 0
    client.rpush("msg_backup:orders", '{"n": 3}')
    assert recover_lost_messages() == 1
    assert data_of(drain()) == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert problems() == []
    pubsub("relay", "--burst")
    assert OutboxMessage.objects.count() == 0
    page = text_of(admin_client.get(DASHBOARD))
    assert "orders" in page and "refuse" not in page


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        (NO_WAIT, "refuses WAIT"),
        (NO_INFO, "refuses INFO"),
        ([*NO_INFO, *NO_WAIT], "refuses INFO"),
        ([answering(b"INFO", PLACEHOLDER)], "placeholder"),
    ],
    ids=["no WAIT", "no INFO", "neither", "placeholder"],
)
def test_all_works_where_replicas_cannot_be_waited_for_and_one_warning_says_so(
    project, host, client, admin_client, caplog, rules, warning
):
    host.rules += rules
    project.configure({"orders": PLAIN}, cache=alias(host.url))

    check_everything_works(client, admin_client)

    assert caplog.text.count(warning) == 1
    assert host.commands.count(b"WAIT") == 1


@pytest.mark.django_db(transaction=True)
@on_every_topology
def test_all_works_for_a_user_without_dangerous_commands(
    project, user, client, admin_client, caplog
):
    project.configure(
        {"orders": PLAIN, "a": {}, "b": {}, "c": {}}, cache=user("~*", "&*", "+@all", "-@dangerous")
    )

    check_everything_works(client, admin_client)

    assert caplog.text.count("refuses INFO") == 1


@pytest.mark.own_redis
@pytest.mark.parametrize("rules", [NO_INFO, [answering(b"INFO", PLACEHOLDER)]])
def test_a_replica_that_is_not_listed_is_waited_for_while_it_confirms(project, redis, host, rules):
    host.rules += rules
    project.configure(cache=alias(host.url))
    with RedisServer("--replicaof", redis.host, str(redis.port)):
        wait_for(lambda: redis.online_replicas() == 1, what="the replica")
        publish("orders", 1)
        publish("orders", 2)
        assert host.commands.count(b"WAIT") == 2

    publish("orders", 3)


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        (NO_WAIT, "the primary has it, but MIN_REPLICAS needs WAIT"),
        (NO_INFO, "0 of the 1 replicas"),
        ([answering(b"INFO", PLACEHOLDER)], "0 of the 1 replicas"),
    ],
)
def test_an_explicit_min_replicas_is_never_waived(project, host, rules, reason):
    host.rules += rules
    project.configure(cache=alias(host.url), MIN_REPLICAS=1)

    with pytest.raises(PublishUncertain, match=reason):
        publish("orders", 1)


@pytest.mark.parametrize(
    "line",
    [
        "ip=10.0.0.2,port=6379,state=online,offset=0",  # It hung as soon as it had joined.
        "ip=10.0.0.2,port=0,state=online,offset=70",  # It listens on a Unix socket only.
    ],
)
def test_a_real_replica_that_hangs_is_no_placeholder(project, host, line):
    host.rules.append(answering(b"INFO", f"role:master\r\nslave0:{line},lag=0\r\n"))
    project.configure(cache=alias(host.url))

    with pytest.raises(PublishUncertain, match="0 of the 1 replicas"):
        publish("orders", 1)


def test_a_primary_that_is_demoted_before_wait_is_not_taken_to_lack_it(project, host):
    demoted = "ERR WAIT cannot be used with replica instances."
    host.rules += [*NO_INFO, lambda command: command[0] == b"WAIT" and next(once, None)]
    once = iter([failing(b"WAIT", demoted)([b"WAIT"])])
    project.configure(cache=alias(host.url))

    publish("orders", 1)

    assert host.commands.count(b"WAIT") == 2


@pytest.mark.parametrize(("ours", "theirs"), [(1, 0), (0, 1), (2, 1)])
def test_a_cache_that_reaches_our_database_under_another_number_is_refused(
    project, settings, host, client, user, ours, theirs
):
    rights = re.search(r"(?m)^ACL SETUSER pubsub on >PASSWORD (~.*)", PAGE)[1].split()
    url = host.url.removesuffix("0")
    cache = user(*rights) | {"LOCATION": f"{url}{ours}"}
    pages = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": f"{url}{theirs}"}

    def configure():
        project.configure(cache=cache, extra=f"CACHES['pages'] = {pages!r}")
        settings.CACHES = settings.CACHES | {"pages": pages}

    configure()
    publish("orders", "the numbers are two databases")
    assert data_of(drain()) == ["the numbers are two databases"]
    client.flushall()
    host.rules.append(one_database)
    configure()

    sentence = r"CACHES\['pages'\].*cache.clear\(\) would erase every message"
    for _ in range(2):
        with pytest.raises(PublishError, match=f"Nothing was published.*{sentence}"):
            publish("orders", 1)
    assert re.search(sentence, project.manage("run_consumer", code=1).stderr)
    assert client.keys() == []


@pytest.mark.parametrize(("recipe", "rules"), [(0, []), (1, [one_database])])
def test_the_recipes_for_one_redis_url_survive_a_cleared_cache(
    project, host, monkeypatch, recipe, rules
):
    section = PAGE.partition("## One `REDIS_URL`")[2].partition("\n##")[0]
    *recipes, backend = re.findall(r"(?s)```python\n(.*?)```", section)
    host.rules += rules
    monkeypatch.setenv("REDIS_URL", host.url.removesuffix("/0"))
    project.write("shop/cache.py", backend)
    project.configure(extra="\n".join(recipes[: recipe + 1]))

    project.python("""
        from django.core.cache import cache
        publish("orders", 1, id="kept")
        cache.set("page", 1)
        cache.clear()
        assert cache.get("page") is None
    """)
    project.burst()

    assert project.counts() == {"kept": 1}


def test_processed_keys_are_read_and_set_behind_a_sharding_proxy(project, host, client):
    host.rules.append(sharded)
    project.configure({"orders": PLAIN}, cache=alias(host.url))
    client.set("processed_msgs:orders:3", 1)
    client.rpush("msg_backup:orders", *(f'{{"n": {n}}}' for n in range(50)))

    assert [each["n"] for each in data_of(drain())] == [n for n in range(50) if n != 3]
    assert len(client.keys("processed_msgs:orders:*")) == 50


def test_connections_that_answer_noauth_are_replaced(project, redis, host, user):
    cache = user("~*", "&*", "+@all") | {"LOCATION": host.url}
    project.configure({"orders": PLAIN}, cache=cache, RECOVERY_INTERVAL=600)
    project.consumer()
    publish("orders", {"n": 1})
    project.wait_until_settled()
    subscribed = host.commands.count(b"SUBSCRIBE")

    host.log_out()
    publish("orders", {"n": 2})

    project.wait_for_notes(2, timeout=10)
    wait_for(lambda: host.commands.count(b"SUBSCRIBE") == 2 * subscribed, 10, "new subscriptions")
    assert project.counts() == Counter("12")


def check_is_refused_for_good(project, sentence):
    with pytest.raises(PublishError, match=f"Nothing was published.*{sentence}"):
        publish("orders", 1)
    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit(15) == 1
    assert re.search(f"CommandError: .*{sentence}", consumer.output)


@pytest.mark.parametrize(
    ("error", "sentence"),
    [
        (
            "ERR Error compiling script (new function): user_script:1: unexpected symbol near '#'",
            "Redis 7.0",
        ),
        ("ERR Could not find scripting engine 'lua'", "needs Lua"),
    ],
)
def test_a_server_that_cannot_compile_our_scripts_is_named(project, host, error, sentence):
    host.rules += [failing(b"EVALSHA", "NOSCRIPT No matching script."), failing(b"EVAL", error)]
    project.configure(cache=alias(host.url))

    check_is_refused_for_good(project, sentence)


@pytest.mark.own_redis("--rename-command", "EVALSHA", "", "--rename-command", "EVAL", "")
def test_a_server_without_script_commands_is_named(project):
    check_is_refused_for_good(project, "needs Lua")


def test_a_user_who_may_not_run_scripts_is_told(project, user):
    project.configure(cache=user("~*", "&*", "+@all", "-@scripting"))

    check_is_refused_for_good(project, "needs Lua")


def test_an_old_version_is_named_at_the_start(project, host):
    host.rules.append(answering(b"INFO", "redis_version:6.2.14\r\n"))
    project.configure(cache=alias(host.url))

    assert re.search("6.2.14.*Redis 7.0", project.burst(code=1).stderr)


def test_without_poll_and_fork_as_on_windows_only_the_consumer_is_refused(project):
    project.configure(
        extra="""
        import asyncio, concurrent.futures.thread, random, select, signal
        del select.poll, os.fork, os.register_at_fork, signal.SIGKILL
        """
    )

    project.python("publish('orders', 1)")
    assert "orders" in project.manage("pubsub", "status").stdout
    assert re.fullmatch("CommandError: .*Windows.*\n", project.burst(code=1).stderr)


@pytest.mark.own_redis("--maxmemory-policy", "volatile-lru")
def test_volatile_eviction_is_warned_of_for_plain_channels_only(project, caplog):
    drain()
    assert "volatile-lru" not in caplog.text
    project.configure({"orders": PLAIN, "other": {}})

    drain()

    [warning] = [each for each in caplog.messages if "volatile-lru" in each]
    assert "orders" in warning and "other" not in warning.split()
