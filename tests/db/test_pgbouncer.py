"""The outbox and the log work behind PgBouncer, with more clients than it has connections."""

from collections import Counter
from uuid import uuid4

import pytest

from tests.support.marks import skip_or_fail
from tests.support.migrated import Migrating
from tests.support.shop import Effect, effects, rows
from tools.testbed.pgbouncer import PgBouncer
from tools.testbed.programs import MissingProgram
from tools.testbed.waiting import wait_for


@pytest.fixture
def migrated():
    return Migrating()


@pytest.fixture
def database(postgres):
    try:
        pooler = PgBouncer(postgres, pool_size=2)
    except MissingProgram as error:
        skip_or_fail(error)
    with pooler:
        yield pooler.create_database(f"pooled_{uuid4().hex}")


@pytest.mark.own_redis
@pytest.mark.parametrize("ordering", [{}, {"ORDERING_KEY": ["key"]}], ids=["plain", "ordered"])
def test_effects_happen_once_through_a_flush_and_the_rows_go(shop, project, redis, ordering):
    shop.configure({"orders": {"DB_LOG": True} | ordering})
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data["number"] >= 5 and not is_open("go"):
                note(message, "holding")
                wait_at("go")
            Effect.objects.create(name=message.id)
    """)
    project.write(
        "web.py",
        """
        from app.receivers import *

        def commit(key):
            for number in range(20):
                with transaction.atomic():
                    publish("orders", {"key": key, "number": number}, id=f"{key}{number}")
            with transaction.atomic():
                publish("orders", {"key": key, "number": 20}, id=f"{key}-rolled-back")
                transaction.set_rollback(True)
        """,
    )
    webs = [project.start("shell", "-c", f"import web; web.commit({key!r})") for key in "abc"]
    assert [web.wait_for_exit() for web in webs] == [0, 0, 0]
    ids = [f"{key}{number}" for key in "abc" for number in range(20)]
    assert Counter(rows()) == Counter(ids)
    consumer = project.consumer("--concurrency", "4")
    project.wait_for_notes(1, "holding")

    redis.command("FLUSHALL")
    project.open_gate("go")

    wait_for(lambda: not rows(), 30, "the outbox to empty")
    assert effects() == Counter(ids)
    if ordering:
        applied = Effect.objects.order_by("pk").values_list("name", flat=True)
        assert sorted(applied, key=lambda id: id[0]) == ids
    consumer.wait_for_output("Recovered")
    assert "Traceback" not in "".join(each.output for each in project.processes)
