"""What a release has stored, the present code finishes, while that release goes on publishing."""

import signal
from collections import Counter
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import transaction

from reliable_pubsub import cancel, publish
from tests.support.shop import effects, on_servers, on_sqlite
from tests.upgrade import stored
from tests.upgrade.site import (
    from_each_release,
    pubsub,
    script,
    state_of,
    status,
    wait_until_nothing_is_left,
)

LATER_TIMERS = ("later-unsent", "later-sent", "later-in-redis")
OUTBOX_OF_0_2_0 = (
    stored.SENT_ROWS_AND_TIMERS,
    stored.UNSENT_ROW,
    stored.UNSENT_TIMERS_AND_CANCELLATIONS,
)


@pytest.fixture
def site(site_with_database):
    site_with_database.configure(stored.CHANNELS, stored.RECEIVERS)
    return site_with_database


def upgrade(site):
    call_command("migrate", "reliable_pubsub", verbosity=0)
    site.present.open_gate("upgraded")


@contextmanager
def still_publishing(released):
    timers = [] if released.version == "0.1.0" else [stored.ONE_ROUND_WITH_TIMERS]
    source = script(stored.ONE_ROUND, *timers, stored.UNTIL_ENOUGH)
    released.write("web.py", "from app.receivers import *\n" + source)
    publisher = released.start("shell", "-c", "import web")
    released.wait_for_notes(1, "round")
    yield
    released.open_gate("enough")
    assert publisher.wait_for_exit() == 0


def assert_each_ran_once(site, consumer):
    site.wait_until_handled(site.accepted())
    wait_until_nothing_is_left(*stored.CHANNELS)
    assert consumer.stop() == 0
    assert effects() == site.present.counts() == Counter(site.accepted())

    notes = site.present.notes()
    orders = [note["data"] for note in notes if note["channel"] == "orders"]
    live = [data["n"] for data in orders if data["key"] == "live"]
    assert live == list(range(len(site.present.notes("round"))))


def assert_no_timer_was_early(site):
    ran_at = {note["id"]: note["time"] for note in site.present.notes()}
    timers = [note for note in site.present.notes("timer") if note["id"] in ran_at]
    assert timers
    assert [note["id"] for note in timers if ran_at[note["id"]] < note["due"] - 0.002] == []


def assert_failures_kept_their_records(site, *ids):
    """The receiver that had succeeded doesn't run again, and the message is whole."""
    notes = {note["id"]: note for note in site.present.notes()}
    for id in ids:
        assert site.present.counts("first")[id] == 1
        assert (notes[id]["data"], notes[id]["headers"]) == (id, {"tenant": "acme"})


@on_servers
@from_each_release
def test_messages_rows_and_timers_are_neither_lost_nor_repeated(site, version):
    released, has_timers = site.release(version), version != "0.1.0"
    outbox = OUTBOX_OF_0_2_0 if has_timers else [stored.UNSENT_ROW]
    released.python(script(stored.MIGRATE, stored.MESSAGES, *outbox))
    [batches] = site.present.notes("batches")

    with still_publishing(released):
        upgrade(site)
        if has_timers:
            assert [cancel("withdrawn", id) for id in LATER_TIMERS] == [True] * 3
        # The release has seen these ids.
        publish("orders", {"key": "a"}, id="logged")
        publish("mail", "remembered", id="remembered")
        for index in (0, -1):
            publish("orders", {"key": "c"}, id=batches["orders"][index])
            publish("mail", 1, id=batches["mail"][index])
        consumer = site.present.consumer()

        assert "Reject: no" in pubsub("dead", "show", "orders", "dead")
        pubsub("dead", "replay", "orders", "--all")
        pubsub("dead", "replay", "mail", "--all")
        pubsub("retry", "now", "mail", "sleeping-mail")
        if has_timers:
            pubsub("retry", "now", "kept", "sleeping-kept")
        site.wait_until_handled(site.accepted())

    if has_timers:
        assert [state_of("timers", id) for id in LATER_TIMERS] == ["scheduled"] * 3
        with transaction.atomic():
            for id in LATER_TIMERS:
                cancel("timers", id)
        assert_no_timer_was_early(site)
    assert_each_ran_once(site, consumer)
    assert_failures_kept_their_records(site, "retrying-mail", "sleeping-mail", "dead-mail")
    orders = {note["id"]: note for note in site.present.notes() if note["channel"] == "orders"}
    in_order = [id for id, note in orders.items() if note["data"]["key"] == "b"]
    assert in_order == ["retrying", "parked-1", "parked-2", "backlog", "outbox"]
    assert orders["retrying"]["attempt"] > 1
    for id in ("dead", "retrying", "parked-1", "outbox"):
        assert orders[id]["headers"] == {"tenant": "acme"}


@on_sqlite
@from_each_release
def test_what_crashed_was_paused_or_was_put_aside_is_finished(site, version):
    site.configure(stored.CHANNELS, stored.RECEIVERS, LEASE=1)
    oldest = site.release("0.1.0")
    if version == "0.1.0":
        released, steps = oldest, [stored.MIGRATE, stored.OLDER_RECORDS]
    else:
        oldest.python(script(stored.MIGRATE, stored.OLDER_RECORDS))
        released, steps = site.release(version), [stored.MIGRATE, stored.PAUSES_AND_WORK_PUT_ASIDE]
    released.python(script(*steps, stored.FIRST_CRASH), code=-signal.SIGKILL)
    released.python(script(stored.NEXT_CRASH), code=-signal.SIGKILL)
    released.python(script(stored.KILLED_WITH_A_LEASE), code=-signal.SIGKILL)
    site.configure(stored.CHANNELS, stored.RECEIVERS)  # A short lease could run out under load.

    with still_publishing(released):
        upgrade(site)
        assert status("leased")["in_flight"] > 0
        consumer = site.present.consumer()
        pubsub("dead", "replay", "mail", "dead-older")
        pubsub("retry", "now", "mail", "sleeping-older")
        site.wait_until_handled([id for id in site.accepted() if id != "after-pause"])
        if version != "0.1.0":
            assert status("paused")["paused"] and "after-pause" not in site.present.counts()
            pubsub("resume", "paused")

    assert_each_ran_once(site, consumer)
    assert_failures_kept_their_records(site, "sleeping-older", "dead-older")
    attempts = {note["id"]: note["attempt"] for note in site.present.notes()}
    assert attempts["fatal-alone"] > 1
    assert attempts["beside-crash"] == 1
    if version != "0.1.0":
        assert [site.present.counts("first")[f"aside-{n}"] for n in range(15)] == [1] * 15


@pytest.mark.parametrize(
    ("database", "flushed"),
    [("sqlite", "before the first sweep"), ("postgres", "after a sweep")],
    indirect=["database"],
)
def test_a_flush_brings_back_kept_rows_and_outbox_timers_but_none_that_was_cancelled(
    site, redis, flushed
):
    site.release("0.2.0").python(script(stored.MIGRATE, *OUTBOX_OF_0_2_0))
    upgrade(site)
    assert [cancel("withdrawn", id) for id in LATER_TIMERS] == [True] * 3
    if flushed == "after a sweep":
        pubsub("relay", "--burst")

    redis.flush()
    consumer = site.present.consumer()

    # Nothing is promised for a timer that the release left in Redis alone.
    durable = [id for id in site.accepted() if not id.endswith("in-redis")]
    site.wait_until_handled(durable)
    assert [cancel("timers", id) for id in ("later-unsent", "later-sent")] == [True, True]
    cancel("timers", "later-in-redis")
    wait_until_nothing_is_left(*stored.CHANNELS)
    assert consumer.stop() == 0
    assert Counter(durable) <= effects() == site.present.counts() <= Counter(site.accepted())
    assert_no_timer_was_early(site)
