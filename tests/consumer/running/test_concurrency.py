"""--concurrency, async receivers, and how work is shared among consumers and channels."""

from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many

FEW = 12  # Threads or connections that don't depend on the load.


def most_at_once(notes):
    running = most = 0
    for note in notes:
        running += {"started": 1, "handled": -1}[note["event"]]
        most = max(most, running)
    return most


def test_32_sync_receivers_run_at_once_and_no_more(project):
    project.receivers("""
        everyone = threading.Barrier(32)

        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, "started")
            everyone.wait(25)
            note(message)
    """)
    ids = publish_many("orders", range(4 * 32))

    project.burst("--concurrency", "32")

    assert project.counts("started") == project.counts() == Counter(ids)
    assert most_at_once(project.notes(None)) == 32


def test_1000_async_receivers_run_at_once_on_one_loop_and_few_threads(project):
    project.receivers("""
        everyone, loops = asyncio.Barrier(1000), set()

        @receiver(message_received)
        async def handle(message, **kwargs):
            note(message, "started")
            loops.add(asyncio.get_running_loop())
            await everyone.wait()
            note(message, loops=len(loops), threads=threading.active_count())
    """)
    project.consumer("--concurrency", "1000")

    ids = publish_many("orders", range(2000))
    project.wait_until_settled()
    ids += publish_many("orders", range(1000))
    project.wait_until_settled()

    assert project.counts("started") == project.counts() == Counter(ids)
    assert most_at_once(project.notes(None)) == 1000
    assert {note["loops"] for note in project.notes()} == {1}
    assert max(note["threads"] for note in project.notes()) <= FEW


def test_the_loop_outlives_each_message_also_at_a_concurrency_of_one(project):
    project.receivers("""
        tasks = []

        @receiver(message_received)
        async def handle(message, **kwargs):
            if tasks:
                await tasks[-1]  # Only the loop that began it can do this.
            tasks.append(asyncio.create_task(asyncio.sleep(0.01)))
            note(message)
    """)
    ids = publish_many("orders", range(5))

    project.burst()

    assert [note["id"] for note in project.notes()] == ids


def test_sync_and_async_receivers_share_the_limit_and_block_each_other_nowhere(project):
    project.configure({"sync": {}, "async": {}, "both": {}})
    project.receivers("""
        @receiver(message_received, sender="sync")
        @receiver(message_received, sender="both")
        def block(message, **kwargs):
            note(message, "started")
            wait_at("go")
            if message.channel == "sync":
                note(message)

        @receiver(message_received, sender="async")
        @receiver(message_received, sender="both")
        async def suspend(message, **kwargs):
            if message.channel == "async":
                note(message, "started")
            while not is_open("go"):
                await asyncio.sleep(0.005)
            note(message)
    """)
    project.consumer("--concurrency", "6")
    names = ("both", "sync", "async")
    ids = [each for name in names for each in publish_many(name, range(2))]
    project.wait_for_notes(6, "started")
    ids += [each for name in names for each in publish_many(name, range(20))]
    project.open_gate("go")

    for name in names:
        project.wait_until_settled(name)

    assert project.counts() == Counter(ids)
    assert most_at_once(project.notes(None)) == 6


def test_four_consumers_share_slow_messages_straight_after_fast_ones(project):
    # A slow message ends only when all four consumers are running one, in each of ten rounds.
    project.receivers("""
        rounds = iter(range(100))

        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data == "slow":
                number = next(rounds)
                (HERE / f"round-{number}-{os.getpid()}").touch()
                while len(list(HERE.glob(f"round-{number}-*"))) < 4:
                    time.sleep(0.005)
                note(message)
    """)
    consumers = [project.start("run_consumer") for _ in range(4)]
    for consumer in consumers:
        consumer.wait_for_output("Ready")

    ids = publish_many("orders", ["fast"] * 10_000 + ["slow"] * 40)

    project.wait_until_settled()
    assert project.counts() == Counter(ids[-40:])
    assert Counter(note["pid"] for note in project.notes()) == {each.pid: 10 for each in consumers}


@pytest.mark.parametrize("concurrency", ["1", "8"])
def test_a_busy_channel_does_not_starve_a_quiet_one(project, concurrency):
    project.configure({"busy": {}, "quiet": {}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if (message.channel, message.data) == ("busy", 100):
                note(event="cue", id=publish("quiet", 0))
            note(message, message.channel)
            time.sleep(0.005)
    """)
    publish_many("busy", range(20_000))
    project.consumer("--concurrency", concurrency)

    project.wait_for_notes(1, "quiet")

    events = [note["event"] for note in project.notes(None)]
    assert events.index("quiet") - events.index("cue") < 500


@pytest.mark.own_redis
def test_200_channels_need_few_threads_and_connections(project, client):
    plain = {"PLAIN_PUBSUB": True, "ID": "content"}
    channels = {f"channel-{n}": plain if n % 2 else {} for n in range(200)}
    project.configure(channels)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, threads=threading.active_count())
    """)
    project.consumer()

    ids = [publish(name, name) for name in channels]

    notes = project.wait_for_notes(200)
    assert project.counts() == Counter(ids)
    assert max(note["threads"] for note in notes) <= FEW
    assert len(client.client_list()) <= FEW
