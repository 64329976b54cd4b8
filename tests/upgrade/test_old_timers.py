"""Timers that 0.2.0 sets and cancels, while the present code sweeps."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from reliable_pubsub import cancel, publish
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import FormerOutboxMessage, Timer
from reliable_pubsub.outbox.sweeping.sweeper import Sweeper
from tests.publishing.test_scope import SCOPE, tenant
from tests.support.delays import scheduled_ids
from tests.support.shop import on_postgres, on_sqlite, stored_ids, sweep, threads
from tests.upgrade.site import script

SCHEDULED = 3  # A stage of 0.2.0.
TOOLS = """
    def remind(id, body=1, delay=3600):
        with transaction.atomic():
            publish("orders", body, id=id, delay=delay)
"""


@pytest.fixture
def site(site_with_database):
    site_with_database.configure({"orders": {}}, "")
    call_command("migrate", "reliable_pubsub", verbosity=0)
    return site_with_database


@pytest.fixture
def as_released(site):
    released = site.release("0.2.0")
    return lambda source: released.python(script(TOOLS, source))


@on_sqlite
@pytest.mark.parametrize("is_converted", [False, True])
def test_any_tenant_can_cancel_a_timer_from_before_there_were_scopes(
    site, database, as_released, is_converted
):
    as_released("remind('a'); remind('b'); publish('orders', 1, id='c', delay=3600)")
    site.present.configure(database=database, SCOPE=SCOPE)
    if is_converted:
        sweep()

    with tenant("acme"):
        assert (cancel("orders", "a"), cancel("orders", "c")) == (True, True)
        with transaction.atomic():
            assert (cancel("orders", "b"), cancel("orders", "a")) == (True, False)

    sweep()
    assert scheduled_ids() == []


def test_the_release_can_cancel_and_move_timers_that_have_been_converted(as_released):
    as_released("for id in ('inside', 'outside', 'moved', 'kept'): remind(id)")
    sweep()
    assert Timer.objects.count() == 4

    as_released("""
        cancel("orders", "outside")
        with transaction.atomic():
            cancel("orders", "inside")
            cancel("orders", "moved")
            remind("moved", "new body", delay=7200)
        call_command("pubsub", "relay", "--burst")
    """)
    sweep()

    assert scheduled_ids() == ["kept", "moved"]
    assert bytes(Timer.objects.get(message_id="moved").body) == b'"new body"'


@on_sqlite
def test_a_sweep_of_the_release_cannot_bring_back_a_converted_timer(as_released):
    as_released("remind('a')")
    sweep()
    assert cancel("orders", "a")

    # It had read the row before the conversion, and now notes that Redis has it.
    FormerOutboxMessage.objects.update(stage=SCHEDULED)
    sweep()

    assert scheduled_ids() == []


@on_postgres
def test_a_cancellation_finds_a_timer_that_is_converted_at_that_moment(as_released):
    as_released("remind('a')")

    def convert_first(execute, sql, *args):
        if FormerOutboxMessage._meta.db_table in sql:
            start(sweep).result(20)
        return execute(sql, *args)

    with threads() as start, connection.execute_wrapper(convert_first), transaction.atomic():
        assert cancel("orders", "a")

    assert scheduled_ids() == []


@on_sqlite
def test_the_old_table_empties_once_its_timers_have_fired(as_released):
    as_released("remind('a'); remind('b'); remind('c')")
    sweep()
    assert FormerOutboxMessage.objects.count() == 3
    FormerOutboxMessage.objects.filter(message_id="a").update(due=1)
    FormerOutboxMessage.objects.filter(message_id="b").update(due=None)  # As 0.2.0 does when due.

    sweep()

    assert [row.message_id for row in FormerOutboxMessage.objects.all()] == ["c"]


@on_sqlite
def test_a_release_that_never_stops_writing_holds_up_no_timer(as_released):
    as_released("with transaction.atomic(): publish('orders', 1, id='old')")
    row = FormerOutboxMessage.objects.get()
    publish("orders", 1, id="timer", delay=0)
    sweeper = Sweeper("default", get_config().select(), urgent=True)
    sweeper.take_seats()

    for _ in range(5):
        sweeper.work()
        row.pk = None
        row.save()

    assert stored_ids() == ["old", "timer"]
