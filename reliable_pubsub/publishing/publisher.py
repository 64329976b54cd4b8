"""publish() and publish_many()."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from time import monotonic
from typing import Any

from ..broker import admission
from ..conf import Channel, Config, get_config
from ..content import entries, timing
from ..content.identity import new_id
from ..content.records import Entry
from ..exceptions import InvalidMessage
from ..message import Delay, Id, Outgoing
from ..telemetry import tracing
from ..telemetry.tracing import Trace
from ..transport.client import PATIENCE
from . import direct, middleware, routing
from .direct import Runs


def publish(
    channel: str,
    data: Any,
    *,
    id: Id | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Delay | None = None,
    at: datetime | None = None,
) -> str:
    """
    Publish a message and return its id. Inside a transaction, it is sent if that commits.

    With a `delay` in seconds or as a timedelta, or `at` a datetime, receivers get it only then.
    """
    config = get_config()
    options = config.channel(channel, InvalidMessage)
    if tracing.enabled():
        return _publish_all(config, options, Outgoing(data, id, headers, delay, at))[0]
    entry = prepare(config, options, data, id, headers, delay, at)
    entry.id = entry.id or new_id()
    runs: Runs = [((entry,), "")]
    if not routing.divert(config, options, runs, type(entry) is not Entry):
        direct.send(options, runs, monotonic() + PATIENCE)
    return entry.id


def publish_many(channel: str, items: Iterable[Any]) -> list[str]:
    """Check all the items, then publish them in order. Each is data, or an Outgoing."""
    config = get_config()
    return _publish_all(config, config.channel(channel, InvalidMessage), checked_items(items))


def checked_items(items: Iterable[Any]) -> Iterable[Any]:
    if isinstance(items, str | bytes | bytearray | memoryview | Mapping) or not isinstance(
        items, Iterable
    ):
        raise InvalidMessage(f"publish_many() takes a list of items, not a {type(items).__name__}.")
    return items


def _publish_all(config: Config, channel: Channel, items: Iterable[Any] | Outgoing) -> list[str]:
    with tracing.sending(channel.name) as trace:
        if runs := begin(config, channel, items, trace):
            direct.send(channel, runs, monotonic() + PATIENCE)
    return trace.ids


def begin(config: Config, channel: Channel, items: Iterable[Any] | Outgoing, trace: Trace) -> Runs:
    """Do the part that may need the caller's database connections. Return what is left to send."""
    if isinstance(items, Outgoing):
        fields = (items.data, items.id, items.headers, items.delay, items.at)
        prepared = [prepare(config, channel, *fields, trace.headers)]
        prepared[0].id = prepared[0].id or new_id()
        runs: Runs = [(prepared, "")]
    else:
        runs = _runs(prepared := _prepare_all(config, channel, items, trace.headers))
    trace.ids = [each.id for each in prepared]
    has_delays = any(type(each) is not Entry for run, token in runs if not token for each in run)
    return [] if not runs or routing.divert(config, channel, runs, has_delays) else runs


def prepare(
    config: Config,
    channel: Channel,
    data: Any,
    id: Id | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Delay | None = None,
    at: datetime | None = None,
    trace: Mapping[str, str] | None = None,
) -> Entry:
    if config.middleware:
        headers = middleware.headers_after(config, channel, headers)
    entry = entries.prepare(channel, data, id, headers, trace)
    return entry if delay is None and at is None else timing.delayed(channel, entry, delay, at)


def _prepare_all(
    config: Config, channel: Channel, items: Iterable[Any], trace: Mapping[str, str]
) -> list[Entry]:
    prepared = []
    try:
        for item in items:
            if isinstance(item, Outgoing):
                fields = (item.data, item.id, item.headers, item.delay, item.at)
                prepared.append(prepare(config, channel, *fields, trace))
            elif config.middleware:
                prepared.append(prepare(config, channel, item, trace=trace))
            else:  # Large batches come here, so they are spared a call for each item.
                prepared.append(entries.prepare(channel, item, None, None, trace))
    except InvalidMessage as error:
        raise InvalidMessage(f"{error} That is item {len(prepared)}; 0 were accepted.") from error
    return prepared


def _runs(prepared: list[Entry]) -> Runs:
    runs: Runs = []
    for run in admission.chunks(prepared):
        token, shared = new_id(), True
        for number, entry in enumerate(run):
            if entry.generated:
                entry.id = f"{token}.{number}"
            else:
                shared = False
        runs.append((run, token if shared else ""))
    return runs
