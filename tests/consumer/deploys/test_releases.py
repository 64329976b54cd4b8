"""Consumers of two releases, side by side."""

import signal
import time
from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many
from reliable_pubsub.operations.health import troubles_of
from tests.support.by_hand import pubsub
from tests.support.in_process import dead_letters
from tests.support.marks import on_every_topology
from tests.support.shop import effects, on_sqlite
from tools.testbed.waiting import wait_for

ORDERED = {"ORDERING_KEY": ["key"]}


def kinds_of_trouble():
    return {each.kind for each in troubles_of() if not each.is_warning}


def release(*names):
    return "".join(
        f"""
@receiver(message_received)
def {name}(message, **kwargs):
    if message.data == "{name} fails" and not is_open("mended"):
        raise Retry(after=0.3)
    time.sleep(0.001)
    note(message, "{name}")
"""
        for name in names
    )


def start(project, *names):
    project.receivers(release(*names))
    return project.consumer()


@on_every_topology
@pytest.mark.parametrize("options", [{}, ORDERED], ids=["unordered", "ordered"])
def test_a_new_receiver_gets_every_message_that_starts_once_it_is_ready(project, options):
    project.configure({"orders": options})
    old = start(project, "invoice")
    ids = publish_many("orders", range(1500))
    project.wait_for_notes(1, "invoice")

    new = start(project, "invoice", "index")
    ready_at = time.time()
    ids += publish_many("orders", range(100))
    project.wait_until_settled()

    assert project.counts("invoice") == Counter(ids)
    since = {each["id"] for each in project.notes("invoice") if each["time"] > ready_at}
    assert set(ids[-100:]) <= since <= set(project.counts("index"))
    if options:
        [(name, lacks)] = project.status().standing_by.items()
        assert (f"-{old.pid}-" in name, lacks) == (True, ["app.receivers.index"])
        assert "stands by, since it lacks app.receivers.index" in pubsub("status").out
        old.wait_for_output("Standing by")
    assert set(project.counts("index").values()) == {1}

    assert new.stop() == 0  # A rollback.
    publish("orders", 1)
    assert project.wait_for_notes(1601, "invoice")[-1]["pid"] == old.pid


def test_an_old_consumer_that_restarts_in_the_middle_does_not_take_the_lead(project):
    old = start(project, "invoice")
    start(project, "invoice", "index")
    assert old.stop() == 0
    start(project, "invoice")

    ids = publish_many("orders", range(200))

    project.wait_until_settled()
    assert project.counts("index") == Counter(ids)


def test_a_release_that_crashes_is_taken_over_from(project):
    project.configure(LEASE=0.5, RECOVERY_INTERVAL=0.1)
    start(project, "invoice")
    start(project, "invoice", "index").kill()

    publish("orders", 1)

    project.wait_for_notes(1, "invoice")


def test_removing_and_renaming_need_nothing_of_the_old_consumer(project):
    project.configure(LEASE=3600)
    start(project, "invoice", "index").send(signal.SIGSTOP)

    for count, name in enumerate(["invoice", "bill"], 1):
        consumer = start(project, name)
        publish("orders", count)
        project.wait_for_notes(1, name)
        consumer.send(signal.SIGSTOP)


def test_failed_work_waits_for_its_receiver_and_then_is_a_dead_letter_that_names_it(project):
    old = start(project, "invoice", "index")
    start(project, "invoice")
    assert project.status().standing_by == {}
    publish("orders", "index fails", id="a")
    old.wait_for_output("attempt 4")
    assert project.status().dead == 0

    assert old.stop() == 0

    assert project.wait_until_settled().dead == 1
    [letter] = dead_letters()
    assert letter.report.receiver == "app.receivers.index"
    assert "no consumer has that receiver" in letter.report.error
    pubsub("dead", "replay", "orders", "a")
    assert project.wait_until_settled().dead == 1

    project.open_gate("mended")
    start(project, "invoice", "index")
    pubsub("dead", "replay", "orders", "a")
    assert project.wait_until_settled().dead == 0
    assert project.counts("index") == project.counts("invoice") == {"a": 1}


def test_what_was_put_aside_goes_to_the_receiver_under_its_new_name(project):
    project.receivers("""
        @receiver(message_received)
        def mail(message, **kwargs):
            raise ConnectionError
    """)
    old = project.consumer()
    ids = publish_many("orders", range(30))
    wait_for(lambda: project.status().retrying == 30)
    assert old.stop() == 0

    start(project, "send_mail")

    assert project.wait_until_settled().dead == 0
    assert project.counts("send_mail") == Counter(ids)


@on_sqlite
def test_under_the_log_a_replay_runs_the_receivers_that_are_left(shop):
    shop.configure({"orders": {"DB_LOG": True}})
    invoice = """
@receiver(message_received)
def invoice(message, **kwargs):
    Effect.objects.create(name=message.id)
"""
    shop.receivers(invoice + release("index"))
    publish("orders", "index fails", id="a")
    shop.project.burst()
    shop.receivers(invoice)
    shop.project.consumer()

    assert shop.project.wait_until_settled().dead == 1
    assert "app.receivers.index" in dead_letters()[0].report.error
    pubsub("dead", "replay", "orders", "a")
    assert shop.project.wait_until_settled().dead == 0
    assert effects() == {"a": 1}


def test_status_names_a_publisher_that_lacks_the_ordering_key(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    project.consumer()
    publish("orders", {"key": 1})
    assert project.status().keyless_publishers == []

    project.configure({"orders": {}})
    project.python("publish('orders', {'key': 2})", group="checkout")

    assert "publisher checkout on " in pubsub("status").out


def test_a_renamed_receivers_failure_is_retried_in_its_keys_order(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    old = start(project, "index")
    publish_many("orders", ["index fails", "behind it"])
    old.wait_for_output("attempt 1")

    start(project, "search")
    assert old.stop() == 0

    project.wait_for_notes(2, "search")
    assert project.wait_until_settled().dead == 0
    assert [each["data"] for each in project.notes("search")] == ["index fails", "behind it"]


def test_a_canary_that_is_frozen_or_dead_holds_up_no_other_receiver(project):
    project.configure(LEASE=1, RECOVERY_INTERVAL=0.1)
    start(project, "invoice")
    canary = start(project, "invoice", "index")
    canary.send(signal.SIGSTOP)
    ids = publish_many("orders", range(50))
    project.wait_for_notes(50, "invoice")
    wait_for(lambda: "held" in kinds_of_trouble())

    canary.kill()
    ids += publish_many("orders", range(50))
    project.wait_for_notes(100, "invoice")
    start(project, "invoice", "index")

    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") == project.counts("index") == Counter(ids)
    assert not kinds_of_trouble()


def test_where_order_forbids_that_a_release_that_finishes_nothing_loses_its_lead(project):
    impatient = "from reliable_pubsub.consumer.fetching import standing\nstanding.MOST_PATIENCE = 1"
    project.configure({"orders": ORDERED})
    project.receivers(impatient + release("invoice"))
    project.consumer()
    canary = start(project, "invoice", "index")
    canary.send(signal.SIGSTOP)

    publish("orders", 1)

    project.wait_for_notes(1, "invoice", timeout=8)
    assert "stalled_release" in kinds_of_trouble()
    canary.send(signal.SIGCONT)
    wait_for(lambda: publish("orders", 2) and not kinds_of_trouble())


def test_an_added_receiver_misses_nothing_while_its_only_process_is_replaced(project):
    start(project, "invoice")
    grow = """
@receiver(message_received)
def index(message, **kwargs):
    if message.data == 0 and not is_open("grown"):
        (HERE / "gate-grown").touch()
        index.ballast = b"x" * 200_000_000
    note(message, "index")
"""
    project.receivers(release("invoice") + grow)
    new = project.consumer("--max-memory", "200M")
    ids = [publish("orders", 0)]
    first = project.wait_for_notes(1, "index")[0]["pid"]

    wait_for(lambda: ids.append(publish("orders", 1)) or project.notes("index")[-1]["pid"] != first)

    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") == project.counts("index") == Counter(ids)
    assert new.stop() == 0


@pytest.mark.parametrize("own", [[], ["debug"]])
def test_a_burst_beside_live_consumers_takes_nothing_from_their_receivers(project, own):
    live = start(project, "invoice", "index")
    live.send(signal.SIGSTOP)
    ids = publish_many("orders", range(100))
    project.receivers(release("invoice", *own))

    project.burst()

    live.send(signal.SIGCONT)
    ids += publish_many("orders", range(10))
    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") == project.counts("index") == Counter(ids)


def test_a_removed_receiver_gets_messages_until_its_last_consumer_stops_and_leaves_none(project):
    old = start(project, "invoice", "index")
    start(project, "invoice")
    ids = publish_many("orders", range(200))
    project.wait_until_settled()
    assert project.counts("index") == Counter(ids)

    ids += publish_many("orders", range(1000))
    assert old.stop() == 0

    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") == Counter(ids)


@pytest.mark.parametrize("after", [["bill"], ["bill", "index"]])
def test_a_renamed_receiver_runs_once_beside_its_old_self(project, after):
    start(project, "invoice")
    start(project, *after)

    ids = publish_many("orders", range(300))

    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") + project.counts("bill") == Counter(ids)


def test_the_log_says_once_what_was_taken_for_a_rename(project):
    consumers = [start(project, "invoice"), start(project, "bill"), start(project, "bill")]
    assert [each.stop() for each in consumers] == [0, 0, 0]

    text = "app.receivers.bill on orders is taken for a new name of app.receivers.invoice"
    assert [each.output.count(text) for each in consumers] == [0, 1, 0]


def test_a_rollback_holds_the_failures_of_an_added_receiver_until_it_is_back(project):
    assert start(project, "invoice").stop() == 0
    new = start(project, "invoice", "index")
    publish("orders", "index fails", id="a")
    new.wait_for_output("attempt 1")
    assert new.stop() == 0
    start(project, "invoice")
    wait_for(lambda: "held" in kinds_of_trouble())

    project.open_gate("mended")
    start(project, "invoice", "index")

    assert project.wait_until_settled().dead == 0
    assert project.counts("invoice") == project.counts("index") == {"a": 1}


def test_when_two_are_renamed_at_once_only_a_replay_risks_a_repeat(project):
    project.receivers(release("invoice", "index"))
    publish("orders", "index fails", id="a")
    project.burst()
    start(project, "bill", "search")
    assert project.wait_until_settled().dead == 1
    assert not project.notes("bill")

    pubsub("dead", "replay", "orders", "a")

    assert project.wait_until_settled().dead == 0
    assert project.counts("search") == {"a": 1}
