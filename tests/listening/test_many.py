"""What many listeners, and slow ones, cost a process."""

import asyncio
import threading
import tracemalloc

from reliable_pubsub import alisten, apublish_many, listen, publish_many
from reliable_pubsub.listening import feeds
from tests.listening.support import CHANNELS, PATIENCE, data, take
from tools.testbed.waiting import wait_for


def scripts_run(client):
    return client.info("commandstats")["cmdstat_evalsha"]["calls"]


def test_two_thousand_listeners_share_their_connections_and_their_reads(prices, client):
    async def read(listener):
        return [(await anext(listener)).data for _ in range(50)]

    async def main():
        listeners = [alisten("prices") for _ in range(2000)]
        reading = asyncio.gather(*map(read, listeners))
        for first in range(0, 50, 10):
            await apublish_many("prices", range(first, first + 10))
        return await asyncio.wait_for(reading, PATIENCE)

    listen("prices").close()
    connections, scripts = client.info("stats")["total_connections_received"], scripts_run(client)

    assert asyncio.run(main()) == [list(range(50))] * 2000
    assert client.info("stats")["total_connections_received"] - connections <= 2
    assert scripts_run(client) - scripts < 60


def test_listeners_that_come_back_with_different_cursors_all_catch_up(prices):
    first = listen("prices")
    publish_many("prices", range(2500))
    starts = take(first, 2500)[::100]
    prices.configure(CHANNELS)

    async def read(start):
        listener, found = alisten("prices", after=start.cursor), []
        while found[-1:] != [2999]:
            found.append((await anext(listener)).data)
        return found

    async def main():
        reading = asyncio.gather(*map(read, starts))
        for number in range(2500, 3000, 10):
            await apublish_many("prices", range(number, number + 10))
        return await asyncio.wait_for(reading, PATIENCE)

    assert asyncio.run(main()) == [list(range(each.data + 1, 3000)) for each in starts]


def test_a_listener_that_stands_still_holds_up_nobody_and_keeps_no_messages(prices, monkeypatch):
    monkeypatch.setattr(feeds, "CACHED_BYTES", 1_000_000)
    slow, quick = listen("prices"), listen("prices")
    assert slow.get(timeout=0) is None
    tracemalloc.start()
    try:
        for number in range(200):
            publish_many("prices", [[number, "x" * 100_000]])
            assert data(quick, 1)[0][0] == number
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held < 5_000_000  # Of twenty million.
    assert [each[0] for each in data(slow, 200)] == list(range(200))


def test_the_thread_ends_once_its_listeners_are_dropped(prices, monkeypatch):
    monkeypatch.setattr(feeds, "IDLE_FOR", 0)
    monkeypatch.setattr(feeds, "POLL_INTERVAL", 0.02)
    before = set(threading.enumerate())
    listener = listen("prices")
    [thread] = [each for each in set(threading.enumerate()) - before if "listen" in each.name]
    del listener

    wait_for(lambda: not thread.is_alive())
    listener = listen("prices")
    publish_many("prices", [1])
    assert data(listener, 1) == [1]
