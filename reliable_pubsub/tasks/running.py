"""Runs tasks in a consumer, and sends Django's signals about them."""

import json
from functools import partial
from inspect import isawaitable
from typing import Any

import msgspec
from django.db import connections, transaction
from django.utils import timezone

from ..conf import Channel
from ..consumer.running.callers import result_of
from ..content.records import Delivery
from ..content.results import Result, Stage
from ..db import processed
from ..runtime import private
from ..signals import Receiver
from ..telemetry import tracing
from ..telemetry.log import logger
from . import calls, declared, libraries, task_results
from .calls import Call
from .frozen import amend

# msgspec would turn NaN into null.
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Tasks:
    """The `Functions` of one back end's channels."""

    stand_in = Receiver("tasks", NotImplementedError, False, "", None)

    def __init__(self, backend_class: type, alias: str) -> None:
        self._sender = backend_class
        self._alias = alias

    def receiver_of(self, channel: Channel, delivery: Delivery) -> Receiver | None:
        call = calls.read(delivery.body)
        delivery.function = call.task
        task = declared.find(call.task)
        if task is None:
            return None
        run = partial(self._run, task, call, channel, delivery)
        return Receiver(call.task, run, False, delivery.channel, None)

    def name_in(self, body: bytes) -> str:
        try:
            return calls.read(body).task
        except (msgspec.DecodeError, ValueError, RecursionError):
            return ""

    is_missing = staticmethod(declared.is_missing)

    def died(self, id: str, result: Result, exception: BaseException) -> None:
        """Only now is it known that a task has failed, and will not be tried again."""
        try:
            call = calls.read(result.body)
        except msgspec.ValidationError:
            return
        if task := declared.find(call.task):
            task_result = task_results.stored(task, call, self._alias, id, Stage.FAILED, result)
            traceback = exception.__traceback__
            try:
                raise exception  # Django's own receiver logs sys.exc_info().
            except BaseException:
                exception.__traceback__ = traceback
                self._send(libraries.of(task).signals.task_finished, task_result)

    def _run(self, task: Any, call: Call, channel: Channel, delivery: Delivery, **_: Any) -> None:
        """This is on a thread even for an async task, since the signals' receivers are sync."""
        library = libraries.of(task)
        result = task_results.starting(task, call, self._alias, delivery, library)
        tracing.name_attempt(call.task)
        self._send(library.signals.task_started, result)
        context = [library.TaskContext(task_result=result)] if task.takes_context else []
        value = task.func(*context, *call.args, **call.kwargs)
        if value is not None and isawaitable(value):
            value = result_of(value)
        _note_success(value, library, delivery, result, channel.max_size)
        if channel.db_log and _will_commit():  # The commit can still fail the task.
            send = partial(self._send, library.signals.task_finished, result)
            transaction.on_commit(send, processed.table.alias)
        else:
            self._send(library.signals.task_finished, result)

    def _send(self, signal: Any, task_result: Any) -> None:
        """A receiver's error is not the task's. send_robust() itself raises for a partial's."""
        try:
            signal.send_robust(self._sender, task_result=task_result)
        except Exception:
            logger.exception("A receiver of a signal about the task %s failed.", task_result.id)


def _will_commit() -> bool:
    """DB_LOG's transaction doesn't inside that of a TestCase."""
    connection = connections[processed.table.alias]
    return private.open_blocks(connection) == private.open_blocks(connection, of_tests=False)


def _note_success(
    value: Any, library: libraries.Library, delivery: Delivery, result: Any, max_size: int
) -> None:
    """Raise, and so fail the task, if JSON can't hold the value."""
    if value is None or type(value) is int:  # Most tasks' values, and the encoder is slow to start.
        encoded = b"null" if value is None else b"%d" % value
    else:
        value = calls.normalized(value, library)
        # UTF-8 can't hold a lone surrogate, and Python escapes one just as JSON does.
        encoded = _to_json(value).encode(errors="backslashreplace")
    if (size := len(encoded)) > max_size:
        raise ValueError(f"The return value has {size:,} bytes, and MAX_SIZE is {max_size:,}.")
    delivery.value = encoded.decode()
    finished_at = timezone.now()
    amend(result, status=library.Status.SUCCESSFUL, finished_at=finished_at, _return_value=value)
