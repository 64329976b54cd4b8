"""The helpers for users' tests. The settings here name no Redis at all."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import transaction
from django.test import TestCase, override_settings

from reliable_pubsub import InvalidMessage, Reject, apublish, cancel, publish, publish_many
from reliable_pubsub.models import OutboxMessage, ProcessedMessage
from reliable_pubsub.signals import message_received
from reliable_pubsub.testing import capture_published, deliver
from tests.support.delays import soon


@dataclass
class Paid:
    total: Decimal


SETTINGS = {
    "CHANNELS": {
        "orders": {},
        "typed": {"SCHEMA": f"{__name__}.Paid"},
        "logged": {"DB_LOG": True},
        "plain": {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId"]},
    }
}


@pytest.fixture(autouse=True)
def configured(settings):
    settings.RELIABLE_PUBSUB = SETTINGS


@pytest.fixture
def connect():
    connected = []

    def connect(function):
        connected.append(function)
        message_received.connect(function)

    yield connect
    for function in connected:
        message_received.disconnect(function)


def data(published):
    return [message.data for message in published]


def test_captured_messages_are_what_receivers_would_get():
    with capture_published() as published:
        assert published == []
        first = publish("orders", {"total": Decimal("1.50"), 1: (2,)}, headers={"a": "b"})
        publish_many("typed", [{"total": "2"}])
        asyncio.run(apublish("plain", "orderId:7"))
        thread = threading.Thread(target=publish, args=("orders", "threaded"))
        thread.start()
        thread.join()

    assert data(published) == [{"total": "1.50", "1": [2]}, Paid(2), "orderId:7", "threaded"]
    assert (published[0].id, published[0].headers) == (first, {"a": "b"})
    assert (published[2].id, published[2].channel, len(published)) == ("7", "plain", 4)


@pytest.mark.parametrize("send", [publish, deliver])
def test_what_production_refuses_is_refused(send):
    with capture_published() as published:
        for channel, wrong in [("nope", 1), ("orders", object()), ("typed", {}), ("plain", 1)]:
            with pytest.raises(InvalidMessage):
                send(channel, wrong)
    assert published == []


def test_the_innermost_capture_collects():
    with capture_published() as outer:
        with capture_published() as inner:
            publish("orders", 1)
        publish("orders", 2)
    assert (data(inner), data(outer)) == ([1], [2])


@pytest.mark.parametrize("database_fixture", ["db", "transactional_db"])
def test_a_rollback_takes_its_messages_back(request, database_fixture):
    request.getfixturevalue(database_fixture)
    with capture_published() as published:
        with transaction.atomic():
            publish("orders", "kept")
            with suppress(KeyError), transaction.atomic():
                publish("orders", "inner")
                raise KeyError
        with suppress(KeyError), transaction.atomic():
            with transaction.atomic():
                publish("orders", "outer")
            raise KeyError

    assert data(published) == ["kept"]
    assert not OutboxMessage.objects.exists()


def test_a_capture_shows_delays():
    with capture_published() as published:
        publish("orders", "now")
        publish("orders", "later", delay=90, debounce_key=7)
        publish("orders", "then", at=(when := soon(3600)))

    later, then = published.delayed
    assert data(published) == ["now", "later", "then"]
    assert (later.message, later.delay) == (published[1], timedelta(seconds=90))
    assert (later.debounce_key, then.debounce_key) == ("7", None)
    assert when <= then.due <= when + timedelta(milliseconds=1)


@pytest.mark.parametrize("database_fixture", ["db", "transactional_db"])
def test_a_capture_shows_the_cancellations_that_stand(request, database_fixture):
    request.getfixturevalue(database_fixture)
    with capture_published() as published:
        publish("orders", 1, id=7, delay=60)
        with suppress(KeyError), transaction.atomic():
            publish("orders", 2, id="undone", delay=60)
            assert cancel("orders", 7)
            raise KeyError
        answers = [cancel("orders", id) for id in (7, 7, "undone")]

    assert answers == [True, False, False]
    assert published.cancelled == [("orders", "7"), ("orders", "7"), ("orders", "undone")]
    assert [each.message.id for each in published.delayed] == ["7"]


def test_deliver_runs_every_receiver_and_raises_the_first_error(connect):
    seen = []

    def refuse(message, **kwargs):
        raise Reject("no")

    async def record(sender, message, **kwargs):
        seen.append((sender, message))

    connect(record)
    message = deliver("typed", {"total": "3"}, id="a", headers={"b": "c"})
    assert seen == [("typed", message)]
    assert (message.id, message.data, message.headers) == ("a", Paid(3), {"b": "c"})

    connect(refuse)
    with pytest.raises(Reject):
        deliver("orders", 1)
    assert len(seen) == 2


def test_deliver_with_no_receiver_is_an_error():
    with pytest.raises(Exception, match="no receiver"):
        deliver("orders", 1)


@pytest.mark.django_db
def test_under_db_log_a_repeat_is_skipped_and_a_failure_rolls_back(connect):
    def store(message, **kwargs):
        Group.objects.create(name=message.data)
        publish("orders", message.data)
        if message.data == "bad":
            raise ValueError

    connect(store)
    with capture_published() as published:
        deliver("logged", "first", id="a")
        deliver("logged", "again", id="a")
        with pytest.raises(ValueError):
            deliver("logged", "bad", id="b")

    assert [group.name for group in Group.objects.all()] == data(published) == ["first"]
    assert ProcessedMessage.objects.get().message_id == "a"


@override_settings(RELIABLE_PUBSUB=SETTINGS)
class InATestCase(TestCase):
    def setUp(self):
        async def store(message, **kwargs):
            await Group.objects.acreate(name=message.data)
            await apublish("typed", Paid(Decimal(await Group.objects.acount())))

        message_received.connect(store)
        self.addCleanup(message_received.disconnect, store)
        self.published = self.enterContext(capture_published())

    def test_an_async_receiver_shares_the_tests_transaction(self):
        Group.objects.create(name="before")
        deliver("orders", "plain")
        deliver("logged", "logged")
        self.assertEqual(data(self.published), [Paid(2), Paid(3)])

    async def test_an_async_test_delivers_through_sync_to_async(self):
        await sync_to_async(deliver)("logged", "a")
        self.assertEqual(data(self.published), [Paid(1)])
