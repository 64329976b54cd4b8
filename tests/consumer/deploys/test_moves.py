"""Receivers that move to another module or another group."""

from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from tests.support.by_hand import pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import effects, on_postgres
from tools.testbed.waiting import wait_for

INVOICE = """
@receiver(message_received)
def invoice(message, **kwargs):
    note(message, "invoice")
"""
FAST_RETRIES = {"RETRY_DELAY": 0.05, "RETRY_MAX_DELAY": 0.2, "MAX_ATTEMPTS": 1000}


def crm(group=None, name="crm"):
    return f"""
@receiver(message_received, group={group!r})
def {name}(message, **kwargs):
    assert is_open("mended") or not message.data.get("bad")
    time.sleep(0.002)
    note(message, "crm")
"""


def send(numbers):
    return publish_many("orders", [{"key": n % 7, "n": n, "bad": n == 3} for n in numbers])


def wait_until_left_with(project, *groups):
    for group in groups:
        assert project.wait_until_settled(group=group).dead == 0
    for group in {"main", "main.crm"} - set(groups):
        wait_for(lambda group=group: project.status(group=group) is None)


@pytest.mark.parametrize("new_name", ["crm", "export"])
def test_a_retry_runs_only_what_is_owed_whatever_has_moved_or_been_renamed(project, new_name):
    project.configure({"orders": FAST_RETRIES})
    project.receivers(INVOICE + crm())
    old = project.consumer()
    ids = publish_many("orders", [{"bad": True}] * 40)
    project.wait_for_notes(40, "invoice")
    assert old.stop() == 0

    project.write("app/billing.py", "from app.receivers import *\n" + INVOICE)
    project.receivers(crm(name=new_name) + "import app.billing")
    project.open_gate("mended")
    project.consumer()

    wait_until_left_with(project, "main")
    assert project.counts("invoice") == project.counts("crm") == Counter(ids)


@pytest.mark.parametrize("groups", [(None, "crm"), ("crm", None)], ids=["out", "back"])
@pytest.mark.parametrize("is_rolling", [False, True], ids=["restart", "rolling"])
@pytest.mark.parametrize("options", [{}, {"ORDERING_KEY": ["key"]}], ids=["any", "ordered"])
def test_a_receiver_changes_group_with_a_backlog_and_retries(project, groups, is_rolling, options):
    project.configure({"orders": FAST_RETRIES | options})
    project.receivers(INVOICE + crm(groups[0]))
    old = project.consumer()
    ids = send(range(300))
    project.wait_for_notes(20, "crm")
    if not is_rolling:
        assert old.stop() == 0

    project.receivers(INVOICE + crm(groups[1]))
    project.consumer()
    ids += send(range(300, 400))
    if is_rolling:
        assert old.stop() == 0
    project.wait_for_notes(340, "crm")  # All but one key's.
    project.open_gate("mended")

    project.wait_for_notes(400, "crm")
    wait_until_left_with(project, "main", *["main.crm"] * bool(groups[1]))
    assert project.counts("invoice") == project.counts("crm") == Counter(ids)
    for key in range(7 if options else 0):
        ran = [each["data"]["n"] for each in project.notes("crm") if each["data"]["key"] == key]
        assert ran == list(range(key, 400, 7))


@on_every_topology
def test_a_canary_that_moves_a_receiver_is_rolled_back(project):
    project.configure({"orders": FAST_RETRIES | {"START": "new"}})
    project.receivers(INVOICE + crm())
    project.consumer()
    project.receivers(INVOICE + crm("crm"))
    canary = project.consumer()
    ids = send(range(300))
    project.wait_for_notes(20, "crm")

    assert canary.stop() == 0

    project.open_gate("mended")
    ids += send(range(300, 320))
    wait_until_left_with(project, "main")
    assert project.counts("invoice") == project.counts("crm") == Counter(ids)


def test_the_only_receiver_moves_and_its_dead_letters_can_still_be_replayed(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 1}})
    project.receivers(crm())
    ids = send(range(10))
    project.burst()
    project.receivers(crm("crm"))
    ids += send(range(10, 20))
    project.burst()
    assert project.status().dead == 1

    project.open_gate("mended")
    pubsub("dead", "replay", "orders", "--all")
    project.burst()

    assert project.counts("crm") == Counter(ids)
    assert project.status(group="main") is None


def test_after_a_move_a_rewind_and_an_addressed_message_reach_the_receiver(project):
    project.receivers(INVOICE + crm())
    [first] = send([1])
    project.burst()
    second = publish("orders", {}, to="main.crm")
    publish_many("orders", [Outgoing({}, to="main")])
    project.burst()
    project.receivers(INVOICE + crm("crm"))
    project.burst()
    assert project.counts("crm")[first] == project.counts("crm")[second] == 1

    pubsub("group", "rewind", "orders", "main.crm", "--noinput")
    project.burst()

    assert project.counts("crm")[first] == 2


@on_postgres
def test_under_the_log_each_effect_happens_once_through_a_move_and_back(shop):
    shop.configure({"orders": {"DB_LOG": True}})
    write = "    Effect.objects.create(name=f'%s {message.id}')\n"
    shop.project.open_gate("mended")
    ids, old = [], None
    for group in (None, "crm", None):
        shop.receivers(INVOICE + write % "invoice" + crm(group) + write % "crm")
        ids += send(range(60))
        new = shop.project.consumer()
        ids += send(range(60))
        assert old is None or old.stop() == 0
        old = new

    wait_until_left_with(shop.project, "main")
    assert effects() == Counter(f"{name} {id}" for name in ("invoice", "crm") for id in ids)
