"""Event types that one release lists and another doesn't."""

from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many
from tests.support.by_hand import pubsub
from tests.support.health import problems
from tests.support.in_process import dead_letters
from tools.testbed.waiting import wait_for

KINDS = """
from dataclasses import dataclass

@dataclass
class Paid: pass

@dataclass
class Refunded: pass
"""


def deploy(project, *names, **options):
    """The test's own process lists no type, so it publishes as another service does."""
    project.write("kinds.py", KINDS)
    listed = [f"kinds.{name}" for name in names]
    extra = f"RELIABLE_PUBSUB['CHANNELS']['orders']['EVENTS'] = {listed}"
    project.configure({"orders": {"RETRY_DELAY": 0.1} | options}, extra=extra)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            assert type(message.data).__name__ == "Paid" or is_open("mended")
            note(message)
    """)


def wait_until_held(count):
    wait_for(lambda: any(f"'Refunded', with {count} message" in each for each in problems()))


@pytest.mark.parametrize("options", [{}, {"ORDERING_KEY": ["type"]}], ids=["any", "ordered"])
def test_a_rollback_holds_the_retries_of_a_new_type(project, options):
    deploy(project, "Paid", "Refunded", **options)
    count = 1 if options else 8
    ids = publish_many("orders", [{"type": "Refunded"}] * count)
    project.burst()
    deploy(project, "Paid", **options)
    project.consumer()
    wait_until_held(count)

    project.open_gate("mended")
    deploy(project, "Paid", "Refunded", **options)
    project.consumer()

    assert project.wait_until_settled(timeout=10).skipped == 0
    assert project.counts() == Counter(ids)


def test_our_own_new_type_waits_for_the_consumers_that_list_it(project):
    project.open_gate("mended")
    deploy(project, "Paid")
    project.consumer()
    deploy(project, "Paid", "Refunded")
    project.python("import kinds; publish_many('orders', [kinds.Refunded()] * 20)")
    wait_until_held(20)

    project.consumer()

    assert project.wait_until_settled(timeout=10).skipped == 0
    assert list(project.counts().values()) == [1] * 20
    assert {each["attempt"] for each in project.notes()} == {1}


def test_a_held_event_is_a_dead_letter_in_the_end_and_can_be_replayed(project):
    deploy(project, "Paid", "Refunded")
    project.python("import kinds; publish('orders', kinds.Refunded(), id='a')")
    deploy(project, "Paid", MAX_ATTEMPTS=3)
    project.consumer()

    assert project.wait_until_settled().dead == 1
    assert "no consumer lists the event type 'Refunded'" in dead_letters()[0].report.error

    project.open_gate("mended")
    deploy(project, "Paid", "Refunded")
    project.consumer()
    pubsub("dead", "replay", "orders", "a")
    assert project.wait_until_settled().dead == 0
    assert project.counts() == {"a": 1}


def test_another_services_type_is_skipped_and_logged_once_for_the_group(project):
    deploy(project, "Paid")
    logs = ""
    for _ in range(2):
        publish("orders", {"type": "Shipped"}), publish("orders", {"type": "Shipped"})
        logs += project.burst().stderr

    assert project.status().skipped == 4
    assert logs.count("skips the events of type 'Shipped'") == 1


def test_a_skipped_event_stays_skipped_though_its_batch_has_failed(project):
    deploy(project, "Paid", RATE_LIMIT="1000/s", MAX_ATTEMPTS=1)
    project.receivers("""
        @receiver(batch_received)
        def index(messages, **kwargs):
            assert len(messages) == 1
    """)
    publish_many("orders", [{"type": "Paid"}, {"type": "Shipped"}] * 4)
    project.consumer()

    status = project.wait_until_settled()

    assert (status.skipped, status.dead) == (4, 0)
