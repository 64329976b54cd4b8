"""Tasks in real consumers, which are killed, replaced and cut off from their data."""

import re
import signal
import sys
import textwrap
from datetime import timedelta
from importlib import import_module
from urllib.request import urlopen

import pytest
from django.db import transaction
from django.utils import timezone

from reliable_pubsub.tasks import declared
from tests.support.in_process import dead_letters
from tests.support.shop import effects, on_servers, on_sqlite
from tests.tasks.library import BACKEND
from tools.testbed.ports import free_port
from tools.testbed.waiting import wait_for

CHANNEL = "tasks:main:default"
PRELUDE = """
import os, signal, time
from app.receivers import note, wait_at
from tests.tasks.library import task

@task(takes_context=True)
def work(context, gate=None):
    note(event="started", id=context.task_result.id)
    if gate:
        wait_at(gate)
    note(id=context.task_result.id)
    return os.getpid()

@task
def broken():
    raise ValueError("broken")

@task
def die():
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def jobs(shop, project, settings, monkeypatch):
    """Return a function that releases app/jobs.py, which no consumer imports as it starts."""
    monkeypatch.syspath_prepend(project.directory)
    monkeypatch.setattr(declared, "_tasks", {})
    project.receivers("")

    def release(more="", *, pubsub=None, **params):
        settings.TASKS = tasks = {"default": {"BACKEND": BACKEND, **params}}
        shop.configure(extra=f"TASKS = {tasks!r}", **{"LEASE": 1} | (pubsub or {}))
        project.write("app/jobs.py", PRELUDE + textwrap.dedent(more))
        for name in ("app", "app.jobs", "app.receivers"):
            sys.modules.pop(name, None)
        return import_module("app.jobs")

    yield release
    for name in ("app", "app.jobs", "app.receivers"):
        sys.modules.pop(name, None)


def reaches(result, status):
    wait_for(lambda: result.refresh() or result.status == status, what=f"the status {status}")
    return result


@on_sqlite
def test_a_task_survives_a_kill_and_then_a_deploy_that_cuts_it_short(jobs, project):
    result = jobs().work.enqueue("go")
    first = project.consumer()
    project.wait_for_notes(1, "started")
    result.refresh()
    assert (result.status, result.finished_at) == ("RUNNING", None)
    assert result.worker_ids[0].endswith(f"-{first.pid}")
    assert abs(timezone.now() - result.started_at) < timedelta(seconds=30)

    first.kill()
    reaches(result, "READY")
    second = project.consumer("--grace", "0.1")
    project.wait_for_notes(2, "started")
    second.stop(signal.SIGTERM)
    project.open_gate("go")
    third = project.consumer()
    assert reaches(result, "SUCCESSFUL").return_value == third.pid
    assert (project.counts(), result.errors) == ({result.id: 1}, [])


@on_servers
def test_committed_tasks_survive_a_flush_of_redis(jobs, project, redis):
    work = jobs(OPTIONS={"DB_LOG": True}).work
    with transaction.atomic():
        results = [work.using(priority=n).enqueue() for n in (-1, 0, 1)]
        soon = timezone.now() + timedelta(seconds=0.5)
        results.append(work.using(run_after=soon).enqueue())
        assert [work.get_result(each.id) for each in results] == results
    with transaction.atomic():
        work.enqueue()
        transaction.set_rollback(True)
    redis.flush()
    assert [work.get_result(each.id) for each in results] == results

    project.consumer()
    for each in results:
        reaches(each, "SUCCESSFUL")
    assert results[-1].started_at >= soon
    assert project.counts() == {each.id: 1 for each in results}


@on_sqlite
def test_a_task_that_this_release_lacks_is_held_for_the_next(jobs, project):
    newer = "@task\ndef added():\n    return 'added'"
    result = jobs(newer, OPTIONS={"MAX_ATTEMPTS": 1}).added.enqueue()
    jobs(OPTIONS={"MAX_ATTEMPTS": 1}).work.enqueue()
    project.consumer()
    project.wait_for_notes(1)
    wait_for(lambda: project.status(CHANNEL).retrying)
    health = project.manage("pubsub", "health", code=None)
    assert "app.jobs.added" in health.stdout + health.stderr
    assert reaches(result, "READY").attempts == 0

    jobs(newer, OPTIONS={"MAX_ATTEMPTS": 1})
    project.consumer()
    assert reaches(result, "SUCCESSFUL").return_value == "added"


@on_sqlite
def test_a_parent_counts_by_task_and_fails_those_that_kill_or_hang(jobs, project):
    module = jobs(QUEUES={"default": {"HANDLER_TIMEOUT": 1, "MAX_ATTEMPTS": 1}, "other": {}})
    port = free_port()
    untouched = module.work.using(queue_name="other").enqueue()
    project.consumer("--queue", "default", "--processes", "1", "--metrics-port", str(port))
    reaches(module.work.enqueue(), "SUCCESSFUL")
    reaches(module.broken.enqueue(), "FAILED")
    labels = f'{{channel="{CHANNEL}",group="main",task="app.jobs.%s"}} 1.0'
    lines = [
        f"pubsub_tasks_succeeded_total{labels % 'work'}",
        f"pubsub_tasks_failed_total{labels % 'broken'}",
    ]
    wait_for(
        lambda: all(each in urlopen(f"http://127.0.0.1:{port}/").read().decode() for each in lines)
    )

    [error] = reaches(module.work.enqueue("never"), "FAILED").errors
    assert error.exception_class.__name__ == "HandlerTimeout"
    assert "in wait_at" in error.traceback
    [error] = reaches(module.die.enqueue(), "FAILED").errors
    assert error.exception_class.__name__ == "Crashed"
    assert dead_letters(CHANNEL)[-1].report.receiver == "app.jobs.die"
    untouched.refresh()
    assert untouched.status == "READY"


@on_sqlite
def test_a_task_that_is_down_has_every_failure_counted(jobs, project):
    noting = """
        @task
        def down():
            note(event="raised")
            raise OSError
    """
    module, port = jobs(noting, OPTIONS={"MAX_ATTEMPTS": 3, "RETRY_DELAY": 3600}), free_port()
    for _ in range(20):
        module.down.enqueue()
    project.consumer("--metrics-port", str(port))
    wait_for(lambda: len(project.notes("raised")) >= 20)

    def counted():
        text = urlopen(f"http://127.0.0.1:{port}/").read().decode()
        return float(re.search(r'tasks_failed_total.*jobs.down"} (.*)', text)[1])

    wait_for(lambda: counted() == len(project.notes("raised")))


TRACED = """
    from contextlib import contextmanager
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Noting(SpanProcessor):
        def on_end(self, span):
            note(event="span", name=span.name, trace=span.context.trace_id)

    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(Noting())

    class Tenant:
        def publishing(self, channel, headers):
            headers["tenant"] = "acme"

        @contextmanager
        def receiving(self, message):
            note(event="entered", tenant=message.headers["tenant"])
            yield
"""


@on_sqlite
def test_middleware_applies_and_spans_have_the_tasks_name(jobs, project):
    jobs(pubsub={"MIDDLEWARE": ["app.receivers.Tenant"]})
    project.receivers(TRACED)
    project.python("""
        from app.jobs import work
        from django.core.management import call_command
        work.enqueue()
        call_command("run_consumer", "--burst")
    """)
    assert [each["event"] for each in project.notes(None) if each["event"] != "span"] == [
        *("entered", "started", "handled")
    ]
    assert project.notes("entered")[0]["tenant"] == "acme"
    spans = {each["name"]: each["trace"] for each in project.notes("span")}
    assert spans["enqueue app.jobs.work"] == spans["process app.jobs.work"]


@on_servers
def test_async_tasks_share_a_loop_and_write_in_the_logs_transaction(jobs, project):
    module = jobs(
        """
        import asyncio
        from tests.support.shop import Effect

        @task
        async def join(name):
            await Effect.objects.acreate(name=name)
            if name == "refused":
                raise ValueError(name)
            loop = asyncio.get_running_loop()
            loop.joined = [*getattr(loop, "joined", []), name]
            return loop.joined
        """,
        OPTIONS={"DB_LOG": True},
    )
    first, refused, last = [module.join.enqueue(name) for name in ("first", "refused", "last")]
    project.consumer()
    assert reaches(first, "SUCCESSFUL").return_value == ["first"]
    assert reaches(last, "SUCCESSFUL").return_value == ["first", "last"]
    assert reaches(refused, "FAILED").errors[0].exception_class is ValueError
    assert effects() == {"first": 1, "last": 1}
