"""ORDERING_KEY: a key's messages run one at a time and in order."""

import itertools
import json
from collections import Counter
from io import StringIO

import pytest
from django.core.management import call_command

from reliable_pubsub import publish, publish_many
from tools.testbed.waiting import wait_for

ORDERED = {"ORDERING_KEY": ["key"]}

FAILS_UNTIL_MENDED = """
    @receiver(message_received)
    def handle(message, **kwargs):
        if message.data.get("bad") and not is_open("mended"):
            note(message, "failed")
            raise ValueError("not yet")
        note(message)
"""


def messages(numbers, keys):
    return [{"key": n % keys, "n": n} for n in numbers]


def numbers_of(key, notes):
    return [note["data"]["n"] for note in notes if note["data"]["key"] == key]


def pubsub(*args):
    call_command("pubsub", *args, stdout=(output := StringIO()))
    return output.getvalue()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_different_keys_run_side_by_side_and_each_runs_alone(project, kind):
    project.configure({"orders": ORDERED})
    waiting = "await " if kind == "async def" else ""
    project.receivers(f"""
        all_keys = {"asyncio" if waiting else "threading"}.Barrier(5)

        @receiver(message_received)
        {kind} handle(message, **kwargs):
            note(message, "started")
            {waiting}all_keys.wait()
            note(message)
    """)
    # Each key's messages lie together, so that a batch is full of one key.
    publish_many("orders", sorted(messages(range(200), 5), key=lambda each: each["key"]))
    project.consumer("--concurrency", "20")

    project.wait_until_settled()

    for key in range(5):
        runs = [
            (n["data"]["n"], n["event"]) for n in project.notes(None) if n["data"]["key"] == key
        ]
        assert runs == list(itertools.product(range(key, 200, 5), ["started", "handled"]))


def test_order_holds_through_crashes_and_restarts(project):
    project.configure({"orders": ORDERED}, LEASE=2)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            fate = {100: signal.SIGKILL, 300: signal.SIGTERM}.get(message.data["n"])
            if fate and not is_open(fate):
                (HERE / f"gate-{fate}").touch()
                os.kill(os.getpid(), fate)
            time.sleep(0.002)
    """)
    consumers = [project.start("run_consumer", "--concurrency", "3") for _ in range(2)]
    for consumer in consumers:
        consumer.wait_for_output("Ready")
    publish_many("orders", messages(range(600), 8))

    assert sorted(consumer.wait_for_exit() for consumer in consumers) == [-9, 0]
    project.consumer("--concurrency", "3")
    project.wait_until_settled()

    for key in range(8):
        runs = numbers_of(key, project.notes())
        # A crash may repeat a key's running message, but never one before it.
        assert [n for n, _ in itertools.groupby(runs)] == list(range(key, 600, 8))
        assert len(runs) <= 75 + 1
    assert numbers_of(4, project.notes()).count(100) == 2


def test_order_holds_across_the_backup_list_live_bodies_and_publish(project, client):
    plain = {"PLAIN_PUBSUB": True, "ID": ["n"], "RETRY_DELAY": 0.01, "RETRY_MAX_DELAY": 0.02}
    project.configure({"orders": ORDERED | plain | {"MAX_ATTEMPTS": 10_000}}, RECOVERY_INTERVAL=60)
    project.receivers(FAILS_UNTIL_MENDED)
    publish_many("orders", [each | {"bad": True} for each in messages(range(3), 3)])
    client.rpush("msg_backup:orders", *map(json.dumps, messages(range(3, 30), 3)))
    for _ in range(2):
        project.consumer("--concurrency", "4")

    for each in messages(range(30, 90), 3):
        if each["n"] % 4 != 0:
            client.rpush("msg_backup:orders", json.dumps(each))
        if each["n"] % 4 != 2:
            client.publish("orders", json.dumps(each))
        if each["n"] % 4 == 0:  # With no backup, only its arrival gives it a place in the order.
            wait_for(lambda n=each["n"]: project.status().published == n + 1)
    wait_for(lambda: project.status().published == 90, what="every body to be admitted")
    publish_many("orders", messages(range(90, 99), 3))
    assert project.notes() == []
    project.open_gate("mended")

    project.wait_until_settled()
    for key in range(3):
        assert numbers_of(key, project.notes()) == list(range(key, 99, 3))


def test_100000_messages_parked_behind_a_failure_cost_other_keys_nothing(project, client):
    project.configure({"orders": ORDERED | {"RETRY_DELAY": 600}})
    project.receivers(FAILS_UNTIL_MENDED)
    project.consumer()

    def cost_of_another_key():
        """Count Redis's commands, those inside scripts too: unlike time, load doesn't move it."""
        before, done = client.info("stats")["total_commands_processed"], len(project.notes())
        publish_many("orders", [{"key": "other", "n": n} for n in range(200)])
        notes = project.wait_for_notes(done + 200)[done:]
        assert numbers_of("other", notes) == list(range(200))
        return client.info("stats")["total_commands_processed"] - before

    alone = cost_of_another_key()
    publish_many("orders", [{"key": "stuck", "bad": True}] + [{"key": "stuck"}] * 100_000)
    wait_for(lambda: project.status().parked == 100_000, 90, "the messages to be parked")

    assert cost_of_another_key() < 2 * alone
    assert len(project.notes("failed")) == 1
    [row] = json.loads(pubsub("status", "--json"))
    assert (row["blocked_keys"], row["blocked"]) == (1, [{"key": "stuck", "parked": 100_000}])
    assert "'stuck' (100,000 behind it)" in pubsub("status")


def test_a_dead_letter_lets_its_key_go_on_and_can_be_replayed(project):
    project.configure({"orders": ORDERED | {"MAX_ATTEMPTS": 3, "RETRY_DELAY": 0.01}})
    project.receivers(FAILS_UNTIL_MENDED)
    publish("orders", {"key": "a", "n": 0, "bad": True}, id="bad")
    publish_many("orders", [{"key": "a", "n": n} for n in (1, 2)])
    consumer = project.consumer("--concurrency", "4")

    row = project.wait_until_settled()

    assert (row.dead, row.parked, row.blocked_keys) == (1, 0, 0)
    assert numbers_of("a", project.notes(None)) == [0, 0, 0, 1, 2]

    project.open_gate("mended")
    pubsub("dead", "replay", "orders", "bad")

    assert project.wait_until_settled().dead == 0
    assert numbers_of("a", project.notes()) == [1, 2, 0]
    assert consumer.stop() == 0


def test_switching_order_on_with_a_backlog_loses_nothing(project):
    ids = publish_many("orders", messages(range(100), 4))
    project.configure({"orders": ORDERED})
    ids += publish_many("orders", messages(range(100, 200), 4))

    project.burst("--concurrency", "4")

    assert project.counts() == Counter(ids)
    # The older messages have no key, so they share one.
    assert [n["data"]["n"] for n in project.notes() if n["data"]["n"] < 100] == list(range(100))
    for key in range(4):
        newer = [n for n in numbers_of(key, project.notes()) if n >= 100]
        assert newer == list(range(100 + key, 200, 4))


def test_switching_order_off_with_messages_parked_loses_nothing(project, client):
    retries = {"RETRY_DELAY": 0.05, "RETRY_MAX_DELAY": 0.05, "MAX_ATTEMPTS": 10_000}
    project.configure({"orders": ORDERED | retries})
    project.receivers(FAILS_UNTIL_MENDED)
    ids = publish_many("orders", [each | {"bad": True} for each in messages(range(100), 4)])
    consumer = project.consumer()
    wait_for(lambda: project.status().parked == 96, what="the messages to be parked")
    assert consumer.stop() == 0
    ids += publish_many("orders", messages(range(100, 150), 4))

    project.configure({"orders": retries})
    ids += publish_many("orders", messages(range(150, 200), 4))
    project.open_gate("mended")
    project.consumer("--concurrency", "4")

    row = project.wait_until_settled()
    assert project.counts() == Counter(ids)
    assert (row.parked, row.blocked_keys, client.keys("*:queue:*")) == (0, 0, [])


def test_status_names_live_consumers_whose_settings_disagree(project):
    project.configure({"orders": ORDERED})
    ordered = project.consumer()
    assert project.status().disagreements == {}
    project.configure({"orders": {}})
    unordered = project.consumer()

    [(option, values)] = project.status().disagreements.items()

    by_pid = {int(name.split("-")[-2]): value for name, value in values.items()}
    assert (option, by_pid) == ("ORDERING_KEY", {ordered.pid: ["key"], unordered.pid: None})
    assert "disagree on ORDERING_KEY" in pubsub("status")
    assert ordered.stop() == 0
    assert project.status().disagreements == {}


def test_trimming_goes_on_past_messages_parked_behind_a_failing_key(project, client):
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data["key"] == "bad":
                if not is_open("mended"):
                    raise Retry(after=0.05)
                note(message)
    """)
    project.configure({"orders": {"ORDERING_KEY": ["key"], "HISTORY": 10, "MAX_ATTEMPTS": 10**6}})
    keys = ["bad" if n % 4 == 0 else n for n in range(2000)]
    ids = publish_many("orders", [{"key": key, "n": n} for n, key in enumerate(keys)])
    project.consumer()

    wait_for(lambda: client.xlen("pubsub:v1:{orders}:stream") <= 20, 10)  # With some parked ones.
    project.open_gate("mended")

    project.wait_until_settled()
    assert [(note["id"], note["data"]["n"]) for note in project.notes()] == [
        (ids[n], n) for n in range(0, 2000, 4)
    ]
    assert client.keys("*:records") == client.keys("*:copies") == []
