"""Shows a task's message, and what has become of it, as Django's TaskResult."""

import json
import time
from dataclasses import fields
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec
from django.conf import settings

from ..content.records import Delivery
from ..content.results import Result, Stage, Try, earlier_tries, this_worker
from . import libraries
from .calls import Call
from .frozen import amend
from .libraries import Library

STATUSES = {
    Stage.WAITING: "READY",
    Stage.RUNNING: "RUNNING",
    Stage.FAILED: "FAILED",
    Stage.SUCCEEDED: "SUCCESSFUL",
}


def enqueued(task: Any, call: dict[str, Any], alias: str, id: str, library: Library) -> Any:
    return library.task_result(
        task=task,
        id=id,
        status=library.Status.READY,
        enqueued_at=_moment(call["enqueued_at"]),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call["args"],
        kwargs=call["kwargs"],
        backend=alias,
        errors=[],
        worker_ids=[],
    )


def starting(declared: Any, call: Call, alias: str, delivery: Delivery, library: Library) -> Any:
    """Return it for an attempt that begins now, in this process."""
    if delivery.record.tries:
        tries = [*earlier_tries(delivery), Try(this_worker(), time.time())]
        so_far = Result(msgspec.Raw(delivery.body), tries)
        return stored(declared, call, alias, delivery.id, Stage.RUNNING, so_far)
    # Nearly every attempt is a first one, and stored() would add a tenth to a quick task's time.
    zone = _zone()
    now = datetime.now(zone)
    return library.task_result(
        task=_as_enqueued(declared, call, alias),
        id=delivery.id,
        status=library.Status.RUNNING,
        enqueued_at=datetime.fromtimestamp(call.enqueued_at, zone),
        started_at=now,
        last_attempted_at=now,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=alias,
        errors=[],
        worker_ids=[this_worker()],
    )


def stored(declared: Any, call: Call, alias: str, id: str, stage: Stage, result: Result) -> Any:
    library, tries = libraries.of(declared), result.tries
    has_ended = bool(tries) and stage in (Stage.SUCCEEDED, Stage.FAILED)
    made = library.task_result(
        task=_as_enqueued(declared, call, alias),
        id=id,
        status=library.Status[STATUSES[stage]],
        enqueued_at=_moment(call.enqueued_at),
        started_at=_moment(tries[0].started_at) if tries else None,
        last_attempted_at=_moment(tries[-1].started_at) if tries else None,
        finished_at=_moment(tries[-1].ended_at) if has_ended else None,
        args=call.args,
        kwargs=call.kwargs,
        backend=alias,
        errors=_errors(library, result),
        worker_ids=[each.worker for each in tries],
    )
    if stage is Stage.SUCCEEDED:
        amend(made, _return_value=json.loads(result.value))
    return made


def _errors(library: Library, result: Result) -> list[Any]:
    failed = [each for each in result.tries if each.error_class]
    return [
        library.TaskError(
            exception_class_path=each.error_class,
            traceback=(each is failed[-1] and result.traceback) or f"{each.error}\n",
        )
        for each in failed
    ]


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, _zone())


def _zone() -> tzinfo | None:
    """Return that of timezone.now()."""
    return UTC if settings.USE_TZ else None


def _as_enqueued(declared: Any, call: Call, alias: str) -> Any:
    """Return the task as `using()` had changed it."""
    usual = (declared.backend, declared.queue_name, declared.priority, declared.run_after)
    if usual == (alias, call.queue, call.priority, call.run_after):
        return declared
    # Not replace(), which validates: the settings that let the task in may have changed since.
    task = object.__new__(type(declared))
    amend(task, **{each.name: getattr(declared, each.name) for each in fields(declared)})
    amend(task, backend=alias, queue_name=call.queue, priority=call.priority)
    amend(task, run_after=None if call.run_after is None else _moment(call.run_after))
    return task
