"""DB_LOG in real consumers: a message's effects happen exactly once."""

import signal
from collections import Counter
from datetime import UTC, datetime

from django.db import transaction

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.models import ProcessedMessage
from tests.support.shop import effects, on_postgres, on_sqlite, stopped, stored_ids, wait_until_sent
from tools.testbed.waiting import wait_for

LOGGED = {"DB_LOG": True, "RETRY_DELAY": 0.01}
ONE_EFFECT = """
    @receiver(message_received)
    def handle(message, **kwargs):
        note(message)
        Effect.objects.create(name=message.id)
"""


def test_all_receivers_commit_with_the_row_or_none_does(shop, project):
    shop.configure({"orders": LOGGED})
    shop.receivers("""
        def fails(message, way):
            return message.id == way and message.attempt == 1

        @receiver(message_received)
        def first(message, **kwargs):
            note(message)
            Effect.objects.create(name=f"sync {message.id}")
            if message.id == "callback":
                transaction.on_commit(lambda: 1 / 0)
                transaction.on_commit(lambda: note(message, "next callback"))

        @receiver(message_received)
        async def second(message, **kwargs):
            effect = await Effect.objects.acreate(name=f"async {message.id}")
            assert not fails(message, "raises")
            if fails(message, "integrity"):
                await Effect.objects.acreate(pk=effect.pk)
            if fails(message, "quiet"):
                try:
                    await Effect.objects.acreate(pk=effect.pk)
                except DatabaseError:
                    pass
    """)
    attempts = {"fine": 1, "raises": 2, "integrity": 2, "quiet": 2, "callback": 1}
    consumer = project.consumer()
    before = datetime.now(UTC).replace(microsecond=0)
    publish_many("orders", [Outgoing(1, id) for id in attempts])

    assert project.wait_until_settled().dead == 0

    assert project.counts() == attempts
    assert effects() == {f"{kind} {id}": 1 for kind in ("sync", "async") for id in attempts}
    rows = ProcessedMessage.objects.all()
    assert sorted((row.message_id, row.attempt) for row in rows) == sorted(attempts.items())
    assert {(row.channel, row.group, row.payload) for row in rows} == {("orders", "main", None)}
    assert all(before <= row.published_at <= row.processed_at for row in rows)
    assert "broke the transaction" in consumer.output
    assert "on_commit callback of 'callback' failed" in consumer.output
    assert project.counts("next callback") == {"callback": 1}


def test_a_crash_before_or_after_the_commit_leaves_one_effect_and_one_next_message(shop, project):
    shop.configure({"orders": LOGGED, "invoices": {}}, LEASE=0.3)
    shop.receivers("""
        def die_once(message):
            if not (mark := HERE / f"died-{message.id}").exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        @receiver(message_received, sender="orders")
        def handle(message, **kwargs):
            note(message)
            transaction.on_commit(lambda: die_once(message))
            Effect.objects.create(name=message.id)
            note(event="published", id=publish("invoices", 1))
            if message.attempt == 1 and not is_open("tried"):
                (HERE / "gate-tried").touch()
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    publish("orders", 1, id="a")
    for committed in ({}, {"a": 1}):
        assert project.start("run_consumer").wait_for_exit() == -signal.SIGKILL
        assert (effects(), stored_ids("invoices")) == (committed, [])

    project.consumer()
    assert project.wait_until_settled().dead == 0
    wait_until_sent()

    assert (project.counts(), effects()) == ({"a": 2}, {"a": 1})
    assert stored_ids("invoices") == [project.notes("published")[1]["id"]]


def test_two_consumers_that_hold_one_message_run_it_once(shop, project):
    shop.configure({"orders": LOGGED}, LEASE=0.5)
    shop.receivers("""
        from django.db import connection

        def watch(execute, sql, *args):
            # SQLite waits for the other writer as the transaction begins.
            if sql.startswith("BEGIN") or (sql.startswith("INSERT") and "processedmessage" in sql):
                note(event="logging")
            return execute(sql, *args)

        connection.execute_wrappers.append(watch)

        @receiver(message_received)
        def handle(message, **kwargs):
            Effect.objects.create(name=message.id)
            note(message)
            wait_at("go")
    """)
    publish("orders", 1, id="a")
    frozen = project.consumer()
    project.wait_for_notes(1)
    frozen.send(signal.SIGSTOP)
    peer = project.consumer()
    wait_for(lambda: peer.pid in [note["pid"] for note in project.notes("logging")])
    project.open_gate("go")
    frozen.send(signal.SIGCONT)

    assert project.wait_until_settled().dead == 0
    assert (project.counts(), effects()) == ({"a": 1}, {"a": 1})


@on_sqlite
def test_the_log_remembers_an_id_that_redis_has_lost(shop, project, redis):
    shop.configure({"orders": LOGGED})
    shop.receivers(ONE_EFFECT)
    publish("orders", 1, id="a")
    project.burst()
    redis.flush()
    publish_many("orders", [Outgoing(1, "a"), Outgoing(1, "b")])
    assert stored_ids() == ["a", "b"]

    project.burst()

    assert project.counts() == effects() == {"a": 1, "b": 1}


@on_sqlite
def test_an_id_that_comes_again_after_dedup_ttl_runs_again(shop, project):
    shop.configure({"orders": LOGGED | {"DEDUP_TTL": 0.02}})
    shop.receivers(ONE_EFFECT)
    wait_for(lambda: publish("orders", 1, id="a") and len(stored_ids()) == 3)

    project.burst()

    assert effects() == {"a": 3}
    assert ProcessedMessage.objects.count() == 3


def test_threads_share_the_database_without_repeats_or_dead_letters(shop, project):
    shop.configure({"orders": LOGGED | {"MAX_ATTEMPTS": 1}})
    shop.receivers("""
        @receiver(message_received)
        async def handle(message, **kwargs):
            await Effect.objects.aexists()
            await Effect.objects.acreate(name=message.id)
    """)
    ids = publish_many("orders", range(100))
    project.consumer("--concurrency", "8")

    assert project.wait_until_settled().dead == 0
    assert effects() == Counter(ids)


@on_postgres
def test_a_consumer_started_without_its_database_waits_for_it(shop, project, server):
    shop.configure({"orders": LOGGED | {"MAX_ATTEMPTS": 1}})
    shop.receivers(ONE_EFFECT)
    ids = publish_many("orders", range(5))
    with stopped(server):
        project.consumer().wait_for_output("Channel orders waits")

    assert project.wait_until_settled().dead == 0
    assert effects() == Counter(ids)
    assert {note["attempt"] for note in project.notes()} == {1}


def test_both_features_work_with_use_tz_off(shop, project, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    shop.configure({"orders": LOGGED}, extra="USE_TZ, TIME_ZONE = False, 'Asia/Tokyo'")
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(at=message.published_at.timestamp())
    """)
    before = datetime.now().replace(microsecond=0)
    with transaction.atomic():
        publish("orders", 1)
        assert 0 <= project.status(group=None).outbox_age < 600

    project.burst()

    row = ProcessedMessage.objects.get()
    assert before <= row.published_at <= row.processed_at <= datetime.now()
    assert datetime.fromtimestamp(project.notes()[0]["at"]) == row.published_at
