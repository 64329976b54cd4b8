"""A task's message."""

import time
from datetime import datetime
from typing import Any

import msgspec
from django.utils import timezone

from . import libraries
from .queues import DEFAULT

_SCALARS = {str, int, float, bool, type(None)}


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


def _aware(time: datetime) -> datetime:
    is_naive = timezone.is_naive(time)
    return timezone.make_aware(time, timezone.get_default_timezone()) if is_naive else time
