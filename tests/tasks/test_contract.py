"""What Django documents of a back end, and tests of its own, on Redis and in test mode alike."""

import logging
from dataclasses import FrozenInstanceError, replace
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.http import QueryDict
from django.utils import timezone
from django.utils.safestring import mark_safe

from reliable_pubsub import InvalidMessage, cancel
from tests.support.in_process import connected
from tests.tasks import samples
from tests.tasks.library import (
    InvalidTask,
    TaskResult,
    TaskResultDoesNotExist,
    TaskResultMismatch,
    signals,
    task_backends,
)
from tests.tasks.samples import add, calls, echo, fail, succeed_on


def refreshed(result):
    result.refresh()
    return result


def test_a_result_is_ready_at_once_and_successful_after_its_run(worker, heard):
    before = timezone.now()
    result = add.enqueue(1, b=2)
    assert (result.status, result.args, result.kwargs) == ("READY", [1], {"b": 2})
    assert (result.attempts, result.started_at, result.is_finished) == (0, None, False)
    assert len(result.id) < 64
    assert add.get_result(result.id) == result
    assert calls == []

    worker.run()
    result.refresh()
    assert (result.status, result.return_value, result.errors) == ("SUCCESSFUL", 3, [])
    assert before <= result.enqueued_at <= result.started_at <= result.finished_at <= timezone.now()
    assert (result.attempts, result.last_attempted_at) == (1, result.started_at)
    assert calls == [(1, 2)]
    assert heard == [
        ("task_enqueued", "TaskBackend", result.id, "READY"),
        ("task_started", "TaskBackend", result.id, "RUNNING"),
        ("task_finished", "TaskBackend", result.id, "SUCCESSFUL"),
    ]


def test_values_arrive_and_return_as_json_has_them(worker):
    values = [None, 0, False, True, "", "é\0\n😀", 2**70, 0.1, {"a": [1, {"b": None}]}]
    results = [echo.enqueue(each) for each in [*values, (1, 2), b"bytes"]]
    worker.run()
    assert [refreshed(each).return_value for each in results] == [*values, [1, 2], "bytes"]


def test_a_return_value_counts_toward_max_size_as_an_argument_does(worker):
    worker.configure(MAX_SIZE=1000)
    fitting, too_large = echo.enqueue("я" * 400), samples.spell.enqueue([1071], 500)
    not_utf8 = samples.spell.enqueue([ord("\\"), 0xDC80], 2)
    worker.run()
    assert refreshed(fitting).return_value == "я" * 400
    assert "has 1,002 bytes" in refreshed(too_large).errors[0].traceback
    assert refreshed(not_utf8).return_value == "\\\udc80" * 2


def test_a_number_counts_toward_max_size_too(worker):
    worker.configure(MAX_SIZE=1000)
    result = samples.power_of_ten.enqueue(1000)
    worker.run()
    assert refreshed(result).status == "FAILED"
    assert "has 1,001 bytes" in result.errors[0].traceback


def test_a_dict_that_has_every_attribute_is_not_awaited(worker):
    result = samples.return_dotted.enqueue()
    worker.run()
    assert refreshed(result).return_value == {"a": 1}


def test_arguments_that_json_would_change_are_refused(worker, heard):
    with pytest.raises(TypeError, match="Unsupported type"):
        echo.enqueue(datetime.now(UTC))
    with pytest.raises(InvalidMessage, match="args"):
        echo.enqueue(float("nan"))
    with pytest.raises(InvalidMessage, match=r"kwargs.*inner"):
        echo.enqueue(value={"inner": [float("inf")]})
    with pytest.raises(InvalidMessage, match="two keys are the same"):
        echo.enqueue({1: "a", "1": "b"})
    with pytest.raises(InvalidMessage, match="surrogate"):
        echo.enqueue("\udc80")
    worker.run()
    assert calls == heard == []


def test_subclasses_of_json_types_arrive_as_django_reads_them(worker):
    result = echo.enqueue([QueryDict("a=1&a=2"), HTTPStatus.OK, mark_safe("<p>"), range(2)])
    worker.run()
    assert result.args == calls == [[{"a": "2"}, 200, "<p>", [0, 1]]]


def test_a_result_keeps_its_own_copy_of_the_arguments(worker):
    value = {"list": [1]}
    result = echo.enqueue(value)
    value["list"].append(2)
    assert result.args == [{"list": [1]}]


def test_a_result_is_like_one_that_django_has_made(worker):
    result = add.enqueue(1, b=2)
    made_by_django = replace(result)
    assert type(result) is type(made_by_django) is TaskResult
    assert result == made_by_django
    with pytest.raises(FrozenInstanceError):
        result.id = "other"


@pytest.mark.parametrize(
    ("task", "error"),
    [
        (fail, ValueError),
        (samples.fail_later, KeyError),
        (samples.leave, SystemExit),
        (samples.return_a_set, TypeError),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_task_that_raises_has_failed_after_one_attempt(worker, heard, caplog, task, error):
    result = task.enqueue()
    worker.run()
    result.refresh()
    assert (result.status, result.attempts) == ("FAILED", 1)
    assert result.started_at <= result.finished_at
    [stored] = result.errors
    assert stored.exception_class is error
    assert "Traceback" in stored.traceback and error.__name__ in stored.traceback
    assert heard[1:] == [
        ("task_started", "TaskBackend", result.id, "RUNNING"),
        ("task_finished", "TaskBackend", result.id, "FAILED"),
    ]
    [logged] = [r for r in caplog.records if "tasks" in r.name and r.levelno == logging.ERROR]
    assert logged.exc_info[0] is error


def test_async_tasks_and_calls(worker):
    result = async_to_sync(samples.echo_later.aenqueue)("late")
    assert async_to_sync(samples.echo_later.aget_result)(result.id).status == "READY"
    worker.run()
    async_to_sync(result.arefresh)()
    assert result.return_value == "late"


def test_a_task_can_take_its_context(worker):
    result = samples.describe.enqueue()
    worker.run()
    assert refreshed(result).return_value == [result.id, 1, "RUNNING", []]


def test_higher_priorities_run_first(worker):
    for priority in (-100, 0, 1, -1, 100, 0):
        echo.using(priority=priority).enqueue(priority)
    worker.run()
    assert calls == [1, 100, 0, 0, -100, -1]


def test_a_result_has_its_task_as_it_was_enqueued(worker):
    later = timezone.now() + timedelta(hours=1)
    changed = echo.using(priority=5, queue_name="mail", run_after=later)
    waiting, due = changed.enqueue(), echo.using(run_after=later - timedelta(days=1)).enqueue("due")
    worker.run()
    assert echo.get_result(waiting.id) == waiting
    assert echo.get_result(due.id).task == due.task
    assert calls == ["due"]


def test_a_task_that_waits_for_its_time_can_be_cancelled(worker):
    result = echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
    assert cancel("tasks:main:default", result.id)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()


def test_keys_become_strings_as_in_json(worker):
    result = echo.enqueue({1: "a"})
    worker.run()
    assert calls == [refreshed(result).return_value] == [{"1": "a"}]


def test_times_are_naive_without_use_tz(worker, settings):
    settings.USE_TZ = False
    result = echo.using(run_after=datetime.now() + timedelta(hours=1)).enqueue()
    assert echo.get_result(result.id) == result
    assert abs(result.enqueued_at - datetime.now()) < timedelta(minutes=1)


def test_unknown_and_mismatched_results(worker):
    for id in ("123", "", "\0", None, "x" * 1000):
        with pytest.raises(TaskResultDoesNotExist):
            echo.get_result(id)
    with pytest.raises(TaskResultMismatch):
        add.get_result(echo.enqueue().id)


def test_queues_are_checked_unless_the_list_is_empty(worker):
    with pytest.raises(InvalidTask, match="not valid"):
        echo.using(queue_name="other")
    for_mail = echo.using(queue_name="mail")
    for_mail.enqueue()
    worker.configure(queues=["default"])
    with pytest.raises(InvalidTask, match="not valid"):
        for_mail.enqueue()
    worker.configure(queues=[])
    result = echo.using(queue_name="any name").enqueue("run")
    worker.run()
    assert (calls, echo.get_result(result.id).task.queue_name) == (["run"], "any name")


def test_a_consumer_can_be_limited_to_queues(worker):
    echo.enqueue("default")
    echo.using(queue_name="mail", priority=-1).enqueue("mail")
    worker.run("--queue", "mail")
    assert calls == ["mail"]
    worker.run("--queue", "mail", "--queue", "default")
    assert calls == ["mail", "default"]


@pytest.mark.parametrize("outbox", [True, False])
def test_a_task_commits_with_its_transaction(worker, outbox):
    worker.configure(OUTBOX=outbox)
    with transaction.atomic():
        kept = echo.enqueue("kept")
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            undone = echo.enqueue("undone")
            assert refreshed(undone).status == "READY"
            raise ZeroDivisionError
        assert refreshed(kept).status == "READY"
    worker.run()
    assert (calls, refreshed(kept).status) == (["kept"], "SUCCESSFUL")
    with pytest.raises(TaskResultDoesNotExist):
        undone.refresh()


def test_a_rendered_template_can_be_an_argument_in_a_transaction_without_the_outbox(worker):
    worker.configure(OUTBOX=False)
    with transaction.atomic():
        result = echo.enqueue(mark_safe("<p>"))
        assert refreshed(result).args == ["<p>"]


def test_under_db_log_a_task_has_succeeded_only_once_it_has_committed(worker, heard):
    worker.configure(DB_LOG=True)
    results = [samples.add.enqueue(1), samples.echo_later.enqueue(1), samples.dangle.enqueue()]
    worker.run()
    expected = list(
        zip([each.id for each in results], ["SUCCESSFUL"] * 2 + ["FAILED"], strict=True)
    )
    assert [each[2:] for each in heard if each[0] == "task_finished"] == expected


def test_max_attempts_retries_and_the_result_has_each_attempt(worker, heard):
    worker.configure(queues={"default": {"MAX_ATTEMPTS": 3}}, RETRY_DELAY=0)
    mended, hopeless = succeed_on.enqueue(3), succeed_on.enqueue(4)
    worker.run()
    assert refreshed(mended).return_value == ["ValueError", "ValueError"]
    assert (mended.attempts, len(mended.errors)) == (3, 2)
    assert mended.started_at < mended.last_attempted_at
    assert (refreshed(hopeless).status, hopeless.attempts) == ("FAILED", 3)
    assert all("ValueError: not yet" in each.traceback for each in hopeless.errors)
    ends = [each[2:] for each in heard if each[0] == "task_finished"]
    assert sorted(ends) == sorted([(mended.id, "SUCCESSFUL"), (hopeless.id, "FAILED")])


def test_a_task_that_waits_for_its_retry_is_ready(worker):
    worker.configure(MAX_ATTEMPTS=2, RETRY_DELAY=3600)
    result = fail.enqueue()
    worker.run()
    assert (refreshed(result).status, result.attempts, result.finished_at) == ("READY", 1, None)
    assert "in fail" in result.errors[0].traceback


def test_retry_needs_no_option_and_reject_overrides_any(worker):
    retried = succeed_on.enqueue(3, "Retry")
    worker.run()
    assert refreshed(retried).return_value == ["Retry", "Retry"]
    worker.configure(MAX_ATTEMPTS=5, RETRY_DELAY=0)
    rejected = succeed_on.enqueue(3, "Reject")
    worker.run()
    assert (refreshed(rejected).status, rejected.attempts) == ("FAILED", 1)


def test_a_broken_receiver_of_a_signal_fails_no_task(worker):
    def broken(**kwargs):
        raise RuntimeError

    result = echo.enqueue("run")
    for signal in (signals.task_started, signals.task_finished):
        signal.connect(broken)
    worker.run()
    for signal in (signals.task_started, signals.task_finished):
        signal.disconnect(broken)
    assert (calls, refreshed(result).status) == (["run"], "SUCCESSFUL")


def test_receivers_of_every_channel_get_no_tasks(worker):
    got = []
    echo.enqueue("run")
    with connected(lambda message, **kwargs: got.append(message)):
        worker.run()
    assert (calls, got) == (["run"], [])


def test_the_back_end_says_what_it_supports(worker):
    backend = task_backends["default"]
    features = ("defer", "async_task", "get_result", "priority")
    assert all(getattr(backend, f"supports_{each}") for each in features)
    assert list(backend.check()) == []
