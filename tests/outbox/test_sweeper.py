"""One process sweeps, any can, and waiting for that costs the database nothing."""

import signal
import time

import pytest
from django.db import connection

from reliable_pubsub import publish
from reliable_pubsub.conf import get_config
from reliable_pubsub.models import SweeperSeat
from reliable_pubsub.outbox.sweeping.sweeper import Sweeper
from reliable_pubsub.outbox.tables.seats import Deposed
from tests.support.by_hand import Puppet
from tests.support.shop import (
    commit,
    leave_rows,
    on_postgres,
    on_servers,
    on_sqlite,
    rows,
    sessions,
    stored_ids,
    sweep,
    threads,
)
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

# It serves one request, publishes nothing, and notes every statement of its threads.
WEB_SERVER = """
    from app.receivers import *
    from django.core.signals import request_started
    from django.db.backends.signals import connection_created

    def note_statement(execute, sql, *more):
        note(None, "statement")
        if "reliable_pubsub_timer" in sql and sql.startswith("UPDATE") and is_open("freeze"):
            os.remove("gate-freeze")
            note(None, "freezing")
            signal.raise_signal(signal.SIGSTOP)  # After os.kill(), this thread could run on.
        return execute(sql, *more)

    @receiver(connection_created)
    def watch(connection, **kwargs):
        if note_statement not in connection.execute_wrappers:
            connection.execute_wrappers.append(note_statement)

    request_started.send(None)
    note(None, "serving")
    wait_at("stop")
"""


def holder():
    return SweeperSeat.objects.values_list("holder", flat=True).first()


def start_web_servers(project, count):
    project.write("web.py", WEB_SERVER)
    serving = len(project.notes("serving"))
    servers = [project.start("shell", "-c", "import web") for _ in range(count)]
    project.wait_for_notes(serving + count, "serving")
    wait_for(holder, what="a sweeper")
    return servers


@on_postgres
def test_a_web_server_alone_fires_timers_recovers_and_tidies(shop, project, redis):
    [web] = start_web_servers(project, 1)
    ids = [*commit(count=2), publish("orders", 1, delay=0.1)]
    wait_for(lambda: stored_ids() == ids)

    redis.flush()

    wait_for(lambda: stored_ids() == ids, 10, "the recovery")
    Puppet().finish_all()
    wait_for(lambda: rows() == [], 10, "the rows to go")
    project.open_gate("stop")
    assert (web.wait_for_exit(), holder()) == (0, "")


@on_postgres
def test_an_idle_service_runs_a_few_statements_a_second_on_one_connection(shop, project, server):
    names = [f"channel-{n}" for n in range(5)]
    shop.configure({name: {} for name in names}, RECOVERY_INTERVAL=1)
    for name in names:
        publish(name, 1, delay=30 * 86400)
    start_web_servers(project, 3)
    wait_for(lambda: len(sessions(server)) == 1 and not SweeperSeat.objects.filter(checkpoint=""))
    began = time.time()

    def since():
        return [each for each in project.notes("statement") if each["time"] > began + 1]

    wait_for(lambda: since() and since()[-1]["time"] > began + 3.5)

    assert len({each["pid"] for each in since()}) == 1
    assert len(since()) <= 2 * (since()[-1]["time"] - began)


@on_servers
@pytest.mark.parametrize("fault", ["killed", "frozen in its transaction"])
def test_a_sweeper_is_replaced_and_nothing_is_lost_or_repeated(shop, project, fault):
    shop.configure(LEASE=1.5)
    [first] = start_web_servers(project, 1)
    start_web_servers(project, 1)
    first_name = holder()

    if fault == "killed":
        first.kill()
    else:
        project.open_gate("freeze")
    ids = [publish("orders", 1, delay=0.05)]

    wait_for(lambda: stored_ids() == ids, 10, "the other process to fire the timer")
    assert holder() != first_name
    if fault != "killed":
        assert len(project.notes("freezing")) == 1
        first.send(signal.SIGCONT)
        first.wait_for_output("Will keep trying")
    ids.append(publish("orders", 1, delay=0.05))
    wait_for(lambda: len(stored_ids()) >= 2)
    assert stored_ids() == ids


def test_a_deposed_sweeper_changes_nothing(shop):
    deposed = Sweeper("default", get_config().select())
    deposed.take_seats()
    [ledger] = deposed.ledgers

    with threads() as start:
        start(sweep).result()

    with pytest.raises(Deposed):
        ledger.save(groups=["ghost"])
    assert b"ghost" not in bytes(SweeperSeat.objects.get().notes)
    assert not connection.in_atomic_block


@on_postgres
def test_a_laptop_with_another_redis_takes_no_row_while_a_sweeper_lives(shop, project):
    shop.configure(RECOVERY_INTERVAL=1)
    start_web_servers(project, 1)
    ids = leave_rows(items=range(3))

    with RedisServer() as laptops:
        shop.configure(REDIS=laptops.url)
        assert (sweep(), stored_ids()) == (0, [])

    shop.configure()
    wait_for(lambda: stored_ids() == ids)


@on_sqlite
def test_a_short_process_sends_what_others_have_left_before_it_ends(shop, project):
    shop.receivers("")
    ids = leave_rows()

    project.python("with transaction.atomic(): publish('orders', 1, id='own')")

    assert (stored_ids(), holder()) == (["own", *ids], "")
