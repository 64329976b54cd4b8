"""Ticks, with real consumers, Redis and databases."""

import re
import signal
import time
from datetime import datetime

import pytest
from django.core.management.base import CommandError

from reliable_pubsub.models import ScheduleState, SweeperSeat
from reliable_pubsub.schedules import listed, targets
from reliable_pubsub.schedules.scheduler import Scheduler
from tests.outbox.test_copies import on_a_copy
from tests.schedules.support import INTERVAL, deploy, gaps, often, shown, ticks, wait_for_more
from tests.support.shop import end_sessions, on_postgres, on_sqlite, pubsub, stored, sweep
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

# It notes which process sends each tick, and can stop there with the transaction open.
NOTE_SENDERS = """
    from reliable_pubsub.schedules import targets

    def send(ticks, send=targets.send):
        send(ticks)
        note(event="sent")
        if is_open("fault"):
            number = int((HERE / "gate-fault").read_text() or 0)
            if number:
                (HERE / "gate-fault").unlink()
                os.kill(os.getpid(), number)

    targets.send = send

    @receiver(message_received)
    def handle(message, **kwargs):
        note(message)
"""


def sent_once_each():
    """Read the stream, since a receiver of a killed consumer may run twice."""
    times = [
        round(datetime.fromisoformat(each.id.split(":", 2)[2]).timestamp() * 1000)
        for each in stored()
    ]
    return set(gaps(sorted(times))) == {INTERVAL}


def test_each_tick_is_sent_once_while_consumers_are_killed_frozen_and_stopped(
    shop, project, database
):
    deploy(shop, {"beat": often()}, LEASE=3)
    project.receivers(NOTE_SENDERS)
    starting = [project.start("run_consumer") for _ in range(3)]
    for each in starting:
        each.wait_for_output("Ready")
    consumers = {each.pid: each for each in starting}
    project.wait_for_notes(3, "sent")

    def sender():
        return project.notes("sent")[-1]["pid"]

    def wait_for_another_than(pid):
        wait_for(lambda: sender() != pid, 30, "another consumer to take over")
        wait_for(lambda: shown().overdue_by < 0)

    killed = sender()
    project.write("gate-fault", str(signal.SIGKILL.value))
    wait_for_another_than(killed)

    second = sender()
    if "sqlite" in database["ENGINE"]:  # There, a frozen transaction locks the whole database.
        consumers[second].stop()
        wait_for_another_than(second)
    else:
        project.write("gate-fault", str(signal.SIGSTOP.value))
        wait_for_another_than(second)
        consumers[second].thaw()
    wait_for_more(project, 5)

    assert sent_once_each()
    assert project.status().duplicates == 0
    assert not any("Schedule" in each.output for each in consumers.values())


@on_postgres
@pytest.mark.own_redis
def test_no_tick_is_lost_with_redis_or_with_a_connection(shop, project, redis, server):
    deploy(shop, {"beat": often()}, channels={"orders": {"DB_LOG": True}}, LEASE=5)
    project.consumer(), project.consumer()
    wait_for_more(project)

    redis.flush()
    wait_for_more(project)

    redis.kill()
    before = shown().last_tick
    wait_for(lambda: (shown().last_tick - before).total_seconds() > 1, 30, "ticks with no Redis")
    redis.start()
    wait_for_more(project, 8)
    assert len(set(ticks(project))) == len(ticks(project))

    end_sessions(server)  # A receiver may lose its transaction too, and run again.
    wait_for_more(project, 8)

    until = ticks(project)[-1]
    wait_for(lambda: set(gaps(sorted({t for t in ticks(project) if t <= until}))) == {INTERVAL})


@on_sqlite
def test_after_downtime_only_the_latest_tick_runs_and_the_log_counts_the_rest(shop, project):
    deploy(shop, {"beat": often(), "rare": often(interval=3_600_000)})
    first = project.consumer()
    wait_for_more(project)
    first.stop()
    last = round(shown().last_tick.timestamp() * 1000)
    wait_for(lambda: shown().overdue_by > 1)
    with pytest.raises(CommandError, match=r"Schedule 'beat' is overdue by \ds"):
        pubsub("health", "--max-age", "1")

    second = project.consumer()
    wait_for(lambda: len([each for each in ticks(project) if each > last]) >= 3)

    [missed] = re.findall(r"Schedule 'beat' missed (\d+) ticks", second.output)
    assert [gap for gap in gaps(ticks(project)) if gap != INTERVAL] == [int(missed) * INTERVAL]
    assert (ticks(project, "rare"), shown("rare").last_tick) == ([], None)
    assert "Schedule" not in pubsub("health", "--max-age", "10")


SHIFTED_CLOCK = """
import pathlib, time
TIME_ZONE = "Europe/Paris"
_real, _file = time.time_ns, pathlib.Path(__file__).parent / "shift"
time.time_ns = lambda: _real() + int(_file.read_text()) * 10**9
time.time = lambda: time.time_ns() / 10**9
"""


@on_sqlite
def test_a_daily_job_runs_once_when_the_clocks_change(shop, project):
    def move_to(utc):
        shift = datetime.fromisoformat(f"{utc}Z").timestamp() - time.time()
        project.write("shift.new", str(int(shift) + 1))
        (project.directory / "shift.new").rename(project.directory / "shift")

    def next_tick():
        return ScheduleState.objects.values_list("next_tick", flat=True).first()

    def is_next(utc):
        return next_tick() == datetime.fromisoformat(f"{utc}Z").timestamp() * 1000

    deploy(shop, {"beat": {"CRON": "30 2 * * *", "CHANNEL": "orders"}}, SHIFTED_CLOCK)
    move_to("2047-03-31T00:00")  # At 02:00 in Paris it will be 03:00.
    consumer = project.consumer()
    wait_for(lambda: is_next("2047-03-31T01:00"))
    move_to("2047-03-31T01:00")
    wait_for(lambda: is_next("2047-04-01T00:30"))
    move_to("2047-10-27T00:00")  # At 03:00 it will be 02:00 again.
    wait_for(lambda: is_next("2047-10-27T00:30"))
    move_to("2047-10-27T00:30")
    wait_for(lambda: is_next("2047-10-28T01:30"))

    assert [note["headers"]["tick"][:16] for note in project.wait_for_notes(3)] == [
        "2047-03-31T01:00",
        "2047-10-26T00:30",
        "2047-10-27T00:30",
    ]
    assert "missed 209 ticks since 2047-04-01 02:30:00 CEST" in consumer.output


def burst():
    scheduler = Scheduler(listed.read(), is_burst=True)
    scheduler.work_off()
    scheduler.resign()
    sweep()


@pytest.fixture
def overdue(shop):
    """A schedule whose tick fell due a minute ago, while no consumer ran."""
    deploy(shop, {"beat": often(interval=3_600_000)})
    burst()
    due = round((time.time() - 60) * 1000)
    assert ScheduleState.objects.update(next_tick=due, due=due) == 1


def test_a_copy_for_staging_runs_none_of_productions_ticks(
    shop, overdue, database, tmp_path, caplog
):
    with on_a_copy(database, tmp_path), RedisServer() as redis:
        deploy(shop, {"beat": often(interval=3_600_000)}, REDIS=redis.url)
        burst()

        assert stored() == []
        assert -3600 <= shown().overdue_by < -3500
        assert "The database is a copy" in caplog.text


@on_sqlite
def test_a_new_address_for_the_database_alone_loses_no_tick(shop, overdue, database, tmp_path):
    with on_a_copy(database, tmp_path):
        burst()
        assert len(stored()) == 1


@on_sqlite
@pytest.mark.parametrize("command", [("run_consumer", "--burst"), ("pubsub", "relay", "--burst")])
def test_a_burst_sends_what_is_due_even_to_a_new_redis(shop, project, overdue, redis, command):
    redis.flush()
    assert "Schedule 'beat' missed 1 tick since" in project.manage(*command).stderr
    assert len(stored()) == 1


COUNT_STATEMENTS = """
    from django.db.backends.signals import connection_created

    def count(execute, sql, *args):
        note(event="statement", sql=sql)
        return execute(sql, *args)

    @receiver(connection_created)
    def watch(connection, **kwargs):
        if count not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, count)

    @receiver(message_received)
    def handle(message, **kwargs):
        note(message)
"""


@on_postgres
def test_an_idle_service_runs_a_few_statements_a_second_whatever_its_schedules(shop, project):
    many = {f"job {n}": often(interval=3_600_000 + n) for n in range(1000)}
    deploy(shop, many, LEASE=10, RECOVERY_INTERVAL=1)
    project.receivers(COUNT_STATEMENTS)
    for each in [project.start("run_consumer"), project.start("run_consumer")]:
        each.wait_for_output("Ready")
    wait_for(lambda: ScheduleState.objects.count() == 1000)
    wait_for(lambda: SweeperSeat.objects.filter(channel="orders").exclude(checkpoint=""))
    began = time.time() + 2

    def since():
        return [each for each in project.notes("statement") if each["time"] > began]

    wait_for(lambda: since() and since()[-1]["time"] > began + 3)

    assert len(since()) <= 5 * (since()[-1]["time"] - began)
    assert not [each for each in since() if "schedulestate" in each["sql"]]


@on_sqlite
def test_a_tick_that_fails_holds_up_no_other_and_is_sent_later(shop, monkeypatch, caplog):
    def send(ticks, send=targets.send):
        send(ticks)
        if "bad" in [name for _, name, _ in ticks]:
            raise LookupError("no tenant")

    deploy(shop, dict.fromkeys(["bad", "good"], often(interval=3_600_000)))
    burst()
    due = round(time.time() * 1000) - 1
    ScheduleState.objects.update(next_tick=due, due=due)

    with monkeypatch.context() as patch:
        patch.setattr(targets, "send", send)
        burst()

    assert [each.id.split(":")[1] for each in stored()] == ["good"]
    assert "Schedule 'bad' can't send its tick" in caplog.text
    with pytest.raises(CommandError, match="'bad' can't send a tick: LookupError: no tenant"):
        pubsub("health")

    ScheduleState.objects.filter(name="bad").update(due=due)  # In place of five seconds.
    burst()
    assert [each.id.split(":")[1] for each in stored()] == ["good", "bad"]
    assert (shown("bad").error, shown("bad").last_tick) == (None, shown("good").last_tick)
