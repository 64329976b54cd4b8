"""What a test sees when TEST names no Redis. Where it can, a real Redis is held to the same."""

import io
from contextlib import ExitStack

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.urls import reverse

from reliable_pubsub import InvalidMessage, PublishError, Reject, Retry, publish, publish_many
from reliable_pubsub.content.records import Entry
from reliable_pubsub.models import OutboxMessage, ProcessedMessage
from reliable_pubsub.outbox.tables import rows as outbox
from reliable_pubsub.signals import message_dead, message_failed, message_received
from reliable_pubsub.testing import capture_published
from tests.support.in_process import burst, connected, data_of, drain
from tools.testbed.waiting import wait_for

CHANNELS = {
    "orders": {"MAX_ATTEMPTS": 3, "RETRY_DELAY": 0, "MAX_SIZE": 100},
    "ordered": {"ORDERING_KEY": ["key"], "RETRY_DELAY": 600},
    "logged": {"DB_LOG": True},
    "brief": {"DEDUP_TTL": 0.001},
}
SETTINGS = {"GROUP": "main", "CHANNELS": CHANNELS}


@pytest.fixture(autouse=True)
def configured(settings):
    settings.RELIABLE_PUBSUB = SETTINGS


@pytest.fixture(params=["memory", "redis"])
def either(request, configured, settings, transactional_db):
    if request.param == "redis":
        url = request.getfixturevalue("shared_single").url
        request.getfixturevalue("shared_single").flush()
        settings.RELIABLE_PUBSUB = SETTINGS | {"TEST": {"REDIS": url}}


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(connected(*args, **options))


def test_messages_are_checked():
    with pytest.raises(InvalidMessage, match="MAX_SIZE"):
        publish_many("orders", [1, "x" * 100])
    assert drain() == []


def test_an_id_is_delivered_once_to_each_group_until_it_is_forgotten(either, settings):
    publish("orders", 1, id="a", headers={"b": "c"})
    publish("orders", 2, id="a")
    assert [(m.data, m.headers, m.attempt) for m in drain()] == [(1, {"b": "c"}, 1)]
    publish("orders", 3, id="a")
    assert drain() == []

    settings.RELIABLE_PUBSUB = settings.RELIABLE_PUBSUB | {"GROUP": "other"}
    assert data_of(drain()) == [1]

    publish("brief", 4, id="a")
    assert data_of(drain()) == [4]
    assert wait_for(lambda: publish("brief", 5, id="a") and data_of(drain())) == [5]


def test_a_burst_takes_only_the_channels_that_it_names(either):
    publish("orders", 1)
    publish("brief", 2)
    assert (data_of(drain("brief")), data_of(drain())) == ([2], [1])


def test_only_what_has_committed_is_delivered(either):
    with transaction.atomic():
        publish("orders", "undone", id="a")
        transaction.set_rollback(True)
    transaction.set_autocommit(False)
    publish("orders", "undone by hand", id="a")
    transaction.rollback()
    publish("orders", "by hand", id="a")
    transaction.commit()
    transaction.set_autocommit(True)
    with transaction.atomic():
        publish("orders", "kept")
    assert sorted(data_of(drain())) == ["by hand", "kept"]  # The first is left to the sweeper.


@pytest.mark.parametrize("fixture", ["db", "transactional_db"])
def test_a_message_waits_while_its_transaction_is_open(request, fixture):
    request.getfixturevalue(fixture)
    with transaction.atomic():
        publish("orders", 1)
        assert drain() == []
    assert data_of(drain()) == [1]


def test_a_failed_receiver_is_retried_alone_until_the_message_is_dead(either, connect):
    events = []
    connect(lambda message, **kwargs: events.append(message.attempt), message_failed)
    connect(lambda reason, **kwargs: events.append(reason), message_dead)

    def fail(**kwargs):
        raise ValueError("no")

    connect(fail)
    publish("orders", 1)
    assert (data_of(drain()), drain()) == ([1], [])
    assert events == [1, 2, 3, "ValueError: no"]


def test_a_retry_holds_up_its_key_until_it_is_due_and_a_dead_letter_does_not(either, connect):
    done = []

    def handle(message, **kwargs):
        name = message.data["name"]
        if name == "rejected":
            raise Reject
        if name in ("late", "soon") and message.attempt == 1:
            raise Retry(0.05 if name == "soon" else None)
        done.append(name)

    connect(handle)
    names = ["late", "behind late", "rejected", "free", "soon", "behind soon"]
    publish_many("ordered", [{"key": n // 2, "name": name} for n, name in enumerate(names)])
    wait_for(lambda: [burst()] and len(done) >= 3)
    assert done == ["free", "soon", "behind soon"]


@pytest.mark.parametrize("fixture", ["db", "transactional_db"])
def test_follow_ups_are_delivered_unless_db_log_rolls_them_back(request, fixture, connect):
    request.getfixturevalue(fixture)

    def store(message, **kwargs):
        Group.objects.create(name=message.data)
        publish("orders", f"after {message.data}")
        if message.data == "bad":
            raise Reject

    connect(store, sender="logged")
    publish("logged", "bad")
    good = publish("logged", "good")
    assert data_of(drain()) == ["good", "after good"]
    assert (Group.objects.get().name, ProcessedMessage.objects.get().message_id) == ("good", good)


def test_an_async_receiver_under_db_log_is_refused_publish(either, connect):
    errors = []

    async def handle(**kwargs):
        publish("orders", 1)

    connect(handle, message_received, sender="logged")
    connect(lambda exception, **kwargs: errors.append(type(exception)), message_failed)
    publish("logged", 1)
    burst()
    assert errors == [PublishError]


@pytest.mark.timeout(10)
def test_a_postponed_message_waits_for_the_next_burst_and_spends_no_attempt(connect):
    def leave(**kwargs):
        message_received.disconnect(leave)

    connect(leave)
    publish_many("orders", [1, 2])
    burst()
    assert [(message.data, message.attempt) for message in drain()] == [(2, 1)]


def test_what_is_captured_is_not_delivered():
    with capture_published():
        publish("orders", 1)
    assert drain() == []


@pytest.mark.parametrize(
    "command",
    [
        "run_consumer",
        "run_consumer --reload",
        "pubsub status",
        "pubsub health",
        "pubsub tail orders",
        "pubsub dead list orders",
        "pubsub relay --burst",
    ],
)
def test_a_command_that_needs_redis_says_so(transactional_db, connect, command):
    connect(lambda **kwargs: None)
    outbox.add(connection, "orders", [Entry("a", b"1")])
    with pytest.raises(CommandError, match=r"Tests reach no Redis.*\['TEST'\]"):
        call_command(*command.split(), stdout=io.StringIO())
    assert OutboxMessage.objects.count() == 1


def test_the_publish_command_is_collected():
    call_command("pubsub", "publish", "orders", "1", stdout=io.StringIO())
    assert data_of(drain()) == [1]


@pytest.mark.parametrize("name", ["dashboard_changelist", "dead_letters"])
def test_an_admin_page_that_needs_redis_says_so(admin_client, name):
    url = reverse(f"admin:reliable_pubsub_{name}")
    page = admin_client.get(url, {"channel": "orders", "group": "main"})
    assert "Tests reach no Redis" in page.text
