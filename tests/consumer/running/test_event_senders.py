"""Receivers on a channel with EVENTS."""

from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many
from reliable_pubsub.broker.scripts import base_key
from tests.support.in_process import dead_letters
from tests.support.marks import on_every_topology

EVENTS = """
    from dataclasses import dataclass

    @dataclass
    class Placed:
        order_id: int

    @dataclass
    class Paid:
        order_id: int

    @dataclass
    class Shipped:
        order_id: int
"""
IMPORT = "from app.events import *\n"


def listing(project, *names, **options):
    """The test's own process lists none, and so can publish anything."""
    project.write("app/events.py", EVENTS)
    paths = [f"app.events.{name}" for name in names]
    extra = f"RELIABLE_PUBSUB['CHANNELS']['orders']['EVENTS'] = {paths}"
    project.configure({"orders": {"ORDERING_KEY": ["order_id"]} | options}, extra=extra)


def event(name, order_id=1, **more):
    return {"type": name, "order_id": order_id, **more}


@on_every_topology
def test_each_receiver_gets_its_types_in_order_and_the_rest_is_skipped(project, client):
    listing(project, "Placed", "Paid", "Shipped")
    project.receivers(
        IMPORT
        + """
@receiver(message_received, sender=Paid)
@receiver(message_received, sender=Placed)
async def invoice(sender, message, **kwargs):
    assert type(message.data) is sender
    if message.attempt == 1 and sender is Placed:
        raise Retry(after=0.05)
    note(message, "invoiced", sender=sender.__name__)

@receiver(message_received, sender="orders", group="audit")
def audit(sender, message, **kwargs):
    note(message, "audited", sender=sender)
"""
    )
    bodies = [event("Placed"), event("Refunded"), event("Shipped"), event("Paid", since="v2")]
    ids = publish_many("orders", [*bodies, event("Paid", "x"), {"order_id": 3}])
    project.consumer()

    assert project.wait_until_settled().dead == 2
    assert project.wait_until_settled(group="main.audit").dead == 2
    assert [(each["id"], each["sender"]) for each in project.notes("invoiced")] == [
        (ids[0], "Placed"),
        (ids[3], "Paid"),
    ]
    assert [(each["id"], each["sender"]) for each in project.notes("audited")] == [
        (ids[n], "orders") for n in (0, 2, 3)
    ]
    invalid, untyped = (each.report.error for each in dead_letters())
    assert "not a valid 'Paid'" in invalid and "no 'type' field" in untyped
    assert client.hget(f"{base_key('orders')}:group:main", "skipped") == b"2"


@pytest.mark.parametrize("sender", ["Paid", "'orders'"])
def test_a_batch_has_only_its_types(project, sender):
    listing(project, "Placed", "Paid")
    project.receivers(
        IMPORT
        + f"""
@receiver(batch_received, sender={sender})
def index(messages, **kwargs):
    note(None, "called")
    for message in messages:
        note(message)
"""
    )
    names = ["Other", "Paid", "Placed"] * 30
    ids = publish_many("orders", [event(name, n % 4) for n, name in enumerate(names)])

    project.burst()

    wanted = ids[1::3] if sender == "Paid" else ids[1::3] + ids[2::3]
    assert project.counts() == Counter(wanted)
    assert (len(project.notes("called")), project.status().finished) == (1, 90)


def test_an_old_consumer_does_not_skip_a_type_that_a_new_release_lists(project):
    listing(project, "Placed")
    project.consumer()
    listing(project, "Placed", "Paid")
    project.consumer()

    ids = [publish("orders", event("Paid", n)) for n in range(50)]

    project.wait_until_settled()
    assert project.counts() == Counter(ids)
