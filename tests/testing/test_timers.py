"""The in-memory broker's timers, and the real ones, are held to the same cases."""

import pytest
from django.db import transaction

from reliable_pubsub import Outgoing, cancel, publish, publish_many
from tests.outbox.test_outbox import rolled_back
from tests.publishing.test_scope import SCOPE, tenant
from tests.support.delays import soon, wait_until
from tests.support.in_process import data_of, drain
from tests.support.shop import on_sqlite

pytestmark = on_sqlite

BRIEF = 0.01


@pytest.fixture(params=["memory", "real"], autouse=True)
def either(request, shop, settings):
    shop.configure({"orders": {"DB_LOG": True, "GROUPS": ["main", "audit"]}}, SCOPE=SCOPE)
    if request.param == "memory":
        settings.RELIABLE_PUBSUB = settings.RELIABLE_PUBSUB | {"TEST": {}}


def arrivals():
    """Return the bodies that come once BRIEF has passed."""
    wait_until(soon(BRIEF), after=0.002)
    return data_of(drain())


def test_a_timer_can_be_moved_before_and_after_it_has_fired():
    def move(body, delay):
        with transaction.atomic():
            was_waiting = cancel("orders", "reminder")
            publish("orders", body, id="reminder", delay=delay)
        return was_waiting

    assert (move("distant", 60), move("first", BRIEF)) == (False, True)
    assert arrivals() == ["first"]
    publish("orders", "first", id="reminder", delay=BRIEF)
    assert arrivals() == []

    assert move("second", BRIEF) is False
    assert arrivals() == ["second"]


def test_cancel_answers_as_its_own_transaction_sees_things():
    publish("orders", 1, id="kept", delay=60)

    with rolled_back():
        publish("orders", 1, id="own", delay=60)
        with rolled_back():
            assert cancel("orders", "own")
        answers = [cancel("orders", id) for id in ("own", "own", "kept", "kept", "unknown")]

    assert answers == [True, False, True, False, False]
    assert (cancel("orders", "own"), cancel("orders", "kept")) == (False, True)


def test_the_first_body_of_an_id_wins(caplog):
    with transaction.atomic():
        publish_many("orders", [Outgoing(body, "a", delay=BRIEF) for body in (1, 1, 2)])

    assert arrivals() == [1]
    assert caplog.text.count("was turned away") == 1


def test_debouncing_keeps_the_first_id_and_time_and_the_last_committed_body():
    with transaction.atomic():
        first = publish("orders", 1, at=(when := soon(0.3)), debounce_key="k")
        edits = [Outgoing(body, delay=60, debounce_key="k") for body in (2, 3)]
        assert publish_many("orders", edits) == [first, first]
    with rolled_back():
        publish("orders", "undone", delay=60, debounce_key="k")
    wait_until(when)
    assert arrivals() == [3]

    assert publish("orders", 3, delay=BRIEF, debounce_key="k") != first
    assert arrivals() == [3]
    assert cancel("orders", publish("orders", 4, delay=60, debounce_key="k"))


def test_each_tenant_has_its_own_ids_and_keys():
    for name in ("acme", "other"):
        with tenant(name):
            publish("orders", name, delay=BRIEF, debounce_key="k")
            publish("orders", name, id="a", delay=60)

    with tenant("acme"):
        assert (cancel("orders", "a"), cancel("orders", "a")) == (True, False)
    assert arrivals() == ["acme", "other"]
    with tenant("other"):
        assert cancel("orders", "a")


def test_only_the_chosen_group_gets_a_message_or_a_timer(settings):
    publish("orders", "now", to="audit")
    publish("orders", "later", to="audit", delay=BRIEF)
    publish("orders", "for all", delay=BRIEF)
    assert arrivals() == ["for all"]

    settings.RELIABLE_PUBSUB = settings.RELIABLE_PUBSUB | {"GROUP": "audit"}

    assert arrivals() == ["now", "later", "for all"]


def test_using_names_the_transaction_that_a_timer_and_its_cancellation_follow(other):
    publish("orders", "distant", id="distant", delay=60, using=other)
    with transaction.atomic(), rolled_back(other):
        publish("orders", "undone", delay=BRIEF, using=other)
        assert cancel("orders", "distant", using=other)
    with rolled_back(), transaction.atomic(other):
        publish("orders", "kept", delay=BRIEF, using=other)

    assert arrivals() == ["kept"]
    assert cancel("orders", "distant", using=other)
