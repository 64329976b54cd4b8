"""A project on SQLite goes on writing beside a consumer, with no setting of its own."""

import sqlite3
import time

import pytest
from django.db import connection, transaction

from reliable_pubsub import publish, publish_many
from tests.support.shop import Effect, connected, effects, on_sqlite, rows
from tools.testbed.waiting import wait_for

pytestmark = on_sqlite


@pytest.fixture(params=["wal", "delete"])
def journal(request, shop):
    with connection.cursor() as cursor:
        cursor.execute(f"PRAGMA journal_mode = {request.param}")


@pytest.mark.parametrize("db_log", [True, False], ids=["log", "sweep"])
def test_a_transaction_that_reads_and_then_writes_is_not_locked_out(journal, shop, project, db_log):
    shop.configure({"orders": {"DB_LOG": db_log}})
    project.consumer()

    for _ in range(10):
        with transaction.atomic():
            effects()
            time.sleep(0.03)  # The view's work, while the consumer sees to the last message.
            Effect.objects.create(name="order")
            publish("orders", 1)

    assert project.wait_until_settled().dead == 0
    wait_for(lambda: not rows(), what="the sweep to delete the rows")
    assert (effects(), project.counts().total()) == ({"order": 10}, 10)


def test_a_backlog_of_logged_messages_leaves_the_project_its_turn(shop, project):
    shop.configure({"orders": {"DB_LOG": True}})
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message)
            time.sleep(0.2)
    """)
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA journal_mode = wal")
    publish_many("orders", range(300))
    project.consumer("--concurrency", "2")

    for _ in range(3):
        project.wait_for_notes(len(project.notes()) + 1)
        Effect.objects.create(name="order")

    assert effects() == {"order": 3}


def takes_the_write_lock(alias="default"):
    with transaction.atomic(alias):
        rival = sqlite3.connect(transaction.get_connection(alias).settings_dict["NAME"], timeout=0)
        try:
            rival.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
        finally:
            rival.close()
    return False


def test_only_a_database_that_we_write_to_and_that_has_no_mode_is_changed(shop, other, tmp_path):
    transaction.get_connection(other).close()  # It connected before it had an outbox.
    assert takes_the_write_lock() and takes_the_write_lock(other)
    with connected("legacy", shop.database | {"NAME": str(tmp_path / "legacy")}):
        assert not takes_the_write_lock("legacy")

    shop.configure({"orders": {"OUTBOX": False}})
    connection.close()
    assert not takes_the_write_lock()

    shop.configure()
    connection.settings_dict["OPTIONS"]["transaction_mode"] = "DEFERRED"
    connection.close()
    assert not takes_the_write_lock()
