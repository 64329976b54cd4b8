"""A task's message."""

import time
from datetime import datetime
from math import isfinite
from typing import Any

import msgspec
from django.utils import timezone

from ..content.bodies.codec import Encoded
from ..content.bodies.writing import to_json
from .libraries import Library
from .queues import DEFAULT

_KEYS, _SCALARS = {str}, {str, int, bool, type(None)}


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


def new(task: Any, args: Any, kwargs: Any, library: Library) -> tuple[dict[str, Any], Any]:
    """Return a Call's fields, and the data to publish. Raise TypeError for what JSON can't hold."""
    fields = {"task": task.module_path, "args": args, "kwargs": kwargs, "enqueued_at": time.time()}
    if task.queue_name != DEFAULT:
        fields["queue"] = task.queue_name
    if task.priority:
        fields["priority"] = int(task.priority)
    if task.run_after:
        fields["run_after"] = _aware(task.run_after).timestamp()
    try:
        fields["args"], fields["kwargs"] = _plain_copy(args), _plain_copy(kwargs) if kwargs else {}
        return fields, Encoded(to_json(fields))  # Publishing would only find it plain again.
    except (ValueError, RecursionError):
        pass  # Django and publishing convert the rest, or say what is wrong with it.
    fields = library.normalize_json(fields)
    return fields, fields


def normalized(value: Any, library: Library) -> Any:
    """Do as Django's normalize_json(), which is several times slower for the built-in types."""
    try:
        return _plain_copy(value)
    except ValueError:
        pass
    return library.normalize_json(value)


def _plain_copy(value: Any) -> Any:
    """Raise ValueError unless it is made of JSON's own types alone, or of tuples."""
    kind = type(value)
    if kind is tuple or kind is list:
        return [each if type(each) in _SCALARS else _plain_copy(each) for each in value]
    if kind is dict and {*map(type, value)} <= _KEYS:
        return {k: v if type(v) in _SCALARS else _plain_copy(v) for k, v in value.items()}
    if kind in _SCALARS or (kind is float and isfinite(value)):
        return value
    raise ValueError("not plain JSON")


def _aware(time: datetime) -> datetime:
    is_naive = timezone.is_naive(time)
    return timezone.make_aware(time, timezone.get_default_timezone()) if is_naive else time
