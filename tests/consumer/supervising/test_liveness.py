import time

import pytest

from reliable_pubsub import publish
from tools.testbed.waiting import wait_for

STUCK_AFTER = 1.5
IMPATIENT = f"""
from reliable_pubsub.consumer import loop
loop.STUCK_AFTER = {STUCK_AFTER}

@receiver(message_received)
def handle(message, **kwargs):
    note(message)
    wait_at("handler")

@receiver(messages_recovered)
def observe(**kwargs):
    note(None, "stuck")
    wait_at("observer")
"""


@pytest.fixture
def alive(project):
    project.receivers(IMPATIENT)
    return project.directory / "alive"


def wait_for_a_touch(file, after):
    moment = time.time() + after
    wait_for(lambda: file.stat().st_mtime > moment, 30, "the file to be touched")


@pytest.mark.own_redis
def test_neither_a_slow_handler_nor_a_dead_redis_fails_the_probe(project, redis, alive):
    project.consumer("--liveness-file", str(alive))
    publish("orders", 1)
    project.wait_for_notes(1)
    wait_for_a_touch(alive, after=STUCK_AFTER)

    redis.kill()
    project.open_gate("handler")
    late = project.directory / "started-without-redis"
    project.start("run_consumer", "--liveness-file", str(late))
    wait_for(late.exists)

    wait_for_a_touch(late, after=STUCK_AFTER)
    wait_for_a_touch(alive, after=0)


def test_a_stuck_loop_fails_the_probe_until_it_moves_again(project, client, alive):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    client.rpush("msg_backup:orders", "1")
    consumer = project.consumer("--liveness-file", str(alive))
    project.wait_for_notes(1, "stuck")

    wait_for(lambda: time.time() - alive.stat().st_mtime > 3, 30, "the file to go stale")

    assert consumer.exit_code is None
    project.open_gate("observer")
    wait_for_a_touch(alive, after=0)


def test_a_file_that_cannot_be_written_stops_the_start(project):
    result = project.burst("--liveness-file", str(project.directory / "no/such/file"), code=1)
    assert "--liveness-file can't be written" in result.stderr


def test_a_file_that_can_no_longer_be_written_stops_no_message(project, alive):
    folder = project.directory / "run"
    folder.mkdir()
    consumer = project.consumer("--liveness-file", str(folder / "alive"))
    publish("orders", 1, id="a")
    project.wait_for_notes(1)

    folder.rename(project.directory / "gone")
    consumer.wait_for_output("The liveness file can't be touched")
    project.open_gate("handler")

    project.wait_until_settled()
    assert project.counts() == {"a": 1}
    folder.mkdir()
    wait_for((folder / "alive").exists)
