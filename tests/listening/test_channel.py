"""A channel with no groups: its bounds, its outbox, outside publishers, health and checks."""

import json

import pytest
from django.core import checks
from django.core.management import CommandError
from django.db import transaction

from reliable_pubsub import Missed, listen, publish, publish_many
from reliable_pubsub.operations import health
from tests.broker.test_acl import login  # noqa: F401
from tests.listening.support import CHANNELS, data, key, take
from tests.support.in_process import connected
from tests.support.shop import on_sqlite, pubsub, rows
from tools.testbed.waiting import wait_for

PLAIN = {"BROADCAST": True, "PLAIN_PUBSUB": True, "ID": ["n"]}


def test_publishing_alone_keeps_it_bounded_and_healthy(project, client):
    options = {"HISTORY": 600, "MAX_BACKLOG": 10, "DEDUP_TTL": 0.001}
    project.configure({"prices": {"BROADCAST": True, **options}}, DEFAULTS={"GROUPS": ["main"]})
    publish_many("prices", range(5000))
    for number in range(200):
        publish("prices", number, id=number)

    assert client.xlen(key("stream")) == 600
    assert client.zscore(key("ids"), "0") is None
    assert health.troubles_of(max_age=0) == []
    row = project.status("prices", None)
    assert (row.backlog, row.oldest_age, row.kept, row.published) == (0, None, 600, 5200)
    assert "a broadcast, with 600 messages kept" in pubsub("status")
    assert "BROADCAST" in pubsub("show", "prices", "199")


def test_it_keeps_about_64_mib(prices, client):
    for _ in range(18):
        publish("prices", "x" * 4 * 2**20)
    assert 15 <= client.xlen(key("stream")) <= 16


def test_an_idle_channel_is_emptied_after_its_ttl_and_that_is_no_gap(project, client):
    project.configure({"prices": {"BROADCAST": True, "HISTORY_TTL": 0.5}})
    listener = listen("prices")
    publish("prices", 1)
    [message] = take(listener, 1)
    wait_for(lambda: not client.xlen(key("stream")))
    project.configure(CHANNELS)
    publish("prices", 2)

    assert data(listen("prices", after=message.cursor), 1) == [2]


def test_a_group_from_before_loses_nothing_and_health_names_it(project, client):
    project.configure({"prices": {"GROUPS": ["main"]}})
    publish("prices", 0)
    project.configure({"prices": {"BROADCAST": True, "HISTORY": 2}})
    publish_many("prices", range(1, 10))
    assert client.xlen(key("stream")) == 10
    assert "pubsub group remove prices main" in str(list(map(str, health.troubles_of())))

    pubsub("group", "remove", "prices", "main", "--no-input")
    publish("prices", 10)
    assert client.xlen(key("stream")) == 2
    with pytest.raises(CommandError, match="takes no groups"):
        pubsub("group", "add", "prices", "main")


def test_a_receiver_for_all_channels_makes_no_group(prices):
    publish("prices", 1)
    publish("orders", 2)
    prices.burst()

    assert [each["data"] for each in prices.notes()] == [2]
    assert prices.status("prices") is None


@on_sqlite
def test_rows_and_timers_go_once_redis_has_them(shop):
    shop.configure(CHANNELS)
    shop.sweep_in_background()
    listener = listen("prices")
    with transaction.atomic():
        publish("prices", "later", delay=0.3)
        publish_many("prices", range(3))

    assert data(listener, 4) == [0, 1, 2, "later"]
    wait_for(lambda: not rows())
    assert [each for each in health.troubles_of(max_age=0) if not each.is_warning] == []


def test_outside_publishers_reach_listeners_once_with_no_consumer(project, client, caplog):
    project.configure({"prices": PLAIN}, RECOVERY_INTERVAL=0.05)
    listener = listen("prices")
    client.publish("prices", '{"n":1}')
    assert data(listener, 1) == [{"n": 1}]
    client.rpush("msg_backup:prices", '{"n":1}', '{"n":2}')
    assert data(listener, 1) == [{"n": 2}]
    publish("prices", {"n": 3})
    client.publish("prices", "junk")
    client.publish("prices", '{"n":4}')

    assert data(listener, 1) == [{"n": 3}]
    with pytest.raises(Missed, match="can't be read"):
        take(listener, 1)
    assert data(listener, 1) == [{"n": 4}]
    assert "Listeners miss" in caplog.text
    wait_for(lambda: not client.llen("msg_backup:prices"))


def test_a_web_process_empties_the_backup_list_while_nobody_listens(project, client):
    project.configure({"prices": PLAIN | {"OUTBOX": False}})
    client.rpush("msg_backup:prices", *(json.dumps({"n": n}) for n in range(3)))
    project.python("""
        from django.core.signals import request_started
        from django_redis import get_redis_connection
        request_started.send(None)
        while get_redis_connection("pubsub").llen("msg_backup:prices"):
            time.sleep(0.01)
    """)
    assert client.xlen(key("stream")) == 3


def test_an_event_type_that_this_service_does_not_list_is_passed_over(project):
    events = {"EVENTS": ["tests.listening.test_listen.PriceChanged"]}
    project.configure(CHANNELS)
    cursor = listen("prices").cursor
    publish_many("prices", [{"type": "Newer"}, {"type": "PriceChanged", "price": "1"}])
    project.configure({"prices": {"BROADCAST": True, **events}})

    assert data(listen("prices", after=cursor), 1)[0].price == 1


def test_the_documented_user_may_publish_and_listen(project, client, login):  # noqa: F811
    options = {"BROADCAST": True, "OUTBOX": False, "HISTORY": 1}
    project.configure({"prices": options}, cache=login)
    listener = listen("prices")
    for number, delay in enumerate([None, None, 0.05]):
        publish("prices", number, delay=delay)
        assert data(listener, 1) == [number]
    assert {entry["object"] for entry in client.acl_log()} <= {"client|setinfo"}  # redis-py's own.


def problems(settings, options, **top):
    channels = {"prices": {"BROADCAST": True, **options}}
    settings.RELIABLE_PUBSUB = {"REDIS": "redis://localhost:1/0", "CHANNELS": channels, **top}
    return [each.id[-4:] for each in checks.run_checks(tags=["reliable_pubsub"])]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"GROUPS": ["mail"]}, ["E003"]),
        ({"DB_LOG": True}, ["E003"]),
        ({"HISTORY": 0}, ["E031"]),
        ({"HISTORY_TTL": 0}, ["E031"]),
        ({"HISTORY": 10}, ["W030"]),
        ({"HISTORY_TTL": 1}, ["W030"]),
    ],
)
def test_the_checks_judge_its_options(settings, options, expected):
    assert problems(settings, options, DEFAULTS={"DB_LOG": True, "START": "new"}) == expected


def test_a_receiver_that_would_never_run_fails_the_checks(settings):
    with connected(lambda **kwargs: None, sender="prices"):
        assert problems(settings, {}) == ["E030"]
