"""A receiver that fails for every message, and failures that must not be taken for that."""

import time
from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many
from tests.support.by_hand import pubsub
from tests.support.marks import on_every_topology
from tests.support.shop import effects, on_postgres
from tools.testbed.waiting import wait_for

MAIL = """
    @receiver(message_received)
    def mail(message, **kwargs):
        if not is_open("back"):
            note(message, "refused")
            raise ConnectionError("the mail server is down")
        note(message)
"""
INDEX = """
    @receiver(message_received)
    def index(message, **kwargs):
        note(message, "indexed")
"""


def wait_until_put_aside(project, count):
    wait_for(lambda: sum(each.waiting for each in project.status().down) == count, 20)


@on_every_topology
@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_a_dead_service_is_called_twenty_times_a_second_at_most_and_others_go_on(
    project, concurrency
):
    project.receivers(MAIL + INDEX)
    consumer = project.consumer("--concurrency", concurrency)
    started = time.monotonic()
    ids = publish_many("orders", [{"n": n} for n in range(500)])

    wait_until_put_aside(project, 500)
    project.wait_for_notes(len(project.notes("refused")) + 2, "refused")

    assert project.counts("indexed") == Counter(ids)
    assert len(project.notes("refused")) <= 20 + 20 * (time.monotonic() - started)
    assert consumer.output.count("fails for every message") == 1
    assert consumer.output.count("Traceback") <= 14
    assert "app.receivers.mail fails for every message" in pubsub("status").out

    project.open_gate("back")
    assert project.wait_until_settled(timeout=10).dead == 0
    assert project.counts() == project.counts("indexed") == Counter(ids)
    assert sum(each["attempt"] > 1 for each in project.notes()) <= 14  # Before it counted as down.
    assert "working again" in consumer.output


def test_keys_keep_their_order_and_their_attempts_through_an_outage_and_a_restart(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"], "MAX_ATTEMPTS": 3}})
    project.receivers(MAIL)
    first = project.consumer()
    ids = publish_many("orders", [{"key": n % 50, "n": n} for n in range(500)])
    wait_until_put_aside(project, 50)
    assert first.stop() == 0
    before, started = len(project.notes("refused")), time.monotonic()

    project.consumer(), project.consumer()
    project.wait_for_notes(before + 8, "refused")

    assert len(project.notes("refused")) - before <= 50 + (time.monotonic() - started)
    project.open_gate("back")
    assert project.wait_until_settled(timeout=10).dead == 0
    assert project.counts() == Counter(ids)
    for key in range(50):
        ran = [each["data"]["n"] for each in project.notes() if each["data"]["key"] == key]
        assert ran == list(range(key, 500, 50))


def test_probes_use_attempts_no_faster_than_retries_would(project):
    project.configure({"orders": {"RETRY_DELAY": 3600, "MAX_ATTEMPTS": 2}})
    project.receivers(MAIL)
    project.consumer()
    publish_many("orders", range(10))

    project.wait_for_notes(13, "refused")

    assert project.status().dead == 0


def test_messages_that_always_fail_still_end_as_dead_letters(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 1}})
    project.receivers(MAIL)
    project.consumer()
    publish_many("orders", range(12))

    assert project.wait_until_settled().dead == 12


PICKY = """
    @receiver(message_received)
    def hook(message, **kwargs):
        if message.data == "bad":
            note(message, "refused")
            raise ConnectionError("their webhook is down")
        note(message)
"""


def test_a_burst_runs_the_good_messages_behind_a_bad_crowd(project):
    project.receivers(PICKY.replace('message.data == "bad"', "not 12 <= message.data < 112"))
    ids = publish_many("orders", range(124))[12:112]

    project.burst()

    assert project.counts() == Counter(ids)


def test_a_few_good_messages_among_many_bad_ones_all_run_and_fill_no_log(project):
    project.receivers(PICKY)
    ids = publish_many("orders", ["bad" if n % 30 else "good" for n in range(1, 150)])
    consumer = project.consumer()

    project.wait_for_notes(4)

    assert project.counts() == Counter(ids[29::30])
    assert consumer.output.count("fails for every message") == 1


def test_the_newest_message_is_tried_first(project):
    project.receivers(PICKY)
    project.consumer()
    publish_many("orders", ["bad"] * 2000)
    wait_for(lambda: project.status().backlog == 0)

    publish("orders", "good")

    project.wait_for_notes(1, timeout=10)  # In their turn, the others would take 100 s.


def test_skipped_events_dont_hide_that_a_receiver_is_back(project):
    project.write("kinds.py", "import dataclasses\n@dataclasses.dataclass\nclass Paid: pass")
    listed = "RELIABLE_PUBSUB['CHANNELS']['orders']['EVENTS'] = ['kinds.Paid']"
    project.configure(extra=listed)
    project.receivers(MAIL)
    project.consumer()
    publish_many("orders", [{"type": "Paid"}] * 12)
    wait_until_put_aside(project, 12)

    project.open_gate("back")

    wait_for(lambda: publish("orders", {"type": "Other"}) and len(project.notes()) == 12, 10)


def test_a_groups_probes_take_a_tenth_of_the_rate_limit_at_most(project):
    project.configure(
        {
            "orders": {"RATE_LIMIT": "20/s", "RETRY_DELAY": 3600},
            "slow": {"RATE_LIMIT": "200/h", "RETRY_DELAY": 3600},
        }
    )
    project.receivers(MAIL)
    for channel in ("slow", "orders"):
        publish_many(channel, range(10))
    project.consumer()
    wait_for(lambda: project.status("slow").down and project.status().down)
    project.consumer(), project.consumer()

    def calls(channel):
        return [each["time"] for each in project.notes("refused") if each["channel"] == channel]

    wait_for(lambda: len(calls("orders")) >= 14)
    assert calls("orders")[13] - calls("orders")[10] > 2
    assert len(calls("slow")) == 10


def test_the_halves_of_a_failed_batch_count_towards_the_rate_limit(project):
    project.configure({"orders": {"RATE_LIMIT": "50/h"}})
    project.receivers("""
        @receiver(batch_received, size=20)
        def index(messages, **kwargs):
            for each in messages:
                note(each, "passed")
            assert all(each.data for each in messages)
    """)
    publish_many("orders", [n % 7 for n in range(20)])
    consumer = project.consumer()

    project.wait_for_notes(50, "passed")

    assert consumer.stop() == 0
    assert len(project.notes("passed")) == 50


@pytest.mark.parametrize("options", [{}, {"ORDERING_KEY": ["key"]}])
def test_under_a_rate_limit_halving_still_finds_the_culprit(project, options):
    project.configure({"orders": {"RATE_LIMIT": "500/s", "MAX_ATTEMPTS": 1} | options})
    project.receivers("""
        @receiver(batch_received, size=20)
        def index(messages, **kwargs):
            assert all(each.data["n"] != 7 for each in messages)
            for each in messages:
                note(each)
    """)
    publish_many("orders", [{"key": n % 2, "n": n} for n in range(20)])
    project.consumer()

    assert project.wait_until_settled().dead == 1
    ran = [each["data"]["n"] for each in project.notes()]
    assert sorted(ran) == [n for n in range(20) if n != 7]
    if options:
        assert [n for n in ran if n % 2] == sorted(n for n in ran if n % 2)


@pytest.mark.parametrize("raised", ["Reject('no')", "Retry(after=3600)"])
def test_a_receiver_that_decides_for_itself_is_called_for_every_message(project, raised):
    project.receivers(f"""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            raise {raised}
    """)
    ids = publish_many("orders", range(40))

    project.burst()

    assert project.counts() == Counter(ids)


@on_postgres
def test_under_the_log_the_whole_message_waits(shop):
    shop.configure({"orders": {"DB_LOG": True}})
    shop.receivers(
        """
    @receiver(message_received)
    def invoice(message, **kwargs):
        Effect.objects.create(name=message.id)
"""
        + MAIL
    )
    shop.project.consumer()
    ids = publish_many("orders", range(100))
    wait_until_put_aside(shop.project, 100)
    assert not effects()

    shop.project.open_gate("back")

    shop.project.wait_until_settled(timeout=10)
    assert effects() == shop.project.counts() == Counter(ids)


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("channel", ["orders", "other"])
def test_slow_retries_and_fresh_messages_share_the_time(project, concurrency, channel):
    project.configure({"orders": {}, "other": {}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            took = 0.2 if message.data == "bad" and message.attempt > 1 else 0.005
            time.sleep(took)
            note(message, message.data, took=took)
            if message.data == "bad":
                raise Retry(after=0)
    """)
    publish_many("orders", ["bad"] * 20)
    project.consumer("--concurrency", str(concurrency))
    project.wait_for_notes(22, "bad")
    publish_many(channel, ["good"] * 300 * concurrency)

    good = project.wait_for_notes(300 * concurrency, "good")

    start, end = good[0]["time"], good[-1]["time"]
    retried = sum(each["took"] for each in project.notes("bad") if start < each["time"] <= end)
    assert 0.15 < retried / concurrency / (end - start) < 0.65


def test_a_message_that_kills_the_process_is_not_retried_for_a_day(project):
    project.configure(LEASE=0.3, RECOVERY_INTERVAL=0.05)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            os._exit(9)
    """)
    publish("orders", 1)

    for _ in range(4):
        assert project.start("run_consumer").wait_for_exit() == 9
    project.consumer()

    assert project.wait_until_settled().dead == 1
    assert len(project.notes()) == 4


def test_a_message_that_hangs_the_process_is_not_retried_for_a_day(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.1, "RETRY_MAX_DELAY": 0}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            wait_at("never")
    """)
    publish("orders", 1)

    for dead in (0, 0, 0, 1):
        assert project.start("run_consumer").wait_for_exit() == 75
        assert project.status().dead == dead


def test_a_success_that_did_not_need_the_service_costs_few_calls(project):
    project.receivers(MAIL.replace('not is_open("back")', 'message.data["type"] == "mail"'))
    project.consumer()
    started = time.monotonic()
    publish_many("orders", [{"type": "mail", "n": n} for n in range(300)])
    wait_until_put_aside(project, 300)

    publish("orders", {"type": "other"})
    project.wait_for_notes(1)
    project.wait_for_notes(len(project.notes("refused")) + 3, "refused")
    wait_until_put_aside(project, 300)

    assert len(project.notes("refused")) < 30 + 20 * (time.monotonic() - started)


def test_an_outage_is_noticed_though_consumers_share_the_few_first_attempts(project):
    project.configure({"orders": {"RETRY_DELAY": 0.05, "RETRY_MAX_DELAY": 0.1}})
    project.receivers(MAIL)
    for _ in range(2):
        publish_many("orders", range(6))
        project.burst()

    project.consumer()

    wait_until_put_aside(project, 12)
    assert "the mail server is down" in pubsub("retry", "list", "orders").out.splitlines()[-1]


def test_what_is_put_aside_takes_nothing_of_the_rate_limit(project):
    project.configure({"orders": {"RATE_LIMIT": "100/h"}})
    project.receivers(MAIL)
    project.consumer()
    publish_many("orders", range(300))
    wait_until_put_aside(project, 300)

    project.open_gate("back")

    wait_for(lambda: len(project.notes()) + len(project.notes("refused")) == 100)
