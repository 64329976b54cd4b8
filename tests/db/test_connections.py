"""Django's connections in a process that lives long and has no requests."""

from collections import Counter

import pytest
from django.db import connection

from reliable_pubsub import publish, publish_many
from reliable_pubsub.db import health
from tests.support.shop import (
    effects,
    end_sessions,
    on_postgres,
    on_servers,
    on_sqlite,
    sessions,
    stopped,
    threads,
)
from tools.testbed.waiting import wait_for

# A channel for each way in which a receiver can use the database.
CHANNELS = {"plain": {}, "atomic": {}, "async": {}, "logged": {"DB_LOG": True}}
RECEIVERS = """
    from asgiref.sync import sync_to_async
    from django.db.backends.signals import connection_created

    @receiver(connection_created)
    def connected(**kwargs):
        note(event="connected")

    def work(message):
        if message.data == "hold":
            Effect.objects.exists()
            note(message, "holding")
            wait_at(message.channel)
        Effect.objects.create(name=message.id)
        note(message, queries=len(connection.queries_log))

    message_received.connect(lambda message, **kwargs: work(message), "plain")
    message_received.connect(lambda message, **kwargs: work(message), "logged")

    @receiver(message_received, sender="atomic")
    def in_a_transaction(message, **kwargs):
        with transaction.atomic():
            work(message)

    @receiver(message_received, sender="async")
    async def on_the_loop(message, **kwargs):
        await sync_to_async(work)(message)
"""


@pytest.fixture
def one_attempt(shop):
    # With so long an interval, the relay's own connection stays out of the picture.
    shop.configure(CHANNELS, DEFAULTS={"MAX_ATTEMPTS": 1}, RECOVERY_INTERVAL=600)
    shop.receivers(RECEIVERS)


def publish_on_each(count):
    return [id for name in CHANNELS for id in publish_many(name, range(count))]


def dead_letters(project):
    return {name: dead for name in CHANNELS if (dead := project.wait_until_settled(name).dead)}


@on_servers
@pytest.mark.parametrize("concurrency", ["1", "8"])
def test_a_database_that_goes_away_costs_no_attempt(one_attempt, project, server, concurrency):
    consumer = project.consumer("--concurrency", concurrency)
    ids = []

    # In the middle of a message. Each meets one loss: only the first run after it is free.
    # So "async" is last: its turn leaves the main thread's connection broken.
    turns = [["plain"], ["atomic"], ["logged"], ["async"]] if concurrency == "1" else [CHANNELS]
    for names in turns:
        ids += [publish(name, "hold") for name in names]
        wait_for(lambda ids=ids: set(ids) <= set(project.counts("holding")) | set(effects()))
        if "async" in names:  # These line up behind it, on the same connection.
            ids += publish_many("async", range(4))
        end_sessions(server)
        for name in names:
            project.open_gate(name)
        assert dead_letters(project) == {}

    ids += publish_on_each(10)
    assert dead_letters(project) == {}
    end_sessions(server)  # Between messages.
    ids += publish_on_each(10)
    assert dead_letters(project) == {}

    with stopped(server):
        for name in CHANNELS:
            ids += publish_many(name, range(10))
            consumer.wait_for_output(f"Channel {name} waits")

    assert dead_letters(project) == {}
    assert effects() == Counter(ids)
    assert {note["attempt"] for note in project.notes()} == {1}


@on_postgres
def test_connections_are_few_and_kept(one_attempt, project, server):
    project.consumer("--concurrency", "4")
    ids = publish_on_each(100)

    assert dead_letters(project) == {}
    assert effects() == Counter(ids)
    most = 4 + 3  # The workers, the main thread, async receivers' queries, and the relay.
    assert len(sessions(server)) <= most
    assert len(project.notes("connected")) <= most + 1  # One look for schedules, at the start.


@on_sqlite
@pytest.mark.parametrize("concurrency", ["1", "2"])
def test_the_debug_query_log_does_not_grow(shop, project, concurrency):
    shop.configure(CHANNELS, extra="DEBUG = True")
    shop.receivers(RECEIVERS)
    project.consumer("--concurrency", concurrency)

    for name in ("plain", "async"):
        lengths = []

        def emptied_often(name=name, lengths=lengths):
            id = publish(name, 1)
            project.wait_until_settled(name)
            lengths += [note["queries"] for note in project.notes() if note["id"] == id]
            return len(lengths) >= 6 and lengths[2:].count(1) >= 3

        assert wait_for(emptied_often, 10, f"the query log of {name} to be emptied")


@on_sqlite
def test_a_connection_is_replaced_when_it_is_too_old(shop):
    def survives(prepare):
        connection.settings_dict["CONN_MAX_AGE"] = 0
        prepare()
        effects()
        health.refresh()
        return connection.connection is not None

    ways = [
        lambda: None,
        lambda: connection.settings_dict.update(CONN_MAX_AGE=None),
        lambda: connection.settings_dict.update(CONN_MAX_AGE=600),
        lambda: connection.settings_dict.update(CONN_MAX_AGE=1e-9),
    ]
    kept = []
    for way in ways:
        with threads() as spawn:
            kept.append(spawn(survives, way).result())

    assert kept == [True, True, True, False]


@on_postgres
@pytest.mark.parametrize("pool", [True, {"min_size": 1, "max_size": 1}], ids=["default", "one"])
def test_a_pool_of_any_size_works_and_its_dead_connections_cost_no_attempt(
    shop, project, server, pool
):
    extra = f"DATABASES['default']['OPTIONS'] = {{'pool': {pool!r}}}"
    shop.configure(CHANNELS, DEFAULTS={"MAX_ATTEMPTS": 1}, RECOVERY_INTERVAL=600, extra=extra)
    shop.receivers(RECEIVERS)
    project.consumer("--concurrency", "4")
    ids = publish_on_each(30)
    assert dead_letters(project) == {}

    for name in CHANNELS:
        wait_for(lambda: len(sessions(server)) == (4 if pool is True else 1))
        end_sessions(server)
        ids.append(publish(name, 1))
        assert dead_letters(project) == {}

    assert effects() == Counter(ids)
    assert {note["attempt"] for note in project.notes()} == {1}
