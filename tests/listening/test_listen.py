"""What a listener gets, on Redis and on the in-memory broker alike."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest
from django.db import transaction

from reliable_pubsub import (
    InvalidCursor,
    InvalidMessage,
    Missed,
    alisten,
    apublish,
    listen,
    publish,
    publish_many,
)
from reliable_pubsub.testing import drain, lose_history
from tests.listening.support import CHANNELS, PATIENCE, data, take
from tools.testbed.waiting import wait_for


@dataclass
class PriceChanged:
    price: Decimal


def test_every_listener_gets_what_comes_after_its_call_once_and_in_order(configure):
    publish("prices", "before")
    first = listen("prices")
    publish_many("prices", range(2500))
    second = listen("prices")
    publish("prices", "last", id="one", headers={"a": "b"})
    publish("prices", "last", id="one")
    publish("prices", "end")

    assert data(first, 2502) == [*range(2500), "last", "end"]
    last, end = take(second, 2)
    assert (last.id, last.channel, last.headers, end.data) == ("one", "prices", {"a": "b"}, "end")
    assert first.get(timeout=0.01) is None


def test_a_listener_goes_on_after_any_cursor(configure):
    listener = listen("prices")
    cursors = [listener.cursor]
    publish_many("prices", range(3))
    for _ in range(3):
        cursors.append(take(listener, 1)[0].cursor)
        assert listener.cursor == cursors[-1]
    publish("prices", 3)

    for count, cursor in enumerate(cursors):
        assert data(listen("prices", after=cursor), 4 - count) == list(range(count, 4))


def test_a_cursor_holds_exactly_as_long_as_all_that_follows_it_is_kept(configure):
    configure(HISTORY=3, MAX_BACKLOG=2)
    listener, cursors = listen("prices"), []
    for number in range(6):
        publish("prices", number)
        cursors.append(take(listener, 1)[0].cursor)
    configure(HISTORY=3)  # New settings get a new feed, as another process has.

    assert data(listen("prices", after=cursors[2]), 3) == [3, 4, 5]
    late = listen("prices", after=cursors[1])
    with pytest.raises(Missed, match="'prices' no longer has") as raised:
        take(late, 1)
    publish("prices", 6)
    assert data(late, 1) == data(listen("prices", after=raised.value.cursor), 1) == [6]


def test_only_what_commits_is_heard_and_it_is_typed(configure):
    configure(EVENTS=[f"{__name__}.PriceChanged"])
    listener = listen("prices")
    with suppress(LookupError), transaction.atomic():
        publish("prices", PriceChanged(Decimal(1)))
        raise LookupError
    with transaction.atomic():
        publish("prices", PriceChanged(Decimal("2.50")))
        assert listener.get(timeout=0.02) is None

    assert data(listener, 1) == [PriceChanged(Decimal("2.50"))]


def test_a_listener_on_another_thread_waits_out_a_commits_earlier_callbacks(configure):
    listener = listen("prices")
    with ThreadPoolExecutor(1) as thread, transaction.atomic():
        transaction.on_commit(lambda: thread.submit(listener.get, 0).result())
        publish("prices", 1)

    assert data(listener, 1) == [1]


def test_a_timer_fires_with_no_consumer_and_no_outbox(configure):
    configure(OUTBOX=False)
    listener = listen("prices")
    publish("prices", "later", delay=0.3)
    publish("prices", "now")

    assert data(listener, 2) == ["now", "later"]


def test_async_listeners_start_at_the_call_and_lose_nothing_to_a_cancelled_wait(configure):
    async def main():
        await apublish("prices", "before")
        listener = alisten("prices")
        await sync_to_async(publish)("prices", 1)
        assert (await listener.get(timeout=PATIENCE)).data == 1
        assert await listener.get(timeout=0.01) is None
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(listener), 0.01)
        async with alisten("prices") as second:
            cursor = second.cursor
            await apublish("prices", 2)
        found = [await anext(each) for each in (listener, alisten("prices", after=cursor))]
        assert [each.data for each in found] == [2, 2]
        assert [each async for each in second] == []

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_closing_ends_an_iteration_that_waits(configure):
    listener, found = listen("prices"), []
    thread = threading.Thread(target=lambda: found.extend(each.data for each in listener))
    thread.start()
    publish("prices", 1)
    wait_for(lambda: found)
    listener.close()
    thread.join(PATIENCE)

    assert (thread.is_alive(), found) == (False, [1])


def test_a_bad_cursor_is_refused_at_the_call(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": CHANNELS}
    good = listen("prices").cursor
    huge = "f" * 14 + good[good.index("-") :]
    others = [listen("news").cursor, good[:-1], good + "\n", "0" + good, huge, good.encode()]
    for bad in ["5", "1-2", "\x1b[2J", "9" * 100_000, "٣-٣-٣-٣٣٣٣٣٣٣٣", 0, 5, [], *others]:
        for function in (listen, alisten):
            with pytest.raises(InvalidCursor, match="not a cursor of channel 'prices'") as raised:
                function("prices", after=bad)
            assert str(raised.value).isprintable()
            assert len(str(raised.value)) < 200
    assert issubclass(InvalidCursor, BadRequest)
    assert listen("prices", after="").cursor == good


def test_what_a_broadcast_cannot_do_is_refused(configure):
    with pytest.raises(ValueError, match="lacks BROADCAST"):
        listen("orders")
    with pytest.raises(ValueError, match="Did you mean 'prices'"):
        alisten("price")
    with pytest.raises(InvalidMessage, match="BROADCAST"):
        publish("prices", 1, to="main")


def test_a_test_can_move_time_on_and_lose_the_history(settings):
    settings.RELIABLE_PUBSUB = {"CHANNELS": CHANNELS}
    listener, slow = listen("prices"), listen("prices")
    publish("prices", "later", delay=600)
    assert listener.get(timeout=0) is None
    drain("prices", advance=600)
    assert listener.get(timeout=0).data == "later"

    drain(advance=3601)
    with pytest.raises(Missed):
        slow.get(timeout=0)
    assert listener.get(timeout=0) is None

    lose_history("prices")
    with pytest.raises(Missed):
        listener.get(timeout=0)
    publish("prices", 1)
    assert listener.get(timeout=0).data == 1
