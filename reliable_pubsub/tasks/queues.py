"""Reads the TASKS setting, and gives each of its queues its channels."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from ..conf import Channel, Problem, read_options, values
from ..conf.options import PER_CHANNEL, Options

DEFAULT = "default"  # Django's name for both the usual back end and the usual queue.
RESULT_TTL = 86400.0
HIGH, NORMAL, LOW = ":high", "", ":low"  # The ends of a queue's channels' names.

_SHARED = (
    *("MAX_ATTEMPTS", "RETRY_DELAY", "RETRY_MAX_DELAY", "RATE_LIMIT", "HANDLER_TIMEOUT"),
    *("DB_LOG", "DB_LOG_PAYLOAD", "OUTBOX", "MAX_SIZE", "MAX_BACKLOG"),
    *("DEDUP_TTL", "HISTORY", "HISTORY_TTL"),
)
OPTIONS: Options = {key: PER_CHANNEL[key] for key in _SHARED}
OPTIONS["RESULT_TTL"] = ("result_ttl", values.duration(0.001))


def prefix(alias: str, group: str | None) -> str:
    """With GROUP in their names, no other service has a back end's channels."""
    return f"tasks:{group}:" if alias == DEFAULT else f"tasks.{alias}:{group}:"


def channel_name(alias: str, group: str | None, queue: str, rank: str) -> str:
    return f"{prefix(alias, group)}{queue}{rank}"


def is_of_a_queue(channel: str, group: str) -> bool:
    """Tell whether channel_name() can give that name, for any back end of the service."""
    return bool(re.match(rf"tasks(\.[^:]+)?:{re.escape(group)}:", channel))


def rank_of(priority: int) -> str:
    return NORMAL if not priority else HIGH if priority > 0 else LOW


def listed(params: Mapping[str, Any]) -> dict[Any, Any]:
    """
    Return each queue's own options, by its name.

    To Django an empty QUEUES allows any name. Those tasks then share the default queue.
    """
    queues = params.get("QUEUES") or [DEFAULT]
    return dict(queues) if isinstance(queues, Mapping) else {name: {} for name in queues}


def channels(group: str | None, problems: list[Problem]) -> Iterator[Channel]:
    for alias, params in _backends().items():
        where, path = f"TASKS[{alias!r}]", str(params.get("BACKEND"))
        try:
            backend = import_string(path)
        except Exception as error:
            if path.startswith(f"{__package__}."):  # Any other is for its own library to report.
                problems.append(("E002", f"{where} has a BACKEND that can't be loaded: {error}."))
            continue
        if not getattr(backend, "is_reliable_pubsub", False):
            continue
        if problem := _problem(alias, params, group):
            problems.append(("E002", f"{where} {problem}"))
            continue
        shared = read_options(OPTIONS, params.get("OPTIONS", {}), f"{where}['OPTIONS']", problems)
        functions = backend.functions(alias)
        for queue, given in listed(params).items():
            own = read_options(OPTIONS, given, f"{where}['QUEUES'][{queue!r}]", problems)
            options = _with_defaults(shared | own)
            names = [channel_name(alias, group, queue, rank) for rank in (HIGH, NORMAL, LOW)]
            for index, name in enumerate(names):
                ahead = tuple(names[:index])
                yield Channel(name, functions=functions, queue=queue, yields_to=ahead, **options)


def _backends() -> dict[Any, Mapping[str, Any]]:
    """Before Django 6.0, a project may have a TASKS that means something else."""
    given = getattr(settings, "TASKS", None)
    entries = given.items() if isinstance(given, Mapping) else ()
    return {alias: params for alias, params in entries if isinstance(params, Mapping)}


def _with_defaults(chosen: dict[str, Any]) -> dict[str, Any]:
    """Unless MAX_ATTEMPTS is chosen, a channel's usual number is left for Retry and for crashes."""
    defaults = {
        "result_ttl": RESULT_TTL,
        "retries_errors": chosen.get("max_attempts", 1) > 1,
        "retry_max_delay": max(Channel.retry_max_delay, chosen.get("retry_delay", 0)),
    }
    return defaults | chosen


def _problem(alias: str, params: Mapping[str, Any], group: str | None) -> str | None:
    if group is None:
        return "needs RELIABLE_PUBSUB['GROUP'], the name of the service whose tasks it runs."
    queues = params.get("QUEUES", [])
    if not isinstance(queues, list | tuple | set | frozenset | dict):
        return f"must have a list or a dict as its QUEUES, not {queues!r}."
    try:
        for name in (alias, *queues):
            values.group_name(name)
        values.name(channel_name(alias, group, max(listed(params), key=len), HIGH))
    except ValueError as error:
        return f"has a name that {error}"
    return None
