"""A task's message, and how it and its result look to Django."""

import json
import time
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone

from ..content.results import Result, Stage
from . import libraries
from .queues import DEFAULT

_SCALARS = {str, int, float, bool, type(None)}
STATUSES = {
    Stage.WAITING: "READY",
    Stage.RUNNING: "RUNNING",
    Stage.FAILED: "FAILED",
    Stage.SUCCEEDED: "SUCCESSFUL",
}


class Call(msgspec.Struct):
    """The body of a task's message. Its times are in seconds since the epoch."""

    task: str  # The function's dotted path.
    args: list[Any]
    kwargs: dict[str, Any]
    enqueued_at: float
    queue: str = DEFAULT
    priority: int = 0
    run_after: float | None = None


read = msgspec.json.Decoder(Call).decode


def data_of(task: Any, args: Any, kwargs: Any, library: libraries.Library) -> dict[str, Any]:
    """Return a new Call as the data to publish. Raise TypeError for what JSON can't hold."""
    data = {
        "task": task.module_path,
        "args": normalized(args, library),
        "kwargs": normalized(kwargs, library) if kwargs else {},
        "enqueued_at": time.time(),
    }
    if task.queue_name != DEFAULT:
        data["queue"] = task.queue_name
    if task.priority:
        data["priority"] = int(task.priority)
    if task.run_after:
        data["run_after"] = _aware(task.run_after).timestamp()
    return data


def new_task_result(
    task: Any, data: dict[str, Any], alias: str, id: str, library: libraries.Library
) -> Any:
    made = library.TaskResult(
        task=task,
        id=id,
        status=library.Status.READY,
        enqueued_at=moment(data["enqueued_at"]),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=None,
        kwargs=None,
        backend=alias,
        errors=[],
        worker_ids=[],
    )
    amend(made, args=data["args"], kwargs=data["kwargs"])  # They are normalized already.
    return made


def task_result(
    declared: Any, call: Call, alias: str, id: str, stage: Stage, result: Result
) -> Any:
    library, tries = libraries.of(declared), result.tries
    has_ended = bool(tries) and (stage is Stage.SUCCEEDED or stage is Stage.FAILED)
    last_attempted_at = moment(tries[-1].started_at) if tries else None
    made = library.TaskResult(
        task=_as_enqueued(declared, call, alias),
        id=id,
        status=library.Status[STATUSES[stage]],
        enqueued_at=moment(call.enqueued_at),
        started_at=moment(tries[0].started_at) if len(tries) > 1 else last_attempted_at,
        last_attempted_at=last_attempted_at,
        finished_at=moment(tries[-1].ended_at) if has_ended else None,
        args=None,
        kwargs=None,
        backend=alias,
        errors=_errors(library, result),
        worker_ids=[each.worker for each in tries],
    )
    # They come from JSON, and Django would take longer to check that than a quick task runs.
    amend(made, args=call.args, kwargs=call.kwargs)
    if stage is Stage.SUCCEEDED:
        amend(made, _return_value=json.loads(result.value))
    return made


def normalized(value: Any, library: libraries.Library) -> Any:
    """Do as Django's normalize_json(), which is several times slower for the built-in types."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is tuple or kind is list:
        return [each if type(each) in _SCALARS else normalized(each, library) for each in value]
    if kind is dict and {*map(type, value)} <= _SCALARS:
        return {k: v if type(v) in _SCALARS else normalized(v, library) for k, v in value.items()}
    return library.normalize_json(value)


def amend(frozen: Any, **values: Any) -> None:
    """Fill in a Task or a TaskResult, as the back ends of Django itself do."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def moment(seconds: float) -> datetime:
    """Return the time as timezone.now() would have."""
    return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)


def _aware(time: datetime) -> datetime:
    is_naive = timezone.is_naive(time)
    return timezone.make_aware(time, timezone.get_default_timezone()) if is_naive else time


def _errors(library: libraries.Library, result: Result) -> list[Any]:
    failed = [each for each in result.tries if each.error_class]
    return [
        library.TaskError(
            exception_class_path=each.error_class,
            traceback=(each is failed[-1] and result.traceback) or f"{each.error}\n",
        )
        for each in failed
    ]


def _as_enqueued(declared: Any, call: Call, alias: str) -> Any:
    """Return the task as `using()` had changed it."""
    usual = (declared.backend, declared.queue_name, declared.priority, declared.run_after)
    if usual == (alias, call.queue, call.priority, call.run_after):
        return declared
    # Not replace(), which validates: the settings that let the task in may have changed since.
    task = object.__new__(type(declared))
    amend(task, **{each.name: getattr(declared, each.name) for each in fields(declared)})
    amend(task, backend=alias, queue_name=call.queue, priority=call.priority)
    amend(task, run_after=None if call.run_after is None else moment(call.run_after))
    return task
