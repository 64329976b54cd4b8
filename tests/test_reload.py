import os
import signal
import time

import pytest

from reliable_pubsub import publish
from testbed.waiting import wait_for

VERSION = """
@receiver(message_received)
def handle(message, **kwargs):
    note(message, {!r})
    wait_at(message.data)
"""


def save_until(project, consumer, source, text):
    """Django's reloader misses a change made before its first look, so keep saving."""
    before, file = consumer.output.count(text), project.directory / "app/receivers.py"
    project.receivers(source)
    for _ in range(20):
        try:
            return wait_for(lambda: consumer.output.count(text) > before, 3)
        except TimeoutError:
            assert consumer.exit_code is None
            os.utime(file, (time.time(), time.time()))
    pytest.fail(f"Never saw {text!r}.")


def test_edits_take_effect_and_a_broken_one_waits_for_the_next(project):
    project.open_gate("open")
    project.receivers(VERSION.format("first"))
    consumer = project.consumer("--reload")
    publish("orders", "open", id="a")
    project.wait_for_notes(1, "first")

    save_until(project, consumer, "def broken(:", "Waiting for a change")
    assert "SyntaxError" in consumer.output
    assert project.status().consumers == []  # It left, so nobody waits for its lease.
    publish("orders", "open", id="b")
    save_until(project, consumer, VERSION.format("second"), "Ready")

    project.wait_for_notes(1, "second")
    assert (project.counts("first"), project.counts("second")) == ({"a": 1}, {"b": 1})


@pytest.mark.parametrize(
    ("kill", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)], ids=["term", "^C"]
)
def test_a_stop_lets_the_running_message_finish(project, kill, number):
    project.receivers(VERSION.format("handled"))
    consumer = project.consumer("--reload")
    publish("orders", "go")
    project.wait_for_notes(1)

    kill(consumer.pid, number)
    consumer.wait_for_output("Stopping")
    project.open_gate("go")

    assert consumer.wait_for_exit() == 0
    assert (project.status().finished, project.status().consumers) == (1, [])
    assert "Traceback" not in consumer.output
