"""Publishing from threads, forks and event loops."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.utils.functional import SimpleLazyObject

from reliable_pubsub import BacklogFull, PublishError, acancel, apublish, apublish_many, publish
from reliable_pubsub.transport.link import Link
from reliable_pubsub.transport.replicas import COUNT_AGE
from tests.support.in_process import drain
from tests.support.marks import on_every_topology
from tools.testbed.waiting import wait_for


@on_every_topology
def test_each_thread_gets_its_own_answers_and_keeps_its_order(project):
    project.configure({"orders": {}, "full": {"MAX_BACKLOG": 1}})
    publish("full", 0)

    def send(thread):
        for n in range(40):
            yield publish("orders", [thread, n])
            with pytest.raises(BacklogFull):
                publish("full", n)

    with ThreadPoolExecutor(24) as pool:
        ids = list(pool.map(list, map(send, range(24))))
    project.burst("orders")

    for thread in range(24):
        assert [note["id"] for note in project.notes() if note["data"][0] == thread] == ids[thread]


def test_forks_of_a_process_that_is_publishing_use_their_own_connections_and_ids(project):
    project.configure({"orders": {}, "full": {"MAX_BACKLOG": 1}})
    project.python("""
        def send():
            for n in range(100):
                note(event="sent", id=publish("orders", n))
                try:
                    note(event="a reply went astray", id=publish("full", n))
                except BacklogFull:
                    pass

        publish("full", 0)
        thread = threading.Thread(target=send)
        thread.start()
        children = []
        for _ in range(4):
            if (pid := os.fork()) == 0:
                send()
                os._exit(0)
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
        thread.join()
        send()  # The children have left the parent's connections whole.
    """)

    project.burst("orders")

    assert {note["event"] for note in project.notes(None)} == {"sent", "handled"}
    assert len(project.counts()) == 600
    assert project.counts() == project.counts("sent")


@pytest.mark.own_redis
def test_the_loop_runs_on_while_apublish_waits_for_redis(project, client):
    async def main():
        client.client_pause(20_000, all=False)
        calls = asyncio.gather(apublish("orders", 1), apublish_many("orders", [2, 3]))
        while not client.info("clients")["blocked_clients"]:
            assert not calls.done()
            await asyncio.sleep(0.005)
        client.client_unpause()
        return await calls

    one, many = asyncio.run(main())
    project.burst()

    assert project.counts() == Counter([one, *many])


@pytest.mark.own_redis
def test_waves_of_publishing_threads_reuse_their_connections(project, client):
    def wave():
        client.client_pause(20_000, all=False)
        threads = [threading.Thread(target=publish, args=["orders", n]) for n in range(24)]
        for thread in threads:
            thread.start()
        wait_for(lambda: client.info("clients")["blocked_clients"] >= 24, what="every thread")
        client.client_unpause()
        for thread in threads:
            thread.join()
        return client.info("stats")["total_connections_received"]

    publish("orders", 0)

    assert wave() == wave()
    assert project.status(group=None).published == 49


@pytest.mark.own_redis
def test_with_redis_frozen_each_apublish_keeps_its_promise_and_holds_up_nothing(project, redis):
    project.configure({"orders": {"OUTBOX": False}})  # So that acancel() needs Redis too.
    publish("orders", "connects")

    async def timed(call):
        started = time.monotonic()
        [outcome] = await asyncio.gather(call, return_exceptions=True)
        return outcome, time.monotonic() - started

    async def main():
        calls = [apublish_many("orders", [1, 2]), acancel("orders", "a")]
        tasks = [asyncio.create_task(timed(each)) for each in calls]
        for n in range(5):
            tasks.append(asyncio.create_task(timed(apublish("orders", n))))
            await asyncio.sleep(0.15)
        await sync_to_async(time.monotonic)()
        assert not any(each.done() for each in tasks)
        return await asyncio.gather(*tasks)

    redis.freeze()
    results = asyncio.run(main())

    assert all(isinstance(outcome, PublishError) for outcome, _ in results)
    assert max(took for _, took in results) < 6  # Five, on a busy machine.


def test_waiting_calls_share_a_script_and_each_gets_its_own_outcome(project, client):
    project.configure({"orders": {"MAX_BACKLOG": 150}})

    async def main():
        calls = [apublish("orders", n, id=max(n, 1)) for n in range(200)]
        return await asyncio.gather(*calls, return_exceptions=True)

    client.config_resetstat()
    client.client_pause(100)  # So that the calls pile up.
    outcomes = asyncio.run(main())

    assert outcomes[:151] == ["1", *map(str, range(1, 151))]
    assert {type(each) for each in outcomes[151:]} == {BacklogFull}
    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] < 50
    assert [each.data for each in drain()] == [0, *range(2, 151)]


def test_a_lazy_value_may_use_the_orm(project):
    lazy = SimpleLazyObject(lambda: connection.cursor().execute("SELECT 7").fetchone()[0])

    asyncio.run(apublish("orders", {"n": lazy}))

    assert [each.data for each in drain()] == [{"n": 7}]


@pytest.mark.parametrize("options", [{}, {"PLAIN_PUBSUB": True, "ID": "content"}])
def test_a_publish_after_a_gap_is_one_round_trip(project, options):
    project.configure({"orders": options})
    publish("orders", "connects")
    time.sleep(2 * COUNT_AGE)

    with mock.patch.object(Link, "send", autospec=True, side_effect=Link.send) as send:
        publish("orders", 1)

    assert send.call_count == 1
