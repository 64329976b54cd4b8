"""testing.drain(), as a project's own tests use it."""

import asyncio
import functools
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation
from django.db import transaction
from django.utils.translation import get_language, override

from reliable_pubsub import Retry, cancel, publish, publish_many
from reliable_pubsub.signals import batch_received
from reliable_pubsub.testing import deliver, drain
from tests.support.delays import soon, wait_until
from tests.support.in_process import connected, data_of

tenant = ContextVar("tenant", default="none")


@dataclass
class Placed:
    order_id: int


@dataclass
class Paid:
    order_id: int


class Tenant:
    def publishing(self, channel, headers):
        headers["tenant"] = tenant.get()

    @contextmanager
    def receiving(self, message):
        tenant.set(message.headers.get("tenant"))
        yield


SETTINGS = {
    "GROUP": "shop",
    "MIDDLEWARE": [f"{__name__}.Tenant"],
    "CHANNELS": {
        "orders": {"EVENTS": [Placed, Paid], "ORDERING_KEY": ["order_id"], "DB_LOG": True},
        "mail": {},
        "others": {},
    },
}


@pytest.fixture(autouse=True)
def configured(settings, db):
    settings.RELIABLE_PUBSUB = SETTINGS


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(connected(*args, **options))


def test_a_whole_flow_runs_with_its_follow_ups_batches_and_middleware(connect):
    batches, mails = [], []
    connect(lambda message, **kwargs: publish("mail", message.data.order_id), sender=Paid)
    connect(lambda message, **kwargs: mails.append((message.data, tenant.get())), sender="mail")
    connect(
        lambda messages, **kw: batches.append(data_of(messages)),
        batch_received,
        sender="orders",
        group="search",
        size=3,
    )
    token = tenant.set("acme")
    for _ in range(2):
        publish("orders", Placed(1), id="placed")
    publish_many("orders", [Paid(1), Placed(2), Paid(2)])
    publish("others", "for another service")
    tenant.reset(token)

    handled = drain()

    assert mails == [(1, "acme"), (2, "acme")]
    assert batches == [[Placed(1), Paid(1), Placed(2)], [Paid(2)]]
    assert (len(handled), drain()) == (6, [])
    connect(lambda **kwargs: None, sender="others")
    assert data_of(drain("others")) == ["for another service"]


def test_without_middleware_receivers_see_none_of_the_tests_context(connect, settings):
    settings.RELIABLE_PUBSUB = SETTINGS | {"MIDDLEWARE": []}
    seen = []
    connect(lambda **kwargs: seen.append((tenant.get(), get_language())), sender="mail")
    token = tenant.set("acme")
    with override("de"):
        publish("mail", 1)
        drain()
        deliver("mail", 2)
    tenant.reset(token)

    assert seen == [("none", "en-us")] * 2


def test_time_moves_on_for_delays_and_their_follow_ups(connect):
    def remind(message, **kwargs):
        publish("mail", message.data + 1, delay=timedelta(hours=1))

    connect(remind, sender="mail")
    publish("mail", 1, delay=1800)

    assert drain() == drain(advance=1700) == []
    assert data_of(drain(advance=timedelta(hours=2))) == [1, 2]
    assert data_of(drain(advance=200)) == [3]


def test_cancelling_follows_its_transaction_and_frees_the_id(connect):
    connect(lambda **kwargs: None, sender="mail")
    for name in "abc":
        publish("mail", name, id=name, delay=60)
    assert (cancel("mail", "a"), cancel("mail", "a")) == (True, False)
    with transaction.atomic():
        assert cancel("mail", "b") is True
        publish("mail", "b again", id="b", delay=90)
    with suppress(ZeroDivisionError), transaction.atomic():
        cancel("mail", "c")
        raise ZeroDivisionError

    assert data_of(drain(advance=100)) == ["c", "b again"]
    assert cancel("mail", "c") is False


def test_a_receivers_exception_is_raised_its_writes_are_undone_and_its_retry_comes_later(connect):
    def invoice(message, **kwargs):
        Group.objects.create(name=f"attempt {message.attempt}")
        if message.attempt == 1:
            raise Retry(after=60)

    connect(invoice, sender=Paid)
    publish("orders", Paid(1))

    with pytest.raises(Retry):
        drain()

    assert drain() == []
    assert [each.attempt for each in drain(advance=61)] == [2]
    assert [each.name for each in Group.objects.all()] == ["attempt 2"]


def test_an_endless_chain_is_stopped(connect, monkeypatch):
    monkeypatch.setattr("reliable_pubsub.testing.flow.MOST_FOLLOW_UPS", 200)
    connect(lambda **kwargs: publish_many("mail", [1, 2]), sender="mail")
    publish("mail", 1)

    with pytest.raises(RuntimeError, match=r"on 'mail'.* endless"):
        drain()


def test_mistakes_are_named(settings):
    with pytest.raises(ValueError, match="Did you mean 'orders'"):
        drain("order")
    with pytest.raises(Exception, match="has no receiver"):
        drain("mail")
    with pytest.raises(ValueError, match="advance must be seconds or a timedelta"):
        drain(advance=-1)
    settings.RELIABLE_PUBSUB = SETTINGS | {"TEST": {"REDIS": "redis://localhost:1"}}
    with pytest.raises(ImproperlyConfigured, match="--burst"):
        drain()


def test_deliver_takes_an_attempt_and_reaches_every_group(connect):
    seen = []
    connect(lambda message, **kwargs: seen.append(message.attempt), sender=Paid)
    connect(
        lambda messages, **kw: seen.append(len(messages)), batch_received, sender=Paid, group="b"
    )

    assert deliver("orders", Paid(1), attempt=3).data == Paid(1)

    assert seen == [3, 1]
    with pytest.raises(Exception, match="takes this type"):
        deliver("orders", Placed(1))


def test_advancing_by_exactly_the_delay_is_enough(connect):
    connect(lambda **kwargs: publish("mail", 1, delay=60), sender=Placed)
    connect(lambda **kwargs: None, sender="mail")
    for n in range(20):
        publish("orders", Placed(n))
        assert len(drain(advance=60)) == 2


def test_a_cancellation_counts_from_its_call(connect):
    connect(lambda **kwargs: None, sender="mail")
    publish("mail", 1, id="a", at=(when := soon(0.3)))
    with transaction.atomic():
        cancel("mail", "a")
    wait_until(when, after=0.01)

    assert drain() == []


def test_only_the_culprit_of_a_batch_is_raised_for(connect):
    def index(messages, **kwargs):
        assert 2 not in data_of(messages), data_of(messages)

    connect(index, batch_received, sender="mail")
    publish_many("mail", range(4))

    with pytest.raises(AssertionError, match=r"^\[2\]"):
        drain()
    assert data_of(drain()) == [3]


def test_in_an_async_test_it_says_what_to_do():
    async def test():
        drain()

    with pytest.raises(SynchronousOnlyOperation, match=r"sync_to_async\(drain\)"):
        asyncio.run(test())


def test_a_function_and_its_wrapper_are_two_receivers(connect):
    calls = []

    def plain(**kwargs):
        calls.append("plain")

    connect(functools.wraps(plain)(lambda **kwargs: calls.append("wrapper")), sender="mail")
    connect(plain, sender="mail")
    deliver("mail", 1)

    assert calls == ["wrapper", "plain"]


def test_a_retry_runs_what_is_still_owed_under_its_new_name(connect):
    calls = []

    def export(message, **kwargs):
        raise Retry(after=0.001)

    def sync(message, **kwargs):
        calls.append("sync")

    connect(lambda message, **kwargs: calls.append("mail"), sender="mail")
    publish("mail", 1)
    with connected(export, sender="mail"), pytest.raises(Retry):
        drain()

    connect(sync, sender="mail")
    drain(advance=1)

    assert calls == ["mail", "sync"]


def test_a_message_is_not_compared_with_all_the_earlier_callbacks_of_its_test():
    """A TestCase never clears them, so a long `advance` would take quadratic time."""
    comparisons = []

    class Earlier:
        def __call__(self):
            pass

        def __eq__(self, other):
            comparisons.append(other)
            return False

        __hash__ = None

    transaction.on_commit(Earlier())
    with suppress(KeyError), transaction.atomic():
        publish("mail", "rolled back")
        raise KeyError
    publish("mail", "in its place")

    with connected(lambda **kwargs: None, sender="mail"):
        assert data_of(drain()) == ["in its place"]
    assert comparisons == []
