"""Receivers that raise: retries, dead letters, and the signals that observe them."""

import itertools
from collections import Counter

from reliable_pubsub import publish, publish_many
from reliable_pubsub.broker import inspection
from reliable_pubsub.conf import get_config
from tests.support.by_hand import counts, pubsub
from tools.testbed.waiting import wait_for


def gaps(notes, message_id):
    times = [note["time"] for note in notes if note["id"] == message_id]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_retries_back_off_with_jitter_however_rare_the_recovery_pass(project):
    options = {"MAX_ATTEMPTS": 5, "RETRY_DELAY": 0.05, "RETRY_MAX_DELAY": 0.3}
    project.configure({"orders": options}, RECOVERY_INTERVAL=3600, LEASE=3600)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            raise ValueError("no")
    """)
    consumer = project.consumer()
    ids = publish_many("orders", range(9))  # Ten would be taken for an outage.

    assert project.wait_until_settled().dead == 9

    notes = project.notes()
    for each in ids:
        assert [note["attempt"] for note in notes if note["id"] == each] == [1, 2, 3, 4, 5]
        for gap, least in zip(gaps(notes, each), [0.05, 0.1, 0.2, 0.24], strict=True):
            assert gap >= least - 0.002  # Redis counts whole milliseconds.
    for attempt, (least, most) in enumerate([(0.05, 0.0625), (0.1, 0.125), (0.2, 0.25)], 1):
        delays = planned_delays(consumer, attempt)
        assert least <= min(delays) < max(delays) <= most
    assert max(planned_delays(consumer, 4)) <= 0.3


def planned_delays(consumer, attempt):
    parts = consumer.output.split(f"attempt {attempt}; next attempt in ")[1:]
    assert len(parts) == 9
    return [float(part.split()[0]) for part in parts]


def test_retry_chooses_the_delay_reject_ends_it_and_exit_only_fails(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 2, "RETRY_DELAY": 3600}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            if message.id == "once" and message.attempt == 2:
                return
            raise {
                "once": Retry(after=0.2),
                "always": Retry(after=0),
                "rejected": Reject("no such order"),
                "exit": SystemExit(3),
            }[message.id]
    """)
    consumer = project.consumer()
    for each in ("once", "always", "rejected", "exit"):
        publish("orders", 1, id=each)

    wait_for(lambda: counts(project.status()) == (0, 0, 1, 2))

    assert project.counts() == {"once": 2, "always": 2, "rejected": 1, "exit": 1}
    assert gaps(project.notes(), "once")[0] >= 0.198
    assert "Reject: no such order" in pubsub("dead", "show", "orders", "rejected").out
    assert consumer.stop() == 0


def test_only_the_receiver_that_failed_runs_again_even_in_a_replay(project):
    project.configure({"orders": {"MAX_ATTEMPTS": 3, "RETRY_DELAY": 0.01}})
    project.receivers("""
        @receiver(message_received)
        def first(message, **kwargs):
            note(message, "first")

        @receiver(message_received)
        def second(message, **kwargs):
            note(message, "second")
            if not is_open("mended"):
                raise ValueError("out of stock")

        @receiver(message_received)
        async def third(message, **kwargs):
            note(message, "third")
    """)
    project.consumer()
    publish("orders", {"name": "Zoë"}, id="a", headers={"from": "shop"})

    assert project.wait_until_settled().dead == 1
    assert Counter(n["event"] for n in project.notes(None)) == {"first": 1, "second": 3, "third": 1}
    shown = " ".join(pubsub("dead", "show", "orders", "a").out.split())
    for part in (
        "Attempts: 3",
        "Receiver: app.receivers.second",
        "Succeeded: app.receivers.first, app.receivers.third",
        "Error: ValueError: out of stock",
        "Headers: {'from': 'shop'}",
        'Body: {"name":"Zoë"}',
        'in second raise ValueError("out of stock")',
    ):
        assert part in shown

    project.open_gate("mended")
    pubsub("dead", "replay", "orders", "a")

    assert project.wait_until_settled().dead == 0
    assert Counter(n["event"] for n in project.notes(None)) == {"first": 1, "second": 4, "third": 1}


def test_others_flow_and_are_trimmed_while_a_message_waits_for_its_retry(project):
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id == "failing" and not is_open("mended"):
                raise Retry(after=0.2)
            note(message)
    """)
    project.configure({"orders": {"HISTORY": 0, "MAX_ATTEMPTS": 9999}}, RECOVERY_INTERVAL=0.05)
    project.consumer()
    publish("orders", {"kept": True}, id="failing", headers={"a": "b"})
    ids = publish_many("orders", range(500))

    wait_for(lambda: inspection.states(get_config().select())[0].length == 0)
    assert project.counts() == Counter(ids)
    project.open_gate("mended")

    last = project.wait_for_notes(501)[-1]
    assert (last["id"], last["data"], last["headers"]) == ("failing", {"kept": True}, {"a": "b"})


def test_observers_hear_of_failures_and_recoveries_and_their_errors_change_nothing(project, client):
    plain = {"PLAIN_PUBSUB": True, "ID": ["n"], "MAX_ATTEMPTS": 2, "RETRY_DELAY": 0.01}
    project.configure({"orders": plain}, RECOVERY_INTERVAL=0.05)
    project.receivers("""
        import functools

        def broken(error, **kwargs):
            raise error

        for error in (RuntimeError("a broken observer"), SystemExit(), asyncio.CancelledError()):
            for each in (message_failed, message_dead, messages_recovered):
                each.connect(functools.partial(broken, error))

        @receiver(message_received)
        def handle(message, **kwargs):
            assert message.id != "1", "bad one"

        @receiver(message_failed, sender="orders")
        def on_failed(sender, message, exception, receiver, **kwargs):
            note(message, "failed", error=repr(exception), receiver=receiver.__name__)

        @receiver(message_dead)
        async def on_dead(sender, message, reason, **kwargs):
            note(message, "dead", reason=reason)

        @receiver(messages_recovered)
        def on_recovered(sender, count, reason, **kwargs):
            note(None, "recovered", found=[sender, count, reason])
    """)
    client.rpush("msg_backup:orders", '{"n": 1}', '{"n": 2}')
    consumer = project.consumer()
    project.wait_for_notes(1, "dead")
    client.rpush("msg_backup:orders", '{"n": 3}')
    project.wait_for_notes(2, "recovered")

    assert project.wait_until_settled().dead == 1
    assert [(n["attempt"], n["error"], n["receiver"]) for n in project.notes("failed")] == [
        (attempt, "AssertionError('bad one')", "handle") for attempt in (1, 2)
    ]
    assert [(n["id"], n["reason"]) for n in project.notes("dead")] == [
        ("1", "AssertionError: bad one")
    ]
    startup, later = [note["found"] for note in project.notes("recovered")]
    assert startup == ["orders", 2, "startup"]
    assert later in (["orders", 1, "interval"], ["orders", 1, "pause"])  # A busy machine pauses.
    assert consumer.stop() == 0
    assert consumer.output.count("RuntimeError: a broken observer") == 5
