"""TASKS, its checks, and which functions a message can have run."""

import sys
from datetime import timedelta
from types import SimpleNamespace

import django
import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.utils import timezone

from reliable_pubsub import conf, publish
from reliable_pubsub.checks import check_settings
from reliable_pubsub.conf import get_config
from reliable_pubsub.tasks import declared, queues
from reliable_pubsub.testing import capture_published, drain
from tests.tasks import samples
from tests.tasks.library import BACKEND, InvalidTask, TaskResultDoesNotExist, task
from tests.tasks.samples import calls, echo

pytestmark = pytest.mark.django_db

CHANNEL = "tasks:main:default"


def send(name):
    return publish(CHANNEL, {"task": name, "args": [], "kwargs": {}, "enqueued_at": 0})


def problems():
    return [f"{each.id[-4:]} {each.msg}" for each in check_settings() if "TASKS" in each.msg]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"OPTIONS": {"MAX_ATEMPTS": 2}}, "E001 TASKS['default']['OPTIONS'] has no option"),
        ({"OPTIONS": {"BROADCAST": True}}, "E001 TASKS['default']['OPTIONS'] has no option"),
        ({"OPTIONS": {"RESULT_TTL": -1}}, "E002 TASKS['default']['OPTIONS']['RESULT_TTL'] must"),
        ({"QUEUES": {"a": {"DB_LOG": 3}}}, "E002 TASKS['default']['QUEUES']['a']['DB_LOG'] must"),
        ({"QUEUES": {"a": None}}, "E002 TASKS['default']['QUEUES']['a'] must be a dict"),
        ({"BACKEND": f"{BACKEND}s"}, "E002 TASKS['default'] has a BACKEND that can't be loaded"),
        ({"QUEUES": "mail"}, "E002 TASKS['default'] must have a list or a dict as its QUEUES"),
        ({"QUEUES": ["a:high"]}, "E002 TASKS['default'] has a name that must be"),
    ],
)
def test_checks_name_the_mistake(in_memory, settings, params, expected):
    assert problems() == []
    settings.TASKS = {"default": {"BACKEND": BACKEND, **params}}
    [problem] = problems()
    assert problem.startswith(expected)


def test_checks_ask_for_a_group(in_memory, settings):
    settings.RELIABLE_PUBSUB = {}
    [problem] = problems()
    assert "needs RELIABLE_PUBSUB['GROUP']" in problem


@pytest.mark.parametrize("value", [None, ["backup"], {"backup": "daily"}, {"a": {"BACKEND": ".b"}}])
def test_a_projects_own_setting_named_tasks_is_left_alone(value, monkeypatch):
    monkeypatch.setattr(queues, "settings", SimpleNamespace(TASKS=value))
    assert list(queues.channels("main", found := [])) == found == []


def test_a_project_that_has_not_installed_the_app_is_told_so(in_memory, monkeypatch):
    monkeypatch.setattr(conf, "_channel_sources", {})
    in_memory.configure()
    conf._load.cache_clear()
    with pytest.raises(ImproperlyConfigured, match="INSTALLED_APPS"):
        echo.enqueue()


def test_a_queues_options_override_the_back_ends_and_defaults_are_for_others(in_memory, settings):
    settings.RELIABLE_PUBSUB = {"GROUP": "main", "DEFAULTS": {"FORMAT": "text"}}
    in_memory.configure({"default": {}, "mail": {"MAX_ATTEMPTS": 9}}, MAX_ATTEMPTS=2)
    mail, usual = get_config().select("tasks:main:mail:low", CHANNEL)
    assert (mail.max_attempts, usual.max_attempts, usual.format) == (9, 2, "json")


def test_each_alias_has_its_own_tasks(in_memory, settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND}, "slow": {"BACKEND": BACKEND}}
    slow = echo.using(backend="slow")
    result = slow.enqueue()
    assert slow.get_result(result.id) == result
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result(result.id)
    assert [each.channel for each in drain()] == ["tasks.slow:main:default"]


def test_a_limited_queue_refuses_priorities_which_would_multiply_its_limit(in_memory):
    in_memory.configure({"default": {}, "mail": {"RATE_LIMIT": "5/s"}})
    assert echo.using(priority=1).priority == 1
    with pytest.raises(InvalidTask, match="RATE_LIMIT"):
        echo.using(priority=1, queue_name="mail")


def test_an_unknown_queue_is_refused(in_memory):
    with pytest.raises(CommandError, match="Did you mean 'mail'"):
        in_memory.run("--queue", "mial")


@pytest.mark.parametrize(
    "name",
    ["tests.tasks.samples.undeclared", "os.abort", "this.s", "tests.nowhere.x", "", "..", "a b.c"],
)
def test_only_declared_tasks_run_and_no_foreign_module_is_imported(in_memory, name):
    id = send(name)
    assert drain() == calls == []
    assert "this" not in sys.modules
    with pytest.raises(TaskResultDoesNotExist, match="which this release lacks"):
        echo.get_result(id)


def test_a_task_is_found_though_this_process_has_not_used_it(in_memory, monkeypatch):
    monkeypatch.setattr(declared, "_tasks", {})
    id = send("tests.tasks.samples.plain")  # Its task has another name.
    drain()
    assert samples.plain_as_task.get_result(id).return_value == "plain"


def test_a_function_whose_path_leads_to_another_is_refused(in_memory):
    first, second = map(task, samples.LAMBDAS)
    with pytest.raises(InvalidTask, match="another function"):
        first.using(priority=1).enqueue()
    result = second.enqueue()
    drain()
    assert second.get_result(result.id).return_value == 2


def test_a_waiting_task_gets_a_context_if_the_release_that_runs_it_takes_one(in_memory):
    id = send(samples.describe.module_path)
    drain()
    assert samples.describe.get_result(id).return_value[0] == id


def test_drain_runs_tasks_when_they_are_due_and_raises_their_errors(in_memory):
    later = echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later")
    assert drain() == []
    [message] = drain(advance=timedelta(hours=1))
    assert (message.id, calls) == (later.id, ["later"])

    failed = samples.fail.enqueue()
    with pytest.raises(ValueError, match="broken"):
        drain()
    assert samples.fail.get_result(failed.id).status == "FAILED"

    drain(advance=timedelta(days=1, seconds=1))
    with pytest.raises(TaskResultDoesNotExist):
        later.refresh()


def test_a_capture_has_the_tasks_name_and_arguments(in_memory):
    with capture_published() as published:
        samples.add.enqueue(1, b=2)
    [data] = [each.data for each in published]
    assert (data["task"], data["args"], data["kwargs"]) == (samples.add.module_path, [1], {"b": 2})


def test_db_log_undoes_the_writes_of_a_task_that_fails(in_memory):
    in_memory.configure(DB_LOG=True)
    samples.make_group.enqueue("kept")
    samples.make_group.enqueue("undone", then_fail=True)
    in_memory.run()
    assert list(Group.objects.values_list("name", flat=True)) == ["kept"]


def test_db_log_sends_task_finished_in_a_test_case_too(in_memory, heard):
    in_memory.configure(DB_LOG=True)
    result = echo.enqueue()
    drain()
    assert heard[-1] == ("task_finished", "TaskBackend", result.id, "SUCCESSFUL")


def test_a_return_value_over_max_size_fails_the_task(in_memory):
    in_memory.configure(MAX_SIZE=300)
    result = samples.repeat.enqueue("x", 400)
    with pytest.raises(ValueError, match="402 bytes, and MAX_SIZE is 300"):
        drain()
    assert samples.repeat.get_result(result.id).status == "FAILED"


def through_the_backport():
    return "backported"


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Django has no tasks of its own")
def test_each_library_gets_its_own_classes_and_signals(in_memory, heard):
    import django_tasks
    from django_tasks import base, exceptions, signals

    finished = []
    signals.task_finished.connect(note := lambda task_result, **_: finished.append(task_result))
    backported = django_tasks.task(through_the_backport)
    theirs, own = backported.enqueue(), echo.enqueue()
    drain()
    theirs.refresh()
    signals.task_finished.disconnect(note)
    assert (type(backported), type(theirs)) == (base.Task, base.TaskResult)
    assert theirs.status is django_tasks.TaskResultStatus.SUCCESSFUL
    assert [each.return_value for each in finished] == ["backported"]
    assert {each[2] for each in heard} == {own.id}
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        backported.get_result("none")
    with pytest.raises(exceptions.InvalidTaskError):
        backported.using(priority=101)
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result("none")
