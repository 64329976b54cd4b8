"""apublish() and its variants. They wait for Redis off the ORM's thread, except in the outbox."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async

from ..conf import get_config
from ..db.transactions import any_transaction
from ..exceptions import InvalidMessage
from ..message import Delay, Id, Outgoing
from ..telemetry import tracing
from . import backends, publisher
from .batch import Batch, Items, checked_items, prepare
from .sender import get_sender


async def apublish(
    channel: str,
    data: Any,
    *,
    id: Id | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Delay | None = None,
    at: datetime | None = None,
    debounce_key: Id | None = None,
    to: str | None = None,
    using: str | None = None,
) -> str:
    item = Outgoing(data, id, headers, delay, at, debounce_key, to)
    if batch := prepare_on_loop(channel, item, using):
        await get_sender().send(batch)
        return batch.entries[0].id
    return (await _publish(channel, item, using))[0]


async def apublish_many(
    channel: str, items: Iterable[Any], *, using: str | None = None
) -> list[str]:
    return await _publish(channel, checked_items(items), using)


async def acancel(channel: str, id: Id, *, using: str | None = None) -> bool:
    outcome = await sync_to_async(publisher.begin_cancelling)(channel, id, using)
    return await get_sender().call(outcome) if callable(outcome) else outcome


async def _publish(name: str, items: Items, using: str | None) -> list[str]:
    config = get_config()
    channel = config.channel(name, InvalidMessage)

    @sync_to_async  # The ORM's thread is the one that knows of a surrounding transaction.
    def begin() -> tuple[Batch, bool]:
        batch = prepare(config, channel, items, using, trace)
        return batch, publisher.takes_detour(config, batch)

    with tracing.sending(channel.name) as trace:
        batch, is_taken = await begin()
        trace.ids = batch.ids
        if not is_taken:
            await get_sender().send(batch)
    return batch.ids


def prepare_on_loop(name: str, item: Outgoing, using: str | None) -> Batch | None:
    """Spare the trip to the ORM's thread, or return None if the database may have a part."""
    config = get_config()
    channel = config.channel(name, InvalidMessage)
    # django-tenants keeps the tenant on the ORM's thread, and these hooks may ask for it.
    if config.middleware or config.scope or tracing.enabled():
        return None
    # We can't see the caller's own transaction from here, so we count that of any thread.
    has_delay = item.delay is not None or item.at is not None
    if backends.choose(config).detour(channel, any_transaction(), has_delay):
        return None
    try:
        return prepare(config, channel, item, using)
    except Exception:  # A lazy value may need the ORM. Any other error comes again there.
        return None
