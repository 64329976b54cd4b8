"""A database that was copied from another installation, and ones that only seem so."""

import shutil
from contextlib import contextmanager

import pytest
from django.core.management.base import CommandError
from django.db import connections

from reliable_pubsub import cancel, publish
from reliable_pubsub.outbox.tables import databases
from tests.support.by_hand import Puppet, pubsub
from tests.support.delays import scheduled_ids
from tests.support.shop import commit, connected, leave_rows, rows, stored_ids, sweep
from tools.testbed.redis_servers import RedisServer


@contextmanager
def on_a_copy(database, tmp_path):
    connection, name = connections["default"], f"{database['NAME']}_copy"
    connection.close()
    if connection.vendor == "sqlite":
        shutil.copy(database["NAME"], name)
    elif connection.vendor == "postgresql":
        with connection._nodb_cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name} TEMPLATE {database['NAME']}")
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
            for table in connection.introspection.table_names():
                cursor.execute(f"CREATE TABLE {name}.{table} LIKE {table}")
                cursor.execute(f"INSERT INTO {name}.{table} SELECT * FROM {table}")
    databases._identities.clear()  # Its processes are new ones.
    with connected("default", database | {"NAME": name}):
        yield


@pytest.fixture
def production(shop):
    """Return the ids that `main` has finished, those that it has not, and an overdue timer's."""
    for group in ("main", "stopped"):
        pubsub("group", "add", "orders", group)
    finished = commit(count=600)
    Puppet().finish_all()
    unfinished = commit(count=2)
    sweep()
    return finished, unfinished + leave_rows(), publish("orders", 1, id="timer", delay=0)


@pytest.fixture
def staging(shop, production, database, tmp_path):
    with on_a_copy(database, tmp_path), RedisServer() as redis:
        shop.configure(REDIS=redis.url)
        yield


def test_staging_holds_productions_rows_while_its_own_flow(shop, production, staging, caplog):
    with pytest.raises(CommandError, match=r"604 rows and timers are held.*outbox adopt.*clear"):
        pubsub("health")
    own = commit() + leave_rows() + [publish("orders", 1, id="own timer", delay=0)]

    sweep()

    assert Puppet().finish_all() == own
    assert "604 rows and timers of orders are held" in caplog.text
    with pytest.raises(CommandError, match="604 rows and timers are held"):
        pubsub("health")

    assert pubsub("outbox", "clear", answer="y").out.endswith("Deleted 604 held rows and timers.\n")
    assert (stored_ids(), rows(), scheduled_ids()) == (own, [], [])
    assert pubsub("health").out == "Healthy.\n"


def test_adopting_sends_each_group_what_it_had_not_finished(shop, production, staging):
    finished, unfinished, timer = production

    assert pubsub("outbox", "adopt", "--noinput").out == "Adopted 604 held rows and timers.\n"

    assert Puppet().finish_all() == [*unfinished, timer]
    assert Puppet(group="stopped").finish_all() == [*finished, *unfinished, timer]
    sweep()
    assert (rows(), pubsub("health").out) == ([], "Healthy.\n")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_held_timer_can_be_cancelled_and_stays_held_through_a_loss(shop, production, staging):
    sweep()
    with RedisServer() as another:
        shop.configure(REDIS=another.url)
        sweep()
        assert stored_ids() == []

        assert cancel("orders", "timer")

        assert pubsub("outbox", "adopt", "--noinput").out == "Adopted 603 held rows and timers.\n"


def test_a_new_address_for_redis_alone_needs_no_command(shop, production):
    _, unfinished, timer = production

    with RedisServer() as redis:
        shop.configure(REDIS=redis.url)
        sweep()

        assert Puppet().finish_all() == [*unfinished, timer]


def test_a_new_address_for_the_database_alone_needs_none_even_for_a_later_loss(
    shop, production, database, tmp_path, redis
):
    _, unfinished, timer = production

    with on_a_copy(database, tmp_path):
        sweep()
        assert stored_ids()[-4:] == [*unfinished, timer]
        redis.flush()
        sweep()

        assert Puppet().finish_all() == [*unfinished, timer]
