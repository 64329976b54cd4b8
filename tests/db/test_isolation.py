"""We cause no serialization failures or deadlocks, and those that happen cost no attempt."""

import itertools
import threading

import pytest
from django.db import DatabaseError, connection, transaction

from reliable_pubsub import Outgoing, Reject, cancel, publish, publish_many, recover_lost_messages
from reliable_pubsub.db import isolation
from reliable_pubsub.signals import batch_received
from tests.support import in_process
from tests.support.in_process import burst, dead_letters
from tests.support.shop import (
    HOUR,
    Effect,
    effects,
    leave_rows,
    on_postgres,
    on_servers,
    pubsub,
    run_logged,
    threads,
)
from tools.testbed.waiting import wait_for

logged_or_not = pytest.mark.parametrize("db_log", [True, False], ids=["logged", "unlogged"])


@pytest.fixture
def serializable(shop, request):
    """Django's option covers only atomic(). The server's default covers every statement."""
    if getattr(request, "param", "option") == "default":
        name = connection.settings_dict["NAME"]
        execute(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    else:
        level = "serializable" if connection.vendor == "mysql" else 4  # psycopg's SERIALIZABLE.
        connection.settings_dict["OPTIONS"]["isolation_level"] = level
    connection.close()
    if connection.vendor == "postgresql":
        isolation._forget()  # A process asks for the server's default once, as it may have by now.
        assert isolation.is_strict(connection)


either_way = pytest.mark.parametrize("serializable", ["option", "default"], indirect=True)


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def conflict():
    """Have the server report one, as often as a test likes."""
    execute("DO $$ BEGIN RAISE serialization_failure; END $$")


def burst_until(condition):
    wait_for(lambda: (burst(), condition() or dead_letters())[1], 20, "the messages to finish")


def run_side_by_side(prefixes, admitted_at):
    """Each message's transaction is open while those of the other threads are."""
    together = threading.Barrier(len(prefixes))

    def run(prefix):
        return [run_logged(f"{prefix}{n}", admitted_at, lambda: together.wait(5)) for n in range(5)]

    with threads(len(prefixes)) as spawn:
        runs = [spawn(run, prefix) for prefix in prefixes]
        assert [each.exception() or each.result() for each in runs] == [[True] * 5] * len(runs)


@on_servers
def test_unrelated_messages_neither_conflict_nor_wait_for_each_other(serializable):
    run_side_by_side("abc", 0)


@on_postgres
@either_way
def test_nor_do_ids_that_come_again_after_dedup_ttl(serializable):
    for prefix, number in itertools.product("abc", range(5)):
        run_logged(f"{prefix}{number}")

    run_side_by_side("abc", 2 * HOUR)


@on_postgres
@either_way
def test_we_leave_no_read_locks_for_others_to_conflict_with(shop, serializable):
    shop.configure({"orders": {"ORDERING_KEY": ["key"]}})
    leave_rows(items=[{"key": "k", "text": "x" * 5000}])
    run_logged("a")

    def work():
        assert recover_lost_messages() == 1
        publish("orders", {"key": "k"})
        for _ in range(2):
            timer = publish("orders", {"key": "k"}, delay=60, debounce_key="k")
        assert cancel("orders", timer) and not cancel("orders", "unknown")
        assert [run_logged("a", at) for at in (0, 2 * HOUR)] == [False, True]
        pubsub("prune", "--older-than", "30d", "--noinput")

    with threads() as spawn, transaction.atomic():
        effects()  # The locks of other transactions now last as long as this one.
        spawn(work).result()
        locked = execute("SELECT relation::regclass::text FROM pg_locks WHERE mode = 'SIReadLock'")

    assert {name for (name,) in locked if "effect" not in name} == set()


@on_postgres
@logged_or_not
def test_a_serialization_failure_at_the_commit_costs_no_attempt(shop, serializable, db_log):
    shop.configure({"orders": {"DB_LOG": db_log, "MAX_ATTEMPTS": 1}})
    attempts = []

    @transaction.atomic
    def rival():
        effects()
        Effect.objects.create(name="rival")

    @transaction.atomic
    def handle(message, **kwargs):
        effects()
        Effect.objects.create(name="ours")
        if not attempts:
            with threads() as spawn:
                spawn(rival).result()
        attempts.append(message.attempt)

    shop.receiver(handle)
    publish("orders", 1)
    burst_until(lambda: effects()["ours"])

    assert (attempts, effects()) == ([1, 1], {"ours": 1, "rival": 1})


@on_servers
@logged_or_not
def test_a_deadlock_costs_no_attempt(shop, db_log):
    shop.configure({"orders": {"DB_LOG": db_log, "MAX_ATTEMPTS": 1}})
    first, second = (Effect.objects.create(name="lock").pk for _ in range(2))
    both_hold_one, attempts, rivals = threading.Barrier(2), [], []

    def lock(pk):
        Effect.objects.select_for_update().get(pk=pk)

    @transaction.atomic
    def rival():
        # MariaDB ends the smaller transaction, and PostgreSQL the one that looks first.
        Effect.objects.bulk_create([Effect(name="rival") for _ in range(50)])
        if connection.vendor == "postgresql":
            execute("SET LOCAL deadlock_timeout = '1min'")
        lock(second)
        both_hold_one.wait(20)
        lock(first)

    @transaction.atomic
    def handle(message, **kwargs):
        attempts.append(message.attempt)
        lock(first)
        if not rivals:
            rivals.append(spawn(rival))
            both_hold_one.wait(20)
            if connection.vendor == "postgresql":
                execute("SET LOCAL deadlock_timeout = '10ms'")
                wait_for(lambda: execute("SELECT 1 FROM pg_locks WHERE NOT granted"))
        lock(second)
        Effect.objects.create(name="ours")

    shop.receiver(handle)
    publish("orders", 1)
    with threads() as spawn:
        burst_until(lambda: effects()["ours"])

    assert (attempts, effects()) == ([1, 1], {"lock": 2, "ours": 1, "rival": 50})


@on_postgres
@logged_or_not
def test_conflicts_in_a_batch_cost_no_attempt_and_keep_its_order(shop, db_log):
    shop.configure({"orders": {"DB_LOG": db_log, "MAX_ATTEMPTS": 1, "ORDERING_KEY": ["key"]}})
    calls = itertools.count()

    def handle(messages, **kwargs):
        if next(calls) < 4:
            conflict()
        Effect.objects.bulk_create([Effect(name=f"{m.id}{m.attempt}") for m in messages])

    publish_many("orders", [Outgoing({"key": "k"}, id) for id in "abcd"])
    with in_process.connected(handle, batch_received, sender="orders"):
        burst_until(lambda: effects().total() >= 4)

    assert [each.name for each in Effect.objects.order_by("pk")] == ["a1", "b1", "c1", "d1"]


@on_postgres
def test_a_lasting_conflict_waits_ever_longer_and_is_reported(shop, project):
    shop.configure({"orders": {"MAX_ATTEMPTS": 1}})
    shop.receivers("""
        @receiver(message_received)
        async def handle(message, **kwargs):
            from asgiref.sync import sync_to_async

            note(message)
            failure = "DO $$ BEGIN RAISE serialization_failure; END $$"
            await sync_to_async(lambda: connection.cursor().execute(failure))()
    """)
    publish("orders", 1)

    project.consumer().wait_for_output("conflicts in a row", 15)

    notes = project.notes()
    assert {note["attempt"] for note in notes} == {1}
    assert notes[6]["time"] - notes[5]["time"] >= 0.15


@on_postgres
def test_a_conflict_does_not_excuse_another_receivers_failure(shop):
    shop.configure({"orders": {"MAX_ATTEMPTS": 1}})
    shop.receiver(lambda **kwargs: conflict())
    shop.receiver(lambda **kwargs: execute("SELECT 1 / 0"))
    publish("orders", 1)

    burst()

    [letter] = dead_letters()
    assert "division by zero" in letter.report.error


@on_postgres
@pytest.mark.parametrize(("wrapper", "calls"), [(RuntimeError, 2), (Reject, 1)])
def test_a_wrapped_conflict_is_free_unless_the_receiver_gives_up(shop, wrapper, calls):
    shop.configure({"orders": {"MAX_ATTEMPTS": 1}})
    attempts = []

    def handle(message, **kwargs):
        attempts.append(message.attempt)
        try:
            if len(attempts) == 1:
                conflict()
        except DatabaseError as error:
            raise wrapper("Not billed.") from error

    shop.receiver(handle)
    publish("orders", 1)
    burst_until(lambda: len(attempts) == 2)

    assert (attempts, len(dead_letters())) == ([1] * calls, 2 - calls)


class Atomic:
    def receiving(self, message):
        return transaction.atomic()


@on_postgres
def test_a_conflict_in_middlewares_transaction_does_not_fail_the_next_receiver(shop):
    shop.configure({"orders": {"MAX_ATTEMPTS": 1}}, MIDDLEWARE=[f"{__name__}.Atomic"])
    calls = itertools.count()
    shop.receiver(lambda **kwargs: next(calls) or conflict())
    shop.receiver(lambda **kwargs: Effect.objects.create(name="next"))
    publish("orders", 1)

    burst_until(effects)

    assert (effects(), dead_letters()) == ({"next": 1}, [])
