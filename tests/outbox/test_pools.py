"""The outbox's own cases, behind PgBouncer and on Django's pool of connections."""

from uuid import uuid4

import pytest
from django.db import connections

from reliable_pubsub import publish
from tests.outbox import test_durability, test_sweeper, test_timers
from tests.support.marks import skip_or_fail
from tests.support.migrated import Migrating
from tests.support.shop import commit, stored_ids
from tools.testbed.pgbouncer import PgBouncer
from tools.testbed.programs import MissingProgram
from tools.testbed.waiting import wait_for

POOL_SIZE = 4  # For the test, the sweeper and two threads.


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    try:
        pooler = PgBouncer(postgres, pool_size=POOL_SIZE)
    except MissingProgram as error:
        skip_or_fail(error)
    with pooler:
        yield pooler


@pytest.fixture
def migrated():
    return Migrating()


@pytest.fixture(params=["pgbouncer", "django"])
def database(request, postgres):
    name = f"pooled_{uuid4().hex}"
    if request.param == "pgbouncer":
        yield request.getfixturevalue("pgbouncer").create_database(name)
        return
    pool = {"min_size": 1, "max_size": POOL_SIZE, "timeout": 10}
    entry = postgres.create_database(name) | {"OPTIONS": {"pool": pool}}
    yield entry
    # A pool belongs to its alias, and would serve the next test's database too.
    from django.db.backends.postgresql.base import DatabaseWrapper

    DatabaseWrapper(connections.configure_settings({"default": entry})["default"]).close_pool()


@pytest.mark.parametrize(
    "case",
    [
        test_timers.test_a_timer_can_be_moved_whether_it_waits_is_overdue_or_has_fired,
        test_timers.test_a_cancellation_either_wins_or_knows_that_it_has_lost,
        test_timers.test_an_open_transaction_holds_up_only_its_own_timer,
        test_durability.test_many_dead_letters_hide_no_finished_row,
        test_sweeper.test_a_deposed_sweeper_changes_nothing,
    ],
)
def test_a_case_passes_here_too(shop, case):
    case(shop)


def test_a_sweeper_recovers_and_keeps_no_connection_between_its_looks(shop, redis):
    shop.sweep_in_background()
    ids = [*commit(count=2), publish("orders", 1, delay=0.05)]
    wait_for(lambda: stored_ids() == ids)

    redis.flush()

    wait_for(lambda: stored_ids() == ids, 10, "the recovery")
    if pool := connections["default"].pool:
        connections["default"].close()
        wait_for(lambda: pool.get_stats()["pool_available"] == pool.get_stats()["pool_size"])
