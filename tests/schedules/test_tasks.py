"""Schedules of tasks, in a project that has no channel."""

import re

import pytest

from reliable_pubsub.models import ScheduleState
from reliable_pubsub.schedules.checks import check_schedules
from reliable_pubsub.testing import drain
from tests.schedules.support import INTERVAL, LEASE
from tests.support.shop import on_sqlite
from tests.tasks.library import BACKEND, task

LIBRARY = task.__module__.removesuffix(".base")
IMMEDIATE = f"{LIBRARY}.backends.immediate.ImmediateBackend"

calls = []


@task(takes_context=True)
def report(context, days, *, to="sales"):
    calls.append((days, to))


@pytest.fixture
def schedule(settings):
    def schedule(backend=BACKEND, **options):
        settings.TASKS = {"default": {"BACKEND": backend}}
        nightly = {"CRON": "0 3 * * *", "TIME_ZONE": "UTC", "TASK": f"{__name__}.report"}
        settings.RELIABLE_PUBSUB = {"GROUP": "shop", "SCHEDULES": {"report": nightly | options}}

    calls.clear()
    return schedule


@pytest.mark.parametrize("backend", [BACKEND, IMMEDIATE])
def test_drain_runs_a_nightly_task_once_a_day(schedule, backend, db):
    schedule(backend, ARGS=(7,), KWARGS={"to": "finance"})
    drain(advance=3 * 86400 - 0.01)
    assert calls == [(7, "finance")] * 3


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({}, "E052", "don't fit its task: missing a required argument: 'days'"),
        ({"ARGS": "7"}, "E052", "['ARGS'] must be a list, not str"),
        ({"KWARGS": {"days": {7}}}, "E052", "['KWARGS'] must have only what JSON can hold"),
        ({"ARGS": [float("inf")]}, "E052", "['ARGS'] must have only what JSON can hold"),
        ({"ARGS": [7], "backend": IMMEDIATE}, "W050", "has a task of ImmediateBackend"),
    ],
)
def test_a_task_that_would_not_run_well_is_named(schedule, options, code, text):
    schedule(**options)
    [found] = check_schedules()
    assert found.id == f"reliable_pubsub.{code}"
    assert text in found.msg


def start_project(shop, backend):
    project = shop.project
    project.receivers("")
    project.write(
        "app/tasks.py",
        f"""
        from {LIBRARY} import task
        from app.receivers import note

        @task(takes_context=True)
        def beat(context, word):
            note(id=context.task_result.id, word=word)
        """,
    )
    schedules = {"beat": {"EVERY": INTERVAL / 1000, "TASK": "app.tasks.beat", "ARGS": ["hello"]}}
    extra = (
        f"TASKS = {{'default': {{'BACKEND': {backend!r}}}}}\n"
        f"RELIABLE_PUBSUB['SCHEDULES'] = {schedules!r}\n"
        "del RELIABLE_PUBSUB['CHANNELS']\n"
    )
    shop.configure(LEASE=LEASE, extra=extra)
    return project


def next_tick():
    return ScheduleState.objects.values_list("next_tick", flat=True).get()


@on_sqlite
def test_consumers_enqueue_and_run_one_task_for_each_tick(shop):
    project = start_project(shop, BACKEND)
    project.manage("pubsub", "relay", "--burst")
    first = next_tick()
    consumers = [project.consumer(), project.consumer()]
    project.wait_for_notes(8)
    assert "task app.tasks.beat" in project.manage("pubsub", "status").stdout
    for each in consumers:
        each.stop()
    output = "".join(each.output for each in consumers) + project.burst().stderr

    skipped = sum(int(count) - 1 for count in re.findall(r"missed (\d+) ticks", output))
    assert len(project.notes()) == (next_tick() - first) // INTERVAL - skipped
    assert {each["word"] for each in project.notes()} == {"hello"}


@on_sqlite
def test_the_relay_sends_the_ticks_of_another_back_end(shop):
    project = start_project(shop, IMMEDIATE)
    project.start("pubsub", "relay")
    project.wait_for_notes(2)
    assert project.manage("pubsub", "health").stdout == "Healthy.\n"
