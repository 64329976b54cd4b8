"""What a killed or paused consumer leaves behind, who takes it over, and how soon."""

import time

import pytest

from reliable_pubsub import publish, publish_many, recover_lost_messages
from reliable_pubsub.broker import upkeep
from reliable_pubsub.conf import get_config
from tests.support.by_hand import EXPIRED, Puppet
from tests.support.in_process import drain, ids_of
from tests.support.slow_collector import COLLECT_SLOWLY, wait_until_paused_in_the_collector
from tools.testbed.proxy import Proxy
from tools.testbed.waiting import wait_for

LIST = "msg_backup:orders"
PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["orderId"]}
NEVER = 3600


def push(client, numbers):
    client.rpush(LIST, *(f"orderId:{n}" for n in numbers))


def assert_repeats_only_the_last_moments(project, ids, pid, running):
    counts = project.counts()
    own = [note for note in project.notes() if note["pid"] == pid]
    repeated = [note for note in own if counts[note["id"]] > 1]
    assert (set(counts), max(counts.values())) == (set(ids), 2)
    assert counts.total() == len(ids) + len(repeated)
    assert repeated == own[-len(repeated) :]
    assert repeated[-1]["id"] == running
    # Between the ends, since the machine may stall just before or after either one.
    times = [note["time"] for note in repeated[1:-1]]
    assert max(times, default=0) - min(times, default=0) < 0.02


def test_a_pause_past_the_lease_repeats_only_what_had_just_run(project):
    project.configure(LEASE=1)
    project.receivers(f"""{COLLECT_SLOWLY}
@receiver(message_received)
def handle(message, **kwargs):
    note(message)
    if message.data == 1000 and not is_open("paused"):
        collect_slowly()
""")
    ids = publish_many("orders", range(2000))
    paused = project.consumer()
    wait_until_paused_in_the_collector(project)
    project.consumer()
    project.wait_until_settled()
    project.open_gate("go")
    paused.wait_for_output("went to other consumers")

    assert paused.stop() == 0
    assert_repeats_only_the_last_moments(project, ids, paused.pid, ids[1000])


@pytest.mark.parametrize("is_flushed", [False, True])
def test_the_news_of_a_lost_lease_is_repeated_until_it_arrives(project, redis, is_flushed):
    publish("orders", 1)
    consumer = Puppet()
    done = consumer.take(1, lease=EXPIRED)
    redis.flush() if is_flushed else upkeep.free(get_config().channel("orders"), "main")

    lost, resent = [consumer.exchange(done=done, confirmed=1) for _ in range(2)]
    after = consumer.exchange(confirmed=3)

    news = [(each.unknown, each.never_joined) for each in (lost, resent, after)]
    assert news == [(True, is_flushed), (True, is_flushed), (False, False)]


def test_kill_9_in_the_middle_of_a_list_of_2000_loses_nothing(project, client):
    project.configure({"orders": PLAIN}, LEASE=1)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            if message.id == "1000" and not is_open("killed"):
                (HERE / "gate-killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    push(client, range(2000))
    first = project.start("run_consumer")
    assert first.wait_for_exit() == -9
    assert len(project.notes()) == 1001

    project.consumer()
    wait_for(lambda: not client.exists(LIST))

    assert project.wait_until_settled().dead == 0
    assert_repeats_only_the_last_moments(project, [*map(str, range(2000))], first.pid, "1000")


def test_kill_9_between_admitting_and_removing_repeats_nothing(project, client):
    project.configure({"orders": PLAIN})
    push(client, range(2000))

    project.python(
        """
        from reliable_pubsub.broker import backup

        backup.remove = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
        recover_lost_messages()
        """,
        code=-9,
    )

    assert 0 < project.status(group=None).backlog < client.llen(LIST) == 2000
    assert ids_of(drain()) == list(map(str, range(2000)))


@pytest.mark.parametrize("successor", ["peer", "replacement"])
def test_a_killed_consumers_message_runs_again_within_the_lease_and_two_seconds(project, successor):
    project.configure(LEASE=2, RECOVERY_INTERVAL=NEVER)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, "started")
            wait_at("go")
    """)
    first = project.consumer()
    publish("orders", 1)
    project.wait_for_notes(1, "started")
    if successor == "peer":
        second = project.consumer()
    first.kill()
    killed_at = time.time()
    if successor == "replacement":
        second = project.consumer()
    ready_at = time.time()

    [_, again] = project.wait_for_notes(2, "started")

    assert again["pid"] == second.pid
    # How long Python takes to start is the machine's matter.
    assert killed_at < again["time"] < max(killed_at + 2, ready_at) + 2


def test_a_long_sweep_does_not_delay_a_takeover(project, client):
    project.configure({"orders": PLAIN | {"ID": "app.receivers.slow_id"}}, LEASE=1)
    project.receivers("""
        def slow_id(text):
            time.sleep(0.0004)  # Stands in for a list of millions.
            return text

        @receiver(message_received)
        def handle(message, **kwargs):
            if message.id == "held":
                note(message)
                wait_at("go")
    """)
    first = project.consumer()
    client.publish("orders", "held")
    project.wait_for_notes(1)
    push(client, range(100_000))
    project.consumer()
    first.kill()
    killed_at = time.time()

    assert project.wait_for_notes(2, timeout=10)[1]["time"] < killed_at + 1 + 2


def test_a_handler_slower_than_the_lease_keeps_its_message_until_it_is_killed(project):
    project.configure(LEASE=1.5)
    project.receivers("receiver(message_received)(lambda **_: (note(), wait_at('go')))")
    consumer = project.consumer()
    publish("orders", 1, id="slow")
    [started] = project.wait_for_notes(1)

    wait_for(lambda: recover_lost_messages() or time.time() > started["time"] + 2)
    assert (project.status().in_flight, len(project.notes())) == (1, 1)
    consumer.kill()

    assert wait_for(recover_lost_messages) == 1
    assert ids_of(drain()) == ["slow"]


def test_a_newcomer_lets_a_peer_that_was_cut_off_come_back(project, redis, client):
    with Proxy(redis.port) as proxy:
        project.configure(LEASE=4, REDIS=proxy.url)
        project.receivers("""
            @receiver(message_received)
            def handle(message, **kwargs):
                note(message)
                wait_at("go")
        """)
        project.consumer()
        publish("orders", 1, id="a")
        project.wait_for_notes(1)
        proxy.silence()
        project.configure(LEASE=10)
        wait_for(lambda: not project.status().consumers and client.info()["uptime_in_seconds"] > 9)

        project.consumer()
        proxy.resume()

        wait_for(lambda: len(project.status().consumers) == 2)
        project.open_gate("go")
        project.wait_until_settled()
    assert project.counts() == {"a": 1}


def test_an_idle_consumer_outlives_a_freeze_of_any_length(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.2}}, LEASE=1)
    consumer = project.consumer()
    consumer.freeze()
    time.sleep(6.5)  # The fault itself: longer than a handler could run.
    consumer.thaw()

    publish("orders", 1, id="a")

    assert project.wait_for_notes(1, timeout=10)[0]["pid"] == consumer.pid
