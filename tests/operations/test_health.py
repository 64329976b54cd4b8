"""pubsub health"""

import json
import re

import pytest
from django.core.management import CommandError
from django.db import transaction

from reliable_pubsub import BacklogFull, Outgoing, PublishError, publish, publish_many
from reliable_pubsub.broker import backup
from reliable_pubsub.broker.exchange import Failed
from reliable_pubsub.broker.roster import losses
from reliable_pubsub.broker.scripts import base_key
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.records import Failure, Report
from reliable_pubsub.exceptions import Unavailable
from reliable_pubsub.operations import groups, health
from reliable_pubsub.operations.troubles import KINDS
from tests.support.by_hand import EXPIRED, Puppet, failed, pubsub
from tests.support.example import ROOT
from tools.testbed.waiting import wait_for


def reasons(*args):
    with pytest.raises(CommandError) as caught:
        pubsub("health", *args)
    return str(caught.value).splitlines()


def is_content(*args):
    return pubsub("health", *args).out == "Healthy.\n"


def only_warns(*args):
    return pubsub("health", *args).out.startswith("Warning: ")


def grow_old(client, field):
    client.hincrby(f"{base_key('orders')}:meta", field, -601_000)


def test_waiting_messages_need_a_live_consumer(project):
    project.configure({"orders": {}, "quiet": {}})
    worker = Puppet()
    worker.exchange(leaving=True)
    assert pubsub("health").out == "Healthy.\n"
    publish_many("orders", range(4))
    taken = worker.take(3)
    assert pubsub("health").out == "Healthy.\n"

    worker.exchange(
        failed=failed(taken[:1]) + failed(taken[1:2], 3600), kept=taken[2:], lease=EXPIRED
    )

    result = project.manage("pubsub", "health", code=1)
    assert "orders (main): no consumer is alive, with 3 waiting." in result.stderr
    assert "Traceback" not in result.stderr
    assert pubsub("health", "quiet").out == "Healthy.\n"


def test_a_backup_list_that_nobody_sweeps_is_unhealthy(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    pubsub("group", "add", "orders")
    client.rpush("msg_backup:orders", 1, 2)
    assert reasons() == ["orders (main): no consumer is alive, with 2 waiting."]

    client.set("msg_backup:orders", "not a list")
    assert reasons() == ["orders: the backup list can't be read."]


def test_a_backlog_older_than_the_threshold_is_unhealthy(project):
    Puppet().exchange()
    publish_many("orders", range(2000))  # It takes a millisecond at least.

    assert pubsub("health", "--max-age", "1h").out == "Healthy.\n"
    [reason] = reasons("--max-age", "0")
    assert reason.startswith("orders (main): the oldest message of the backlog has waited")


@pytest.mark.django_db
def test_an_outbox_older_than_the_threshold_is_unhealthy(project):
    with transaction.atomic():  # The test's own transaction keeps it from being sent.
        publish("orders", 1)

    assert pubsub("health").out == "Healthy.\n"
    [reason] = reasons("--max-age", "0")
    assert reason.startswith("orders: the oldest outbox row has waited")


@pytest.mark.own_redis("--maxmemory-policy", "allkeys-lfu", "--requirepass", "s3cret")
def test_a_server_that_evicts_refuses_us_or_is_down_is_unhealthy(project, redis):
    project.configure(REDIS=redis.url.replace("//", "//:s3cret@"))
    [reason] = reasons()
    assert "allkeys-lfu" in reason and "noeviction" in reason

    project.configure(REDIS=redis.url.replace("//", "//:s3cret-not@"))
    [refused] = reasons()
    assert "Redis refused" in refused

    redis.kill()
    [down] = reasons()
    assert "Redis can't be reached" in down
    assert "s3cret" not in refused + down
    assert [each.kind for each in health.troubles_of()] == ["redis"]


@pytest.mark.parametrize("error", ["ConnectionError", "Reject"])
def test_a_receiver_that_fails_for_every_message_is_named_until_it_works(project, error):
    project.receivers(f"""
        @receiver(message_received)
        def mail(message, **kwargs):
            if not is_open("mended"):
                raise {error}("no mail today")
    """)
    project.consumer()
    publish_many("orders", range(30))
    wait_for(lambda: (row := project.status()).retrying + row.dead == 30)

    [reason] = reasons()
    assert "app.receivers.mail" in reason and f"{error}: no mail today" in reason
    # The count of those put aside is one lower while a message is being tried.
    assert re.search(re.sub(r"\d+", r"\\d+", re.escape(reason)), pubsub("status").out)

    project.open_gate("mended")
    publish("orders", 1)
    project.wait_until_settled()
    assert is_content()


def test_a_few_failures_are_trouble_only_once_they_have_gone_on(project):
    worker = Puppet()
    for _ in range(3):
        publish_many("orders", [Outgoing(1, id="again")] * 2000)  # It takes a millisecond.
        publish("orders", 1)
        worker.exchange(failed=failed(worker.take(2)))

    assert only_warns()
    assert reasons("--max-age", "0") == [
        "orders (main): the last 4 messages have all failed: Reject: no."
    ]


def test_failures_are_forgotten_after_ten_minutes_and_half_of_all_is_a_warning(
    project, monkeypatch
):
    publish_many("orders", range(20))
    taken = (worker := Puppet()).take(20)
    worker.exchange(failed=failed(taken[::2]), done=taken[1::2])

    assert pubsub("health").out == (
        "Warning: orders (main): 10 of the last 20 messages have failed: Reject: no.\n"
    )
    monkeypatch.setattr("reliable_pubsub.operations.troubles.LATELY", -1)
    assert is_content()


def test_messages_that_were_asked_to_wait_have_not_failed(project):
    publish_many("orders", range(20))
    (worker := Puppet()).exchange(failed=failed(worker.take(20), 60, error="Retry: not yet"))
    assert only_warns()


def test_a_message_that_keeps_failing_is_named_with_its_key_even_while_it_runs(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    publish_many("orders", [Outgoing({"key": "acme"}, id="bad")] * 2000)
    worker = Puppet()
    worker.exchange(failed=failed(worker.take(1, ordered=True), 0, error="KeyError: 'x'"))
    assert only_warns()

    for _ in ("waiting", "running"):
        message, key = reasons("--max-age", "0")
        assert "'bad'" in message and "KeyError: 'x'" in message
        assert "'acme'" in key
        taken = worker.take(1, ordered=True)

    worker.exchange(done=taken)
    assert is_content("--max-age", "0")


def test_a_message_that_runs_on_is_trouble_if_no_time_out_will_end_it(project):
    publish_many("orders", [Outgoing(1, id="slow")] * 2000)
    Puppet("worker").take(1)

    assert "Warning: orders (main): message 'slow'" in pubsub("health", "--max-age", "0").out
    project.configure({"orders": {"HANDLER_TIMEOUT": None}})
    assert "worker" in reasons("--max-age", "0")[0]


def test_a_backlog_is_a_warning_before_it_is_full_and_dead_letters_are_blamed(project):
    project.configure({"orders": {"MAX_BACKLOG": 5}})
    publish_many("orders", range(4))
    (worker := Puppet()).exchange(failed=failed(worker.take(3)))
    assert "Warning: orders (main): 4 messages are unfinished" in pubsub("health").out

    publish("orders", 5)

    with pytest.raises(BacklogFull, match="3 are its dead letters"):
        publish("orders", 6)
    reason, _ = reasons()
    assert "publishing is refused" in reason and "3 of them are dead letters" in reason
    pubsub("dead", "discard", "orders", "--all", "--noinput")
    assert is_content()


@pytest.mark.own_redis
@pytest.mark.parametrize("filler", ["messages", "failures", "ids"])
def test_a_full_redis_is_foreseen_and_what_fills_it_is_named(project, client, filler):
    worker = Puppet()
    if filler == "ids":
        publish_many("orders", [Outgoing(1, id=f"id-{n}") for n in range(10_000)])
        worker.finish_all()
    else:
        publish_many("orders", ["x" * 2000] * 1000)
    if filler == "failures":
        worker.reject_all()
        publish_many("orders", range(20))
        worker.finish_all()
    worker.exchange()
    used = client.info("memory")["used_memory"]

    client.config_set("maxmemory", int(used / 0.87))
    assert pubsub("health").out.startswith("Warning: Redis uses")

    client.config_set("maxmemory", used // 2)
    with pytest.raises(PublishError):
        publish("orders", 1)
    [reason] = reasons()
    assert "publishing is refused" in reason
    assert reason.split(" in ")[1].startswith(f"{filler} of orders")

    client.config_set("maxmemory", 0)
    assert is_content()


@pytest.mark.own_redis("--min-replicas-to-write", "1")
def test_a_server_that_refuses_writes_for_another_reason_is_unhealthy(project):
    assert "replicas" in " ".join(reasons())


def test_a_pause_with_no_end_is_trouble_after_the_threshold(project, client):
    Puppet().exchange()
    pubsub("pause", "orders")
    assert is_content()
    client.hincrby(f"{base_key('orders')}:group:main", "paused_at", -10_947_000)

    assert reasons() == ["orders (main): pubsub pause paused it 3h ago, with no end."]
    pubsub("pause", "orders", "--for", "1h")
    assert is_content()


def test_pushes_that_no_consumer_will_read_are_trouble(project, client):
    client.rpush("msg_backup:orders", 1, 2)
    [reason] = reasons()
    assert "msg_backup:orders" in reason and "PLAIN_PUBSUB" in reason

    Puppet(group="other").exchange(settings='{"PLAIN_PUBSUB": true}')
    assert is_content()


def test_drops_and_a_loss_of_data_clear_after_ten_minutes(project, client):
    channel = get_config().channel("orders")
    backup.count_dropped(channel, 3)
    backup.count_dropped(channel, 4)
    losses.note(channel)
    lost, dropped = reasons()
    assert "7 live messages were dropped" in dropped and "lost its data" in lost

    grow_old(client, "dropped_at")
    grow_old(client, "lost_at")

    assert is_content()
    assert "dropped" not in pubsub("status").out
    backup.count_dropped(channel, 2)
    [row] = json.loads(pubsub("status", "--json").out)
    assert row["dropped"] == 9
    assert [each["text"][:6] for each in row["troubles"]] == ["2 live"]


@pytest.mark.parametrize("witness", ["consumer", "publisher"])
def test_a_process_that_finds_redis_empty_leaves_word(project, redis, witness):
    if witness == "consumer":
        project.consumer()
    else:
        pubsub("group", "add", "orders")
        publish("orders", 1)
    assert "data_lost" not in [each.kind for each in health.troubles_of()]

    redis.flush()
    if witness == "publisher":
        publish("orders", 2)

    wait_for(lambda: "data_lost" in [each.kind for each in health.troubles_of()], 10)


def test_a_timer_that_no_sweeper_fires_is_unhealthy(project):
    publish("orders", 1, delay=3600)
    assert is_content()

    publish("orders", 2, delay=0.05)

    wait_for(lambda: "backlog_old" in kinds(max_age=1))
    assert "a scheduled message is overdue by" in str(reasons("--max-age", "1"))


def test_timers_in_redis_fill_the_backlog_and_need_a_consumer_once_they_are_due(project):
    project.configure({"orders": {"MAX_BACKLOG": 2, "OUTBOX": False}})
    publish("orders", 1, delay=3600)
    assert is_content()
    assert "orders: 1 scheduled, the next in 60m" in pubsub("status").out

    publish("orders", 2, delay=0.05)

    assert "2 of them are scheduled" in reasons()[0]
    wait_for(lambda: "no consumer is alive, and a scheduled message is due" in reasons()[-1])


def test_every_kind_of_trouble_is_documented():
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    assert [kind for kind in KINDS if f"| `{kind}` |" not in page] == []


def kinds(**options):
    return [each.kind for each in health.troubles_of(**options)]


def test_skipped_events_are_no_successes(project):
    publish_many("orders", range(31))
    *taken, last = (worker := Puppet()).take(31)
    skipped = [each for each in taken if each % 3 != 1]
    worker.exchange(failed=failed(taken[::3]), done=skipped, skipped=skipped, kept=[last])
    assert reasons() == ["orders (main): the last 10 messages have all failed: Reject: no."]

    worker.exchange(done=[last])
    assert is_content()


def test_letters_that_all_die_again_are_trouble_and_successes_leave_no_count(project, client):
    publish_many("orders", range(50))
    taken = (worker := Puppet()).take(50)
    worker.exchange(failed=failed(taken[:20]), kept=taken[20:])
    worker.exchange(done=taken[20:])
    assert is_content()
    assert not client.hexists(f"{base_key('orders')}:group:main", "failures")

    pubsub("dead", "replay", "orders", "--all")
    worker.reject_all()

    assert kinds() == ["failing"]


def test_one_message_that_fails_often_counts_once(project):
    publish("orders", 1)
    worker = Puppet()
    for _ in range(12):
        worker.exchange(failed=failed(worker.take(1), 0))
    assert only_warns()


@pytest.mark.parametrize("fields", [{"called": False}, {"pause": 0.001}])
def test_pauses_and_messages_that_were_not_called_are_no_failures(project, fields):
    publish_many("orders", range(20))
    failure = Failure(0, 60, Report("Pause: asked" if "pause" in fields else "Not yet"), **fields)
    (worker := Puppet()).exchange(failed=[Failed.of(each, failure) for each in worker.take(20)])
    assert is_content()


@pytest.mark.parametrize("way", ["replay", "rewind"])
def test_a_message_that_is_handed_back_waits_from_then_on(project, way):
    pubsub("group", "add", "orders")
    publish("orders", 1)
    wait_for(lambda: project.status().oldest_age > 1)
    if way == "replay":
        Puppet().reject_all()
        pubsub("dead", "replay", "orders", "--all")
    else:
        Puppet().finish_all()
        list(groups.rewind(get_config().channel("orders"), "main", None, forget=False))
    (worker := Puppet()).exchange()

    assert kinds(max_age=1) == []
    assert project.status().oldest_age > 1
    taken = worker.take(1)
    assert kinds(max_age=1) == []
    worker.exchange(failed=failed(taken, 3600))
    assert only_warns("--max-age", "1")
    wait_for(lambda: kinds(max_age=1) == ["retrying"])


def test_a_replay_hides_no_old_backlog(project):
    publish_many("orders", range(2))
    (worker := Puppet()).exchange(failed=failed(worker.take(1)))
    wait_for(lambda: kinds(max_age=0.5))
    pubsub("dead", "replay", "orders", "--all")
    assert kinds(max_age=0.5) == ["backlog_old"]


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("Redis can't be reached: timed out", "Redis can't be reached: timed out."),
        ("no slots are assigned", "Redis is unreachable or unusable: no slots are assigned."),
    ],
)
def test_an_outage_names_redis_once(project, monkeypatch, cause, expected):
    def fail(channels):
        raise Unavailable(cause)

    monkeypatch.setattr(health.inspection, "states", fail)

    assert reasons() == [expected]
