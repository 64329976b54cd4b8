"""Publishing leaves the caller's transactions as they were, and minds only those it can follow."""

import contextlib

import pytest
from django.db import connection, connections, transaction

from reliable_pubsub import Outgoing, PublishError, cancel, publish, publish_many
from tests.support.shop import on_postgres, on_sqlite, pubsub, stored_ids


def planner_settings():
    with connection.cursor() as cursor:
        cursor.execute("SELECT name, setting FROM pg_settings WHERE name LIKE 'enable%'")
        return dict(cursor.fetchall())


@on_postgres
@pytest.mark.parametrize("own", ["on", "off"])
def test_the_planners_settings_stay_as_the_caller_had_them(shop, own):
    with transaction.atomic():
        connection.cursor().execute(f"SET LOCAL enable_sort = {own}")
        before = planner_settings()

        publish_many("orders", [Outgoing(1, id, delay=60) for id in "ab"])
        cancel("orders", "a")
        pubsub("status")

        assert planner_settings() == before
    assert planner_settings()["enable_sort"] == "on"


@on_sqlite
@pytest.mark.parametrize("outbox", [True, False])
def test_another_alias_with_autocommit_off_holds_no_message_back(shop, other, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}})
    connections[other].settings_dict["AUTOCOMMIT"] = False
    connections[other].close()
    connections[other].ensure_connection()

    publish("orders", 1, id="outside")
    with transaction.atomic(other):
        publish("orders", 1, id="in its block")
    with transaction.atomic():
        publish("orders", 1, id="committed")
    with contextlib.suppress(ZeroDivisionError), transaction.atomic():
        publish("orders", 1, id="rolled back")
        raise ZeroDivisionError

    assert stored_ids() == ["outside", "in its block", "committed"]


@on_sqlite
def test_a_manual_transaction_that_cannot_hold_the_row_is_refused_by_name(shop, other):
    shop.configure({"orders": {"OUTBOX": False}})
    transaction.set_autocommit(False, other)

    with pytest.raises(PublishError, match=r"'other'.*set_autocommit"):
        publish("orders", 1)

    assert stored_ids() == []
