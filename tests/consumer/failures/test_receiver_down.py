"""A receiver that fails for every message, and failures that must not be taken for that."""

import time
from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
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
def test_a_dead_service_is_called_about_once_a_second_and_others_go_on(project, concurrency):
    project.receivers(MAIL + INDEX)
    consumer = project.consumer("--concurrency", concurrency)
    started = time.monotonic()
    ids = publish_many("orders", [{"n": n} for n in range(500)])

    wait_until_put_aside(project, 500)
    project.wait_for_notes(len(project.notes("refused")) + 2, "refused")

    assert project.counts("indexed") == Counter(ids)
    assert len(project.notes("refused")) <= 20 + (time.monotonic() - started)
    assert consumer.output.count("fails for every message") == 1
    assert consumer.output.count("Traceback") <= 14
    assert "app.receivers.mail fails for every message" in pubsub("status").out

    project.open_gate("back")
    assert project.wait_until_settled(timeout=10).dead == 0
    assert project.counts() == project.counts("indexed") == Counter(ids)
    called = project.counts("refused")
    assert {each["attempt"] for each in project.notes() if each["id"] not in called} == {1}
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

    assert len(project.notes("refused")) - before <= 8 + 2 * (time.monotonic() - started)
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


@pytest.mark.parametrize("where", ["body", "header"])
def test_one_tenants_bad_messages_hold_up_no_other_tenant(project, where):
    project.receivers("""
        @receiver(message_received)
        def hook(message, **kwargs):
            if (message.headers | message.data)["tenant"] == "bad":
                time.sleep(0.05)
                raise ConnectionError("their webhook is down")
            note(message)
    """)

    def of(tenant, n):
        tag = {"tenant": tenant}
        return Outgoing({"n": n} | tag) if where == "body" else Outgoing({"n": n}, headers=tag)

    publish_many("orders", [of("bad", n) for n in range(5000)])
    ids = publish_many("orders", [of("good", n) for n in range(100)])
    publish_many("orders", [of("bad", n) for n in range(5000)])
    project.consumer()

    project.wait_for_notes(100, timeout=15)  # The bad ones would take 500 s.
    ids += publish_many("orders", [of("good", n) for n in range(1000)])
    project.wait_for_notes(1100, timeout=15)
    assert project.counts() == Counter(ids)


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
    publish_many("orders", [{"type": "mail", "n": n} for n in range(300)])
    wait_until_put_aside(project, 300)

    publish("orders", {"type": "other"})
    project.wait_for_notes(1)
    project.wait_for_notes(len(project.notes("refused")) + 3, "refused")
    wait_until_put_aside(project, 300)

    assert len(project.notes("refused")) < 60


def test_an_outage_is_noticed_though_consumers_share_the_few_first_attempts(project):
    project.configure({"orders": {"RETRY_DELAY": 0.05, "RETRY_MAX_DELAY": 0.1}})
    project.receivers(MAIL)
    for _ in range(2):
        publish_many("orders", range(6))
        project.burst()

    project.consumer()

    wait_until_put_aside(project, 12)
    assert "the mail server is down" in pubsub("retry", "list", "orders").out.splitlines()[-1]


def test_a_slow_bad_tenant_in_among_the_others_goes_last(project):
    project.receivers("""
        @receiver(message_received)
        def hook(message, **kwargs):
            if message.data["tenant"] == "bad":
                time.sleep(0.1)
                raise ConnectionError("their webhook is down")
            note(message)
    """)
    publish_many("orders", [{"tenant": "bad" if n % 50 else "good", "n": n} for n in range(5000)])
    consumer = project.consumer()

    project.wait_for_notes(100, timeout=20)  # Ten bad ones before each would take 100 s.

    assert consumer.output.count("fails for every message") == 1


def test_what_is_put_aside_takes_nothing_of_the_rate_limit(project):
    project.configure({"orders": {"RATE_LIMIT": "100/h"}})
    project.receivers(MAIL)
    project.consumer()
    publish_many("orders", range(300))
    wait_until_put_aside(project, 300)

    project.open_gate("back")

    project.wait_for_notes(100 - len(project.notes("refused")) - 5)
