"""Messages that can't be read, that kill the process, or whose handler never ends."""

import signal
from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.broker import admission
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.records import Entry
from tests.support.by_hand import counts, pubsub
from tools.testbed.waiting import wait_for

NESTED = b"[" * 500_000 + b"]" * 500_000  # Too deep for a whole stack, as Python 3.14 allows.


def test_an_unreadable_body_is_a_dead_letter_at_once_with_its_cause(project):
    project.write(
        "app/schemas.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Order:
            total: int

            def __post_init__(self):
                1 / self.total
        """,
    )
    project.configure(
        {"orders": {}, "notes": {"FORMAT": "text"}, "typed": {}},
        extra="RELIABLE_PUBSUB['CHANNELS']['typed'] = {'SCHEMA': 'app.schemas.Order'}",
    )
    cases = [
        ("orders", b'{"cut": ', "truncated"),
        ("orders", b"", "truncated"),
        ("orders", b"{'a': 1}", "malformed"),
        ("orders", NESTED, "RecursionError"),
        ("notes", b"caf\xe9", "UnicodeDecodeError"),
        ("typed", b'{"total": "1"}', "Expected `int`, got `str` - at `$.total`"),
        ("typed", b'{"total": 0}', "ZeroDivisionError"),
        ("typed", b'{"total": 1, "more": %b}' % NESTED, "RecursionError"),
    ]
    for number, (channel, body, _) in enumerate(cases):
        admission.admit(get_config().channel(channel), [Entry(str(number), body)])
    good = [publish("orders", 1), publish("notes", "a"), publish("typed", {"total": 1})]

    project.burst()

    assert project.counts() == Counter(good)
    for number, (channel, body, cause) in enumerate(cases):
        lines = pubsub("dead", "show", channel, str(number)).out.splitlines()
        shown = {line[:11].strip(): line[11:] for line in lines}
        assert cause in shown["Error:"]
        assert shown["Attempts:"] == "1"
        assert shown["Body:"] == body.decode(errors="backslashreplace")


@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_a_message_that_kills_the_process_ends_dead_and_its_neighbours_do_not(project, concurrency):
    project.configure({"orders": {"MAX_ATTEMPTS": 3}}, LEASE=1)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id == "killer":
                note(message, "killing")
                os.kill(os.getpid(), signal.SIGKILL)
            note(message)
    """)
    # Far enough in for the prefetch to have grown.
    items = [*range(100), Outgoing(0, id="killer"), *range(100)]
    innocent = set(publish_many("orders", items)) - {"killer"}
    # Each stays idle until one before it dies, so that the leases run out side by side.
    consumers = [project.start("run_consumer", "--concurrency", concurrency) for _ in range(4)]

    assert project.wait_until_settled(timeout=60).dead == 1

    assert project.counts("killing") == {"killer": 3}
    assert Counter(each.exit_code for each in consumers) == {-signal.SIGKILL: 3, None: 1}
    assert set(project.counts()) == innocent
    assert {note["attempt"] for note in project.notes()} == {1}
    shown = " ".join(pubsub("dead", "show", "orders", "--all").out.split())
    assert "Id: killer" in shown and "Attempts: 3" in shown and "process died" in shown


def test_a_handler_that_runs_for_many_leases_runs_once(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": None}}, LEASE=0.8, RECOVERY_INTERVAL=0.05)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, "started")
            time.sleep(2.5)
            note(message)
    """)
    project.start("run_consumer")
    project.start("run_consumer")
    wait_for(lambda: (row := project.status()) and len(row.consumers) == 2, 30)
    publish("orders", 1, id="slow")

    project.wait_until_settled()

    assert project.counts("started") == project.counts() == {"slow": 1}


def test_a_stuck_handler_is_logged_and_counted_and_its_process_exits(project):
    options = {"HANDLER_TIMEOUT": 0.5, "MAX_ATTEMPTS": 2, "RETRY_DELAY": 0}
    project.configure({"orders": options})
    project.receivers("""
        def never_return():
            threading.Event().wait()

        @receiver(message_received)
        def quick(message, **kwargs):
            note(message, "quick")

        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id == "stuck":
                note(message, "stuck")
                never_return()
            note(message)
    """)
    ids = publish_many("orders", [*range(50), Outgoing(0, id="stuck"), *range(50)])

    first = project.start("run_consumer")
    assert first.wait_for_exit() == 75
    assert "HANDLER_TIMEOUT" in first.output and "in never_return" in first.output
    row = project.status()
    assert (counts(row), row.consumers) == ((50, 0, 1, 0), [])

    assert project.start("run_consumer").wait_for_exit() == 75
    if project.status().backlog:  # The retry may come before the rest.
        project.burst()
    assert counts(project.status()) == (0, 0, 0, 1)
    assert [note["attempt"] for note in project.notes("stuck")] == [1, 2]
    assert project.counts() == Counter(set(ids) - {"stuck"})
    assert {note["attempt"] for note in project.notes()} == {1}
    shown = " ".join(pubsub("dead", "show", "orders", "stuck").out.split())
    assert "Attempts: 2" in shown and "HandlerTimeout" in shown and "in never_return" in shown
    assert "Receiver: app.receivers.handle" in shown
    assert project.counts("quick") == Counter(ids)


@pytest.mark.parametrize(("kind", "pause"), [("def", "time"), ("async def", "await asyncio")])
def test_the_others_finish_before_a_stuck_handler_takes_the_process_down(project, kind, pause):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.3}, "reports": {}})
    project.receivers(f"""
        @receiver(message_received)
        {kind} handle(message, **kwargs):
            note(message, "started")
            while not is_open(message.id):
                {pause}.sleep(0.005)
            note(message)
    """)
    publish("reports", 1, id="slow")
    consumer = project.consumer("--concurrency", "2")
    project.wait_for_notes(1, "started")
    publish("orders", 1, id="stuck")
    consumer.wait_for_output(", in handle\n")
    assert counts(project.status()) == (0, 1, 0, 0)  # So no peer can run it yet.

    project.open_gate("slow")

    assert consumer.wait_for_exit() == 75
    assert project.counts() == {"slow": 1}
    assert counts(project.status("reports")) == (0, 0, 0, 0)
    assert counts(project.status()) == (0, 0, 1, 0)


def test_an_observer_that_waits_for_the_stuck_handler_does_not_keep_the_process_alive(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.2}})
    project.receivers("""
        lock = threading.Lock()

        @receiver([message_received, message_failed])
        def hold_for_ever(**kwargs):
            with lock:
                threading.Event().wait()
    """)
    publish_many("orders", [1])

    assert project.start("run_consumer").wait_for_exit() == 75


def test_a_handler_stuck_with_the_interpreter_lock_is_shown_and_its_process_exits(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.2}}, LEASE=1)
    project.receivers("""
        import re

        @receiver(message_received)
        def backtrack(**kwargs):
            re.match(r"(a+)+$", "a" * 100 + "!")
    """)
    publish_many("orders", [1])

    consumer = project.start("run_consumer")

    assert consumer.wait_for_exit(20) == 1
    assert "in backtrack" in consumer.output
