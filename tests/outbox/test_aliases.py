"""Projects with several databases."""

import asyncio

import pytest
from django.core.management.base import CommandError
from django.db import connections, transaction

from reliable_pubsub import InvalidMessage, apublish, cancel, publish
from reliable_pubsub.models import OutboxMessage
from tests.outbox.test_outbox import rolled_back
from tests.support.by_hand import pubsub
from tests.support.delays import scheduled_ids
from tests.support.shop import connected, on_postgres, on_sqlite, stored_ids, sweep, unsent
from tools.testbed.waiting import wait_for


def leave_row(alias, id):
    with transaction.atomic(alias):
        publish("orders", 1, id=id)
        connections[alias].run_on_commit.clear()


@on_sqlite
def test_a_row_is_written_in_the_callers_own_transaction_and_is_swept_and_watched(shop, other):
    with rolled_back(other):
        publish("orders", 1, id="undone")
    leave_row(other, "a")

    assert [OutboxMessage.objects.using(each).count() for each in ("default", other)] == [0, 1]
    assert unsent() == 1
    with pytest.raises(CommandError, match="the oldest outbox row has waited"):
        pubsub("health", "--max-age", "0")
    shop.sweep_in_background()
    wait_for(lambda: stored_ids() == ["a"])


@on_sqlite
@pytest.mark.parametrize("outbox", [True, False])
def test_using_names_the_transaction_to_join(shop, other, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}})
    with transaction.atomic():
        with rolled_back(other):
            publish("orders", 1, id="undone", using=other)
        with transaction.atomic(other):
            publish("orders", 1, id="committed", using=other)
        publish("orders", 1, id="at once", using=other)
        assert stored_ids() == ["committed", "at once"]

    with pytest.raises(InvalidMessage, match="aliases in DATABASES, not 'billing'"):
        asyncio.run(apublish("orders", 1, using="billing"))
    with pytest.raises(InvalidMessage, match="aliases in DATABASES"):
        cancel("orders", 1, using="billing")


@on_sqlite
def test_cancel_finds_a_timer_in_another_database_and_follows_the_callers_transaction(shop, other):
    with transaction.atomic(other):
        publish("orders", 1, id="theirs", delay=60)
    publish("orders", 1, id="ours", delay=61)

    assert not cancel("orders", "theirs", using="default")
    with rolled_back():
        assert cancel("orders", "theirs")
    assert scheduled_ids() == ["theirs", "ours"]

    with transaction.atomic(other):
        assert cancel("orders", "ours")
    assert cancel("orders", "theirs")
    assert scheduled_ids() == []


@on_sqlite
def test_a_transaction_on_a_database_with_no_tables_still_decides(shop, tmp_path):
    entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "legacy.sqlite3")}
    with connected("legacy", entry):
        with rolled_back("legacy"):
            publish("orders", 1, id="undone")
        with transaction.atomic("legacy"):
            publish("orders", 1, id="a")
            assert stored_ids() == []

        assert (stored_ids(), sweep(), OutboxMessage.objects.count()) == (["a"], 0, 1)


@on_postgres
def test_a_replica_is_left_alone_and_an_unrelated_database_that_is_down_is_a_warning(
    shop, database
):
    read_only = database | {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}
    down = {"ENGINE": "django.db.backends.sqlite3", "NAME": "/no/such/folder/db.sqlite3"}
    leave_row("default", "a")

    with connected("replica", read_only), connected("reports", down):
        assert (unsent(), sweep(), cancel("orders", "b")) == (1, 1, False)
        shop.project.consumer()
        assert (
            "Warning: orders: the outbox can't be read, in database 'reports'"
            in pubsub("health").out
        )


@on_postgres
def test_a_transaction_on_a_replica_is_not_written_to(shop, database):
    read_only = database | {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}

    with connected("replica", read_only), transaction.atomic("replica"):
        publish("orders", 1, id="a")
        publish("orders", 1, id="b", using="replica")
        assert stored_ids() == []

    assert stored_ids() == ["a", "b"]


class OnlyDefault:
    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


@on_sqlite
def test_no_row_goes_to_a_database_that_is_not_swept(shop, other, settings):
    settings.DATABASE_ROUTERS = [OnlyDefault()]  # It came after the migration.

    with transaction.atomic(other):
        publish("orders", 1, id="a", delay=0)
    publish("orders", 1, id="b", delay=0, using=other)

    sweep()
    assert stored_ids() == ["a", "b"]


@on_sqlite
def test_a_transaction_on_a_database_with_no_tables_can_cancel_its_own_timer(shop, tmp_path):
    entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "legacy.sqlite3")}
    with connected("legacy", entry):
        with transaction.atomic("legacy"):
            cancel("orders", publish("orders", 1, delay=60))

        assert scheduled_ids() == []


@on_sqlite
def test_a_router_that_raises_for_a_while_ends_no_thread(shop, other, settings, caplog):
    class Moody:
        error = LookupError("no tenant")

        def allow_migrate(self, db, app_label, **hints):
            if self.error:
                raise self.error

    leave_row("default", "a")
    settings.DATABASE_ROUTERS = [router := Moody()]
    shop.sweep_in_background()
    wait_for(lambda: "no tenant" in caplog.text, 5)

    router.error = None

    wait_for(lambda: stored_ids() == ["a"], 10)
