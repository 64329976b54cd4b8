"""No statement's work grows with the tables, whatever the database's statistics say."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from reliable_pubsub import Outgoing, cancel, publish_many
from reliable_pubsub.db import planner
from reliable_pubsub.db.tables import fetch
from reliable_pubsub.models import OutboxMessage, Timer
from reliable_pubsub.operations.status import status
from reliable_pubsub.outbox.tables import rows, timers
from reliable_pubsub.outbox.tables.timers import State
from reliable_pubsub.runtime.clock import now_in_ms
from tests.support.health import problems
from tests.support.shop import on_postgres, on_sqlite


def write_rows(count):
    OutboxMessage.objects.bulk_create(
        OutboxMessage(channel="orders", message_id=n, body=b"", extras=b"{}") for n in range(count)
    )
    return list(OutboxMessage.objects.order_by("pk").values_list("pk", flat=True))


def test_rows_and_timers_are_counted_a_part_at_a_time(shop, monkeypatch):
    monkeypatch.setattr(planner, "COUNTED_AT_ONCE", 3)
    pks = write_rows(9)
    publish_many("orders", [Outgoing({}, delay=60) for _ in range(11)])
    Timer.objects.update(due=now_in_ms() + 60_000)

    with CaptureQueriesContext(connection) as queries:
        assert timers.count(connection, "orders", [State.WAITING, State.HELD]) == 11
        assert rows.count(connection, "orders", [rows.NEW, 1]) == 9
        assert rows.count(connection, "orders", [rows.NEW], after_pk=pks[1]) == 7
    reads = [each["sql"] for each in queries if "reliable_pubsub" in each["sql"]]
    assert reads
    assert all("LIMIT" in each for each in reads)


@on_sqlite
def test_health_counts_no_timers_and_status_does(shop, monkeypatch):
    publish_many("orders", [Outgoing({}, delay=60)] * 2)
    assert status()[0].scheduled == 2
    monkeypatch.setattr(timers, "count", lambda *args: pytest.fail("Timers were counted."))
    assert problems() == []


@on_postgres
def test_cancel_reads_only_its_ids_timers_though_the_statistics_are_stale(shop):
    table = Timer._meta.db_table
    shop.configure({"orders": {}, "other": {}})
    publish_many("other", [Outgoing({}, id=n, delay=60) for n in range(100)])
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {table}")
        cursor.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    publish_many("orders", [Outgoing({}, id=n, delay=60) for n in range(2000)])
    rows_read = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE oid = %s::regclass "
        "OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = %s::regclass)"
    )
    with transaction.atomic():
        [(before,)] = fetch(connection, rows_read, [table, table])
        assert cancel("orders", 7)
        [(after,)] = fetch(connection, rows_read, [table, table])
    assert 0 < after - before < 10


def test_each_row_is_placed_at_its_own_position(shop):
    pks = write_rows(7)
    positions = dict(zip(pks, [11, 12, 13, 20, 14, 16, 2**62], strict=True))
    del positions[pks[1]]
    rows.place(connection, 1, positions)
    assert dict(OutboxMessage.objects.values_list("pk", "position")) == positions | {pks[1]: 0}
