"""Releases with different SCHEDULES, side by side."""

import time

import pytest

from reliable_pubsub.models import ScheduleState
from reliable_pubsub.schedules import listed
from reliable_pubsub.schedules.scheduler import Scheduler
from tests.schedules.support import INTERVAL, deploy, gaps, often, shown, ticks, wait_for_more
from tests.support.shop import on_postgres, on_sqlite
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

ONE = {"beat": often(), "changed": often("one"), "only one": often()}
TWO = {"beat": often(), "changed": often("two", 300), "only two": often()}


def in_force():
    return set(ScheduleState.objects.values_list("name", flat=True))


def now():
    return time.time() * 1000


@on_postgres
@pytest.mark.parametrize(("old", "new"), [("one", "two"), ("two", "one")])
def test_the_newest_release_decides_until_it_is_rolled_back(shop, project, old, new):
    releases = {"one": ONE, "two": TWO}

    def start(release):
        deploy(shop, releases[release], LEASE=3)
        return project.consumer()

    def latest_of(release):
        return max(ticks(project, f"only {release}") + ticks(project, "changed", release))

    start(old)
    wait_for_more(project, 2, "changed")
    deployed_at = now()
    canary = start(new)
    wait_for(lambda: in_force() == set(releases[new]))
    taken_over_at = now()
    start(old)  # A restart of an old process is no rollback.
    second = start(new)
    canary.stop()  # Nor is the end of one of the new ones.
    wait_for_more(project, 5, "changed", new)

    assert latest_of(old) < taken_over_at
    assert ticks(project, f"only {new}")[0] >= deployed_at + INTERVAL
    assert set(gaps(ticks(project, f"only {new}"))) == {INTERVAL}

    second.stop()
    rolled_back_at = now()
    wait_for_more(project, 3, "changed", old)

    assert latest_of(new) < rolled_back_at
    assert not [t for t in ticks(project, f"only {old}") if taken_over_at < t < rolled_back_at]
    assert set(gaps(ticks(project))) == {INTERVAL}


@pytest.fixture
def start(shop):
    """Return a function that begins a process's scheduler, which only works when it is told to."""
    started = []

    def start(schedules, is_burst=False, **options):
        deploy(shop, schedules, **{"LEASE": 30, "RECOVERY_INTERVAL": 0.001} | options)
        started.append(Scheduler(listed.read(), is_burst=is_burst))
        started[-1].work()
        return started[-1]

    yield start
    for each in started:
        each.resign()


def look(scheduler):
    scheduler._look_at = scheduler._bid._renew_at = 0
    scheduler.work()
    return scheduler.is_seated


def hourly(*names):
    return dict.fromkeys(names, often(interval=3_600_000))


def test_removing_the_last_schedule_withdraws_it(start):
    old = start(hourly("a"))
    assert in_force() == {"a"}

    new = start({})

    assert (in_force(), look(old), look(new)) == (set(), False, True)


@on_sqlite
def test_rolling_back_the_first_schedule_withdraws_it(start, shop):
    old = start({}, LEASE=0.5)
    assert not look(old)
    new = start(hourly("a"))
    assert (look(old), look(new), in_force()) == (False, True, {"a"})

    new.resign()

    wait_for(lambda: look(old))
    assert in_force() == set()
    assert (look(start(hourly("a"))), in_force()) == (True, {"a"})  # It is deployed again.


@on_sqlite
def test_a_release_that_comes_back_after_it_had_gone_is_the_newest(start, client):
    start(hourly("a")).resign()
    [key] = client.keys("*:release:*")
    start(hourly("b"))
    assert not start(hourly("a")).is_seated
    client.delete(key)  # In place of a minute.

    assert (look(start(hourly("a"))), in_force()) == (True, {"a"})


@on_sqlite
def test_neither_a_burst_nor_a_process_with_another_redis_displaces_a_consumer(start, shop):
    consumer = start(hourly("a"))

    assert not start(hourly("b"), is_burst=True).is_seated
    with RedisServer() as another:
        assert not start(hourly("c"), REDIS=another.url).is_seated

    deploy(shop, hourly("a"))
    assert (look(consumer), in_force()) == (True, {"a"})


@on_sqlite
def test_services_that_share_a_database_keep_their_own_schedules(start):
    mail = start(hourly("a"), GROUP="mail")
    billing = start(hourly("a", "b"), GROUP="billing")

    assert (look(mail), look(billing), ScheduleState.objects.count()) == (True, True, 3)


@on_sqlite
def test_new_data_keeps_the_next_tick_and_a_new_timing_keeps_only_one_that_it_shares(start):
    def cron(expression):
        return {"CRON": expression, "TIME_ZONE": "UTC", "CHANNEL": "orders"}

    start(hourly("beat") | {"shared": cron("0 3 1 1 *"), "moved": cron("0 3 1 1 *")}).resign()
    next_tick = shown().next_tick
    missed = 1_735_700_400_000  # 03:00 on the first day of 2025.
    ScheduleState.objects.exclude(name="beat").update(next_tick=missed, due=missed)

    changed = {"beat": often("new", 3_600_000), "shared": cron("0 3 1 1,7 *")}
    start(changed | {"moved": cron("0 4 1 1 *")})

    assert shown().next_tick == next_tick
    assert shown("shared").last_tick
    assert not shown("moved").last_tick
