"""Reads and checks the entries of SCHEDULES."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings

from ..conf import Problem, SettingsError, get_config, values
from ..content import entries
from ..exceptions import InvalidMessage
from ..runtime.clock import now_in_ms
from .targets import Publication, Target, TaskCall
from .timings import Cron, Every, Timing

LONGEST_NAME = 100
SHORTEST_INTERVAL = 0.1
# Each further option, with the one that it needs.
NEEDS = {"TIME_ZONE": "CRON", "ARGS": "TASK", "KWARGS": "TASK", "DATA": "CHANNEL"}
OPTIONS = ("CRON", "EVERY", "TASK", "CHANNEL", *NEEDS)
NO_DATA = {"json": {}, "text": "", "bytes": b""}


class Schedule(NamedTuple):
    name: str
    timing: Timing
    target: Target


Schedules = dict[str, Schedule]  # By name.


def read() -> Schedules:
    """Raise SettingsError unless all are valid."""
    config, found, problems = get_config(), {}, list[Problem]()
    if config.schedules and not config.group:
        problems.append(("E050", "RELIABLE_PUBSUB['SCHEDULES'] needs GROUP, this service's name."))
    for name, options in config.schedules.items():
        try:
            found[name] = _schedule(name, options)
        except SettingsError as error:
            where = f"RELIABLE_PUBSUB['SCHEDULES'][{name!r}]"
            problems += [(code, f"{where}{text}") for code, text in error.problems]
    if problems:
        raise SettingsError(problems)
    return found


def release_of(schedules: Schedules) -> str:
    """Return a name that is the same wherever the schedules are."""
    parts = [
        (name, str(timing), str(target), target.content)
        for name, timing, target in schedules.values()
    ]
    return hashlib.blake2b(repr(sorted(parts)).encode(), digest_size=8).hexdigest()


@contextmanager
def _reading(code: str, key: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingsError([(code, f"[{key!r}] {error}" if key else f" {error}")]) from error


def _schedule(name: Any, options: Any) -> Schedule:
    with _reading("E050"):
        _check_shape(name, options)
    timing = _cron(options) if "CRON" in options else _every(options)
    target = _task_call(options) if "TASK" in options else _publication(options)
    return Schedule(name, timing, target)


def _check_shape(name: Any, options: Any) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
        raise ValueError(f"needs a name of 1 to {LONGEST_NAME} printable characters.")
    if name != name.strip():
        raise ValueError("needs a name without leading or trailing spaces.")
    for key in values.mapping("{'EVERY': 60, 'CHANNEL': 'reindex'}")(options):
        if key not in OPTIONS:
            raise ValueError(f"has no option {key!r}. {values.nearest(key, OPTIONS)}")
        if NEEDS.get(key, key) not in options:
            raise ValueError(f"has {key}, which needs {NEEDS[key]}.")
    for one, other in (("CRON", "EVERY"), ("TASK", "CHANNEL")):
        if (one in options) == (other in options):
            raise ValueError(f"needs either {one} or {other}, and not both.")


def _every(options: dict[str, Any]) -> Every:
    with _reading("E051", "EVERY"):
        return Every(round(values.duration(SHORTEST_INTERVAL)(options["EVERY"]) * 1000))


def _cron(options: dict[str, Any]) -> Cron:
    with _reading("E051", "TIME_ZONE"):
        zone = _zone(options.get("TIME_ZONE", settings.TIME_ZONE))
    with _reading("E051", "CRON"):
        fields = values.text(options["CRON"]).split()
        # cronsim also takes a field for seconds, but would then run a daily job twice in autumn.
        if len(fields) != 5:
            raise ValueError(
                "must have five fields (minute, hour, day of the month, month and day of the "
                f"week), as in '0 3 * * *', not {options['CRON']!r}."
            )
        cron = Cron(" ".join(fields), zone)
        try:
            cron.after(now_in_ms())
        except (ValueError, TypeError) as error:
            raise ValueError(f"can't be {options['CRON']!r}. {error}.") from None
    return cron


def _zone(given: Any) -> ZoneInfo:
    try:
        return ZoneInfo(str(given))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"must be a time zone such as 'Europe/Paris', not {given!r}.") from None


def _publication(options: dict[str, Any]) -> Publication:
    with _reading("E053", "CHANNEL"):
        channel = get_config().channel(options["CHANNEL"], ValueError)
        if not channel.outbox:
            raise ValueError("names a channel without OUTBOX, on which a tick could be lost.")
        if channel.plain_pubsub:
            raise ValueError(
                "names a channel with PLAIN_PUBSUB, whose ID rule would take every tick for a "
                "copy of the first. Schedule a task that publishes there."
            )
    with _reading("E053", "DATA"):
        data = options.get("DATA", NO_DATA[channel.format])
        try:
            return Publication(channel, data, entries.prepare(channel, data, "tick").body)
        except InvalidMessage as error:
            raise ValueError(f"can't be published. {error}") from error


def _task_call(options: dict[str, Any]) -> TaskCall:
    with _reading("E052", "TASK"):
        task = values.imported(values.text(options["TASK"]))
        if not all(hasattr(task, name) for name in ("enqueue", "get_backend", "func")):
            raise ValueError(f"names {options['TASK']!r}, which is not declared with @task.")
    with _reading("E052", "ARGS"):
        args = _json(options.get("ARGS", []), list, "a list")
    with _reading("E052", "KWARGS"):
        kwargs = _json(options.get("KWARGS", {}), dict, "a dict")
    with _reading("E052"):
        _check_call(task.func, [None, *args] if task.takes_context else args, kwargs)
    return TaskCall(task, args, kwargs)


def _json(given: Any, kind: type, expected: str) -> Any:
    """Return the value as a task would get it."""
    try:
        value = json.loads(json.dumps(given, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"must have only what JSON can hold: {error}.") from None
    if not isinstance(value, kind):
        raise ValueError(f"must be {expected}, not {type(given).__name__}.")
    return value


def _check_call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> None:
    try:
        values.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ValueError(f"has ARGS and KWARGS that don't fit its task: {error}.") from None
