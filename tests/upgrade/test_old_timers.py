"""Timers that 0.2.0 sets and cancels, while the present code sweeps."""

import pytest
from django.core.management import call_command
from django.db import transaction

from reliable_pubsub import cancel
from reliable_pubsub.models import Timer
from tests.publishing.test_scope import SCOPE, tenant
from tests.support.delays import scheduled_ids
from tests.support.shop import on_sqlite, sweep
from tests.upgrade.site import script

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
