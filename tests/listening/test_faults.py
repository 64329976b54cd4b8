"""Listeners through freezes, outages, failovers and losses of data."""

import asyncio
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from django.db import transaction

from reliable_pubsub import Missed, PublishError, alisten, listen, publish, publish_many
from reliable_pubsub.broker import broadcast
from reliable_pubsub.conf import get_config
from reliable_pubsub.listening import cursors, feeds
from tests.listening.support import CHANNELS, data, key, start_listening, take, until
from tests.support.marks import on_every_topology
from tests.support.shop import on_sqlite, rows, sweep
from tools.testbed.redis_servers import SentinelSet
from tools.testbed.snapshots import replace_data, take_snapshot
from tools.testbed.waiting import wait_for

with_a_file = pytest.mark.own_redis("--appendonly", "yes", "--appendfsync", "always")


def cursor_at_the_end():
    """It starts no feed, so nothing reads on."""
    return cursors.write("prices", broadcast.read(get_config().channel("prices")).end)


def become_another_process(project):
    project.configure(CHANNELS)


def restore(redis, snapshot):
    replace_data(redis, snapshot)
    redis.start()


def dump(client):
    return {name: client.dump(name) for name in client.scan_iter()}


def restore_in_place(client, dumped):
    """The server runs on, as after a failover to a replica that was cut off."""
    with client.pipeline() as together:
        together.flushdb()
        for name, value in dumped.items():
            together.restore(name, 0, value)
        together.execute()


def uptime(server):
    with server.client() as client:
        return client.info("server")["uptime_in_seconds"]


@on_every_topology
def test_a_wake_up_brings_each_message(prices, redis, monkeypatch):
    monkeypatch.setattr(feeds, "POLL_INTERVAL", 600)
    listener = listen("prices")
    for number in range(20):
        publish("prices", number)
        assert data(listener, 1) == [number]


def test_listen_starts_at_its_call_though_the_feed_is_behind(prices, client, monkeypatch):
    monkeypatch.setattr(feeds, "POLL_INTERVAL", 600)
    first = listen("prices")
    client.hdel(key("meta"), "listeners_wait")  # The wake-up is lost.
    publish("prices", "before")
    broadcast._published.clear()  # It was another process's.
    second = listen("prices")
    publish("prices", "after")

    assert (data(first, 2), data(second, 1)) == (["before", "after"], ["after"])


def test_a_frozen_process_gets_everything_and_another_goes_on_from_its_cursor(prices, client):
    process = start_listening(prices)
    publish("prices", 0)
    prices.wait_for_notes(1)
    process.send(signal.SIGSTOP)
    publish_many("prices", range(1, 3000))
    client.client_kill_filter(_type="pubsub")
    client.client_kill_filter(_type="normal", skipme=True)
    process.send(signal.SIGCONT)

    notes = prices.wait_for_notes(3000)
    assert [each["data"] for each in prices.notes(None)] == list(range(3000))
    assert data(listen("prices", after=notes[1499]["cursor"]), 1500) == list(range(1500, 3000))


@with_a_file
def test_a_restart_is_a_gap_once_but_not_for_one_who_comes_meanwhile(prices, redis):
    listener = listen("prices")
    redis.kill()
    newcomer = alisten("news")
    redis.start()
    publish("news", 1)
    with pytest.raises(Missed):
        take(listener, 1)
    publish("prices", 1)

    assert until(listener, 1) == [1]
    assert asyncio.run(newcomer.get(timeout=20)).data == 1


def test_a_failover_that_loses_the_last_writes_repeats_and_skips_nothing(project, monkeypatch):
    def publish_for_sure(number):
        while True:
            with suppress(PublishError):
                return publish("prices", number, id=number)

    with SentinelSet() as servers, ThreadPoolExecutor(5) as threads:
        project.configure(CHANNELS, cache=servers.cache_settings())
        # A server that has only just started can't be told from one that was restarted.
        wait_for(lambda: min(map(uptime, servers.nodes)) > 0)
        listener, primary, calls = listen("prices"), servers.primary(), []
        kill = primary.kill

        def publish_and_die():
            """The replica is behind by now, and never gets these."""
            calls.extend(threads.submit(publish_for_sure, number) for number in range(5))
            wait_for(lambda: primary.command("XLEN", key("stream")) == 5)
            heard_early.append(listener.get(timeout=0.3))
            monkeypatch.undo()
            kill()

        heard_early = []
        monkeypatch.setattr(primary, "kill", publish_and_die)
        servers.failover(lag=0.01)
        wait(calls)
        publish("prices", "end")

        assert heard_early == [None]
        assert Counter(until(listener, "end")) == Counter([*range(5), "end"])


@pytest.mark.parametrize("published_since", [0, 3, 5])
def test_a_cursor_tells_a_flush_however_many_positions_are_used_again(
    prices, redis, published_since
):
    publish_many("prices", range(3))
    cursor = cursor_at_the_end()
    redis.flush()
    become_another_process(prices)
    publish_many("prices", range(published_since))

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


def test_a_live_listener_is_told_of_a_flush_once_and_goes_on(prices, redis):
    listener = listen("prices")
    redis.flush()
    with pytest.raises(Missed):
        take(listener, 1)
    publish("prices", 1)

    assert until(listener, 1) == [1]


@with_a_file
@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_restore_to_just_after_a_cursor_is_told_though_all_who_knew_have_ended(
    prices, redis, is_read_first
):
    publish("prices", "kept")
    if is_read_first:
        cursor, snapshot = cursor_at_the_end(), take_snapshot(redis)
    else:
        snapshot, cursor = take_snapshot(redis), cursor_at_the_end()
    publish("prices", "lost")
    restore(redis, snapshot)
    become_another_process(prices)
    publish("prices", "new")

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


def test_a_cursor_tells_that_its_own_message_was_lost(prices, client):
    publish("prices", "kept")
    dumped = dump(client)
    publish("prices", "lost", id="same")
    cursor = cursor_at_the_end()
    restore_in_place(client, dumped)
    become_another_process(prices)
    wait_for(lambda: time.time() * 1000 > cursors.read("prices", cursor).stamp + 2)
    publish("prices", "lost", id="same")
    publish("prices", "new")

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


def test_a_publisher_tells_of_lost_messages_that_no_listener_has_seen(prices, client):
    publish("prices", "kept")
    cursor, dumped = cursor_at_the_end(), dump(client)
    publish("prices", "lost")
    restore_in_place(client, dumped)
    publish("prices", "new")
    become_another_process(prices)

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


@on_sqlite
def test_the_sweeper_tells_of_lost_messages_whose_rows_are_gone(shop, client):
    shop.configure(CHANNELS)
    cursor, dumped = cursor_at_the_end(), dump(client)
    with transaction.atomic():
        publish("prices", "lost")
    sweep()
    assert not rows()
    restore_in_place(client, dumped)
    sweep()
    shop.configure(CHANNELS)

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


@pytest.mark.own_redis("--rename-command", "INFO", "")
def test_listening_needs_no_info(prices):
    listener = listen("prices")
    publish("prices", 1)

    assert until(listener, 1) == [1]


def test_a_made_up_cursor_harms_no_other_listener(prices):
    listener = listen("prices")
    mark = cursors.read("prices", listener.cursor)
    for forged in (mark._replace(position=2**52 - 1), mark._replace(era=2**52 - 1)):
        with pytest.raises(Missed):
            take(listen("prices", after=cursors.write("prices", forged)), 1)
    publish("prices", 1)

    assert until(listener, 1) == [1]


def test_a_deleted_entry_is_a_gap(prices, client):
    cursor = cursor_at_the_end()
    publish_many("prices", range(3))
    client.xdel(key("stream"), client.xrange(key("stream"))[1][0])

    with pytest.raises(Missed):
        take(listen("prices", after=cursor), 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_listener_goes_on_in_a_forked_child(prices):
    listener = listen("prices")
    assert listener.get(timeout=0) is None
    if not (child := os.fork()):
        code = 1
        try:
            code = int(data(listener, 1) != [1])
        finally:
            os._exit(code)
    publish("prices", 1)

    assert os.waitpid(child, 0)[1] == 0
    assert data(listener, 1) == [1]
