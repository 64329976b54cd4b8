"""apublish() and its variants. They wait for Redis off the ORM's thread, except in the outbox."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from time import monotonic
from typing import Any

from asgiref.sync import sync_to_async

from ..broker.client import PATIENCE
from ..conf import Channel, Config, get_config
from ..content.identity import new_id
from ..exceptions import InvalidMessage
from ..message import Delay, Id, Outgoing
from ..telemetry import tracing
from . import cancelling, direct, publisher, routing
from .sender import get_sender


async def apublish(
    channel: str,
    data: Any,
    *,
    id: Id | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Delay | None = None,
    at: datetime | None = None,
) -> str:
    config = get_config()
    options, entry = config.channel(channel, InvalidMessage), None
    is_plain = delay is None and at is None and not (config.middleware or tracing.enabled())
    if is_plain and routing.never_diverts(config, options):
        with suppress(Exception):  # A lazy value may need the ORM. If not, it fails again.
            entry = publisher.prepare(config, options, data, id, headers)
    if entry is None:
        return (await _publish_all(config, options, Outgoing(data, id, headers, delay, at)))[0]
    entry.id = entry.id or new_id()
    await get_sender().send(options, entry)
    return entry.id


async def apublish_many(channel: str, items: Iterable[Any]) -> list[str]:
    config = get_config()
    options = config.channel(channel, InvalidMessage)
    return await _publish_all(config, options, publisher.checked_items(items))


async def acancel(channel: str, id: Id) -> bool | None:
    outcome = await sync_to_async(cancelling.begin)(channel, id)
    return await get_sender().call(outcome) if callable(outcome) else outcome


async def _publish_all(
    config: Config, channel: Channel, items: Iterable[Any] | Outgoing
) -> list[str]:
    with tracing.sending(channel.name) as trace:
        # On the ORM's thread, which is the one that knows of a surrounding transaction.
        runs = await sync_to_async(publisher.begin)(config, channel, items, trace)
        if runs and len(trace.ids) == 1:
            await get_sender().send(channel, runs[0][0][0])
        elif runs:
            await get_sender().call(direct.send, channel, runs, monotonic() + PATIENCE)
    return trace.ids
