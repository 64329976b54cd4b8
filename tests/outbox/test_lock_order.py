"""Sweeps change the same rows at once, so each has to lock them in the same order."""

import time

import pytest
from django.db import connection, transaction
from reliable_pubsub.outbox.rows import Stage

from reliable_pubsub import publish
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.outbox import rows as outbox
from tests.support.shop import leave_rows, on_servers, threads
from tools.testbed.waiting import wait_for

WRITES = {
    "move": lambda rows: outbox.move(rows, Stage.DELAYED),
    "delete": outbox.delete,
    "lose": lambda rows: outbox.move_all_to_lost("orders"),
}


def someone_waits():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_locks WHERE NOT granted "
            "AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            if connection.vendor == "postgresql"
            else "SELECT count(*) FROM information_schema.innodb_lock_waits"
        )
        return cursor.fetchone()[0] or time.sleep(0.11)  # InnoDB renews this table only when idle.


@on_servers
@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_waits_for_a_row_holds_no_later_one(shop, write):
    leave_rows(items=range(20))
    first, *later = rows = outbox.oldest("orders", Stage.NEW, 20)
    leave_rows("orders", range(200))
    outbox.move(later, Stage.STORED)
    outbox.move([first], Stage.SCHEDULED)  # It is now the last in the index of stages.
    if connection.vendor == "postgresql":  # And in the file, which a small table is read from.
        name = OutboxMessage._meta.db_table
        connection.cursor().execute(f"CLUSTER {name} USING pubsub_outbox_stage; ANALYZE {name}")
    locking = OutboxMessage.objects.select_for_update(skip_locked=True)

    with threads() as spawn:
        with transaction.atomic():
            locking.get(pk=first.pk)
            writing = spawn(WRITES[write], rows[::-1])
            wait_for(someone_waits, 30, "the write to reach the locked row")
            free = [row for row in later if locking.filter(pk=row.pk).first()]
        writing.result()

    assert free == later
    assert not OutboxMessage.objects.filter(stage__in=[Stage.STORED, Stage.SCHEDULED]).exists()


@on_servers
@pytest.mark.parametrize("write", WRITES)
def test_a_write_waits_for_no_request(shop, write):
    leave_rows(items=range(3))
    outbox.move(rows := outbox.oldest("orders", Stage.NEW, 3), Stage.STORED)

    with threads() as spawn, transaction.atomic():
        publish("orders", 1)
        spawn(WRITES[write], rows).result(timeout=20)
        transaction.set_rollback(True)

    assert not OutboxMessage.objects.filter(stage=Stage.STORED).exists()
