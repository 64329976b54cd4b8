"""delay=, at= and cancel() on a channel with no outbox, whose timers wait in Redis."""

import asyncio
import json
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from unittest import mock

import pytest
from django.db import transaction

from reliable_pubsub import (
    BacklogFull,
    InvalidMessage,
    Outgoing,
    PublishError,
    acancel,
    apublish,
    cancel,
    publish,
    publish_many,
    recover_lost_messages,
)
from reliable_pubsub.broker import schedule
from reliable_pubsub.conf import get_config
from reliable_pubsub.content import timing
from reliable_pubsub.content.records import moment
from reliable_pubsub.exceptions import Unavailable
from reliable_pubsub.transport.link import Link
from tests.broker.test_acl import login  # noqa: F401
from tests.support.by_hand import Puppet, key_names
from tests.support.delays import check_punctuality, scheduled_ids, soon, wait_until
from tests.support.marks import on_every_topology, skip_or_fail
from tests.support.shop import stored, stored_ids
from tools.testbed.programs import MissingProgram
from tools.testbed.stepping_clock import SteppingRedis
from tools.testbed.waiting import wait_for

ORDERED = {"orders": {"ORDERING_KEY": ["key"]}}


@pytest.fixture
def project(project):
    project.configure = partial(project.configure, DEFAULTS={"OUTBOX": False})
    project.configure()
    return project


def orders():
    return get_config().channel("orders")


def admit_all():
    def is_done():
        Puppet(name=f"p{time.time_ns()}").exchange(leaving=True)
        return not scheduled_ids()

    wait_for(is_done, what="the messages to fall due")


@on_every_topology
def test_an_idle_consumer_is_never_early_and_barely_late(project, login):  # noqa: F811
    project.configure(cache=login)  # The documented rights are enough.
    check_punctuality(project)


def test_every_group_gets_it_with_its_headers_and_nothing_is_left(project, client):
    groups = [Puppet(group=name) for name in ("main", "other")]
    for group in groups:
        group.exchange()
    when = soon()
    id = asyncio.run(apublish("orders", 1, headers={"a": "é"}, at=when))
    assert 0 < groups[0].exchange(want=1).retry_in <= 400

    admit_all()

    [message] = stored()
    assert message.headers == {"a": "é"}
    assert 0 <= message.details.due - when.timestamp() * 1000 <= 1
    assert message.published_at < when
    assert [group.finish_all() for group in groups] == [[id], [id]]
    assert groups[0].exchange().retry_in is None
    assert not [name for name in key_names(client) if "schedule" in name]


def test_it_blocks_nothing_and_joins_its_key_when_due_though_no_consumer_runs(project):
    project.configure(ORDERED)
    when = soon()
    publish("orders", {"key": 1}, id="delayed", at=when)
    publish("orders", {"key": 1}, id="before")
    wait_until(when, after=0.1)

    publish("orders", {"key": 1}, id="after")

    assert stored_ids() == ["before", "delayed", "after"]


def test_messages_that_are_due_together_keep_their_order(project):
    when, ids = soon(0.5), [str(n) for n in range(300, 0, -1)]
    for id in ids[:100]:
        publish("orders", 1, id=id, at=when)
    publish_many("orders", [Outgoing(1, id, at=when) for id in ids[100:]])

    admit_all()

    assert stored_ids() == ids


def test_a_batch_may_mix_delays_and_its_generated_ids_can_be_cancelled(project):
    now, later, past = publish_many("orders", [1, Outgoing(2, delay=60), Outgoing(3, delay=-1)])

    assert (stored_ids(), scheduled_ids()) == ([now, past], [later])
    assert [cancel("orders", id) for id in (now, later)] == [False, True]
    publish("orders", 4, id=later)
    assert stored_ids() == [now, past, later]


def test_it_is_a_duplicate_until_dedup_ttl_after_it_is_due(project):
    project.configure({"orders": {"DEDUP_TTL": 0.4}})
    started, when = soon(0), soon(0.8)
    publish("orders", "first", id="a", at=when)
    wait_until(started, after=0.45)
    recover_lost_messages()
    publish("orders", "while it waits", id="a", delay=60)
    admit_all()
    publish("orders", "just after", id="a")
    wait_until(soon(0.41))

    publish("orders", "anew", id="a")

    assert [each.body for each in stored()] == [b'"first"', b'"anew"']
    assert scheduled_ids() == []


def test_an_id_that_comes_again_does_not_displace_an_overdue_message(project):
    project.configure({"orders": {"DEDUP_TTL": 0.01}})
    publish("orders", 1, id="a", at=(when := soon()))
    wait_until(when, after=0.1)
    publish("orders", 2, id="a", delay=60)

    assert Puppet().finish_all() == ["a"]
    assert (cancel("orders", "a"), scheduled_ids()) == (True, [])


@on_every_topology
def test_cancel_frees_the_id_and_says_whether_it_did(project, client):
    publish("orders", "first", id=1001, delay=60)

    assert [asyncio.run(acancel("orders", 1001)), cancel("orders", "1001")] == [True, False]
    assert Puppet().exchange().retry_in is None

    publish("orders", "second", id=1001, at=(when := soon(0.1)))
    wait_until(when, after=0.1)
    assert cancel("orders", 1001) is True  # It was overdue, and still waited.

    publish("orders", "third", id=1001, delay=0.01)
    admit_all()
    assert cancel("orders", 1001) is False
    for _ in range(2):
        publish("orders", "fourth", id=1001, delay=0.01)
        admit_all()
    assert [each.body for each in stored()] == [b'"third"', b'"fourth"']
    assert stored()[1].details.occurrence  # So it is new to the log too.


def test_a_resent_cancellation_gives_its_first_answer_and_spares_a_new_message(project):
    publish("orders", 1, id="a", delay=60)
    with mock.patch.object(schedule, "new_id", lambda: "one call"):
        assert cancel("orders", "a")
        publish("orders", 2, id="a", delay=60)
        assert cancel("orders", "a")

    assert scheduled_ids() == ["a"]


@pytest.mark.own_redis
def test_cancel_raises_while_redis_is_down(project, redis):
    redis.stop()
    with pytest.raises(PublishError, match="'a' on 'orders' was not cancelled"):
        cancel("orders", "a")


def test_scheduled_messages_count_towards_max_backlog(project):
    project.configure({"orders": {"MAX_BACKLOG": 3}})
    with pytest.raises(BacklogFull, match="3 of 4 were accepted"):
        publish_many("orders", [Outgoing(n, n, delay=60) for n in range(4)])
    with pytest.raises(BacklogFull, match="3 were scheduled"):
        publish("orders", 1)

    cancel("orders", 0)

    assert [publish("orders", 1)] == stored_ids()


@pytest.mark.parametrize(("count", "size", "most"), [(1000, 1, 100), (6, 300_000, 2)])
def test_a_flood_is_admitted_in_bounded_batches(project, count, size, most):
    when = soon(0.4)
    ids = publish_many("orders", [Outgoing("x" * size, at=when)] * count)
    wait_until(when, after=0.15)

    reply = Puppet(name="first").exchange()

    assert (reply.added, reply.retry_in) == (most, 0)
    admit_all()
    assert stored_ids() == ids


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_delay_lasts_as_long_whatever_the_publishers_clock_says(project, skew):
    wrong = mock.Mock(time_ns=lambda: time.time_ns() + skew * 10**9)
    with (
        mock.patch.object(timing, "time", wrong),
        mock.patch("reliable_pubsub.broker.admission.time", lambda: time.time() + skew),
    ):
        publish("orders", 1, delay=60)

    assert 55_000 < Puppet().exchange().retry_in < 60_100


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_step_of_redis_clock_moves_no_message(project, step):
    try:
        server = SteppingRedis()
    except MissingProgram as error:
        skip_or_fail(error)
    with server:
        project.configure(cache=server.cache_settings())
        publish("orders", 1, delay=60)
        server.set_clock(step)

        assert 55_000 < Puppet().exchange().retry_in < 60_100


def test_the_schedule_can_be_read(project):
    project.configure({"orders": {}, "mail": {}})
    when = datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=UTC)
    publish("orders", "far", id="far", at=when + timedelta(days=1))
    publish("orders", "near", id="near", at=when, headers={"a": "b"})

    assert schedule.counts(get_config().select()) == [(2, when), (0, None)]
    assert [each.id for each in schedule.page(orders(), 1, 9)] == ["far"]
    assert schedule.page(orders(), 0, 0) == []
    found = schedule.find(orders(), "near")
    assert (moment(found.details.due), found.size) == (when, 6)
    assert json.loads(found.details.headers) == {"a": "b"}
    assert found.read_body() == b'"near"'
    cancel("orders", "near")
    assert (found.read_body(), schedule.find(orders(), "near")) == (None, None)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"delay": 1, "at": datetime.now(UTC)}, "not both"),
        ({"delay": True}, "not True"),
        ({"delay": "5"}, "not '5'"),
        ({"delay": float("nan")}, "not nan"),
        ({"delay": float("inf")}, "not inf"),
        ({"delay": datetime.now(UTC)}, "use at"),
        ({"delay": timedelta.max}, "ten years"),
        ({"delay": 10**400}, "ten years"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "ten years"),
        ({"at": datetime(2030, 1, 1)}, "needs a time zone"),
        ({"at": date(2030, 1, 1)}, "must be a datetime"),
        ({"at": 0}, "must be a datetime"),
    ],
)
def test_a_bad_time_is_refused(project, client, given, text):
    with pytest.raises(InvalidMessage, match=text):
        publish("orders", 1, **given)
    with pytest.raises(InvalidMessage, match=f"{text}.*item 1"):
        publish_many("orders", [1, Outgoing(2, **given)])
    assert not key_names(client)


def test_a_time_that_has_passed_means_now(project):
    past = [{"delay": 0}, {"delay": timedelta(-1)}, {"at": datetime.min.replace(tzinfo=UTC)}]
    assert [publish("orders", 1, **each) for each in past] == stored_ids()


def test_without_use_tz_a_naive_time_is_in_time_zone(project, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    publish("orders", 1, at=datetime.now() + timedelta(minutes=1))
    publish("orders", 1, delay=Decimal(90))

    assert 55_000 < Puppet().exchange().retry_in < 60_100


def test_plain_pubsub_refuses_delays_and_cancel_refuses_bad_names(project):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    with pytest.raises(InvalidMessage, match="PLAIN_PUBSUB"):
        publish("orders", 1, delay=1)
    with pytest.raises(InvalidMessage, match="not NoneType"):
        cancel("orders", None)
    with pytest.raises(InvalidMessage, match="not in RELIABLE_PUBSUB"):
        cancel("order", "a")


def test_a_resend_does_not_start_the_delay_anew(project):
    publish("orders", "connects")
    when, calls, real = soon(), [], Link.send

    def send(link, *args):
        if not calls:  # As in a failover, which outlasts the delay.
            calls.append(wait_until(when, after=0.01))
            error = Unavailable("the primary has gone")
            error.uncertain = True
            raise error
        real(link, *args)

    with mock.patch.object(Link, "send", send):
        publish("orders", 1, id="a", at=when)

    assert (cancel("orders", "a"), stored_ids()[1:]) == (False, ["a"])


def test_debouncing_is_refused_and_a_transaction_is_followed(project):
    with pytest.raises(InvalidMessage, match="OUTBOX is False"):
        publish("orders", 1, delay=1, debounce_key="k")
    publish("orders", 1, id="a", delay=60)

    with transaction.atomic():
        assert [cancel("orders", "a"), cancel("orders", "b")] == [True, False]
        assert scheduled_ids() == ["a"]

    assert scheduled_ids() == []
