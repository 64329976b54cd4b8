"""At full speed a consumer has a fetch under way while it runs the batch before."""

from collections import Counter

import pytest

from reliable_pubsub import publish_many
from tools.testbed.proxy import Proxy
from tools.testbed.waiting import wait_for

COUNT, MIDDLE = 30_000, 20_000

# Cheap enough to reach the largest batches, which note() is not.
RECEIVERS = f"""
    runs = os.open(HERE / "runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    @receiver(message_received)
    def handle(message, **kwargs):
        os.write(runs, b"%d\\n" % message.data)
        if message.data == {MIDDLE}:
            note(message, "middle")
            wait_at("go")
"""


def runs(project):
    return list(map(int, (project.directory / "runs").read_bytes().split()))


@pytest.fixture
def backlog(project):
    project.receivers(RECEIVERS)
    publish_many("orders", range(COUNT))


def test_a_slow_message_leaves_both_batches_acknowledged_or_given_back(project, backlog):
    project.configure(LEASE=1)
    consumer = project.consumer()
    project.wait_for_notes(1, "middle")
    wait_for(lambda: project.status().in_flight == 1)
    assert project.status().finished == MIDDLE

    consumer.kill()
    project.open_gate("go")
    project.consumer()

    project.wait_until_settled()
    assert Counter(runs(project)) == Counter([*range(COUNT), MIDDLE])


def test_a_lost_reply_repeats_nothing(project, redis, backlog):
    project.open_gate("go")
    with Proxy(redis.port) as proxy:
        proxy.lose_next_reply(b"\xcd\x3a\x98")  # Position 15,000, as MessagePack names it.
        project.configure(extra=f"RELIABLE_PUBSUB['REDIS'] = {proxy.url!r}")
        project.consumer()

        project.wait_until_settled()

    assert proxy.lost_replies == 1
    assert Counter(runs(project)) == Counter(range(COUNT))


def test_a_stop_repeats_nothing(project, backlog):
    project.open_gate("go")
    project.receivers(RECEIVERS.replace('wait_at("go")', "os.kill(os.getpid(), signal.SIGTERM)"))

    assert project.start("run_consumer").wait_for_exit() == 0
    assert project.status().in_flight == 0
    project.burst()

    assert Counter(runs(project)) == Counter(range(COUNT))


def test_a_lone_consumer_keeps_the_order_after_a_short_stall(project, backlog):
    # Keeping the interpreter lock makes the give-back come before the next batch is read.
    stall = "__import__('ctypes').PyDLL(None).usleep(150_000); time.sleep(0.01)"
    project.receivers(RECEIVERS.replace('wait_at("go")', stall))

    project.burst()

    assert runs(project) == list(range(COUNT))
