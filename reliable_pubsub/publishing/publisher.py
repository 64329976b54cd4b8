"""publish(), publish_many() and cancel()."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from time import monotonic
from typing import Any

from ..conf import Channel, Config, get_config
from ..content import timing
from ..db.transactions import open_transactions
from ..exceptions import InvalidMessage
from ..message import Delay, Id, Outgoing
from ..telemetry import tracing
from ..telemetry.tracing import Trace
from ..transport.client import PATIENCE
from . import backends, cancelling, direct
from .batch import Batch, Items, checked_alias, checked_items, prepare
from .cancelling import Cancelled


def publish(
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
    """
    Publish a message and return its id. Inside a transaction, it is sent if that commits.

    With a `delay` in seconds or as a timedelta, or `at` a datetime, receivers get it only then.
    If a timer with the same `debounce_key` waits, it gets this body instead. `to` names the only
    group that gets the message, and `using` the database whose transaction it joins.
    """
    config, item = get_config(), Outgoing(data, id, headers, delay, at, debounce_key, to)
    return hand_over(config, config.channel(channel, InvalidMessage), item, using).entries[0].id


def publish_many(channel: str, items: Iterable[Any], *, using: str | None = None) -> list[str]:
    """Check all the items, then publish them in order. Each is data, or an Outgoing."""
    config, items = get_config(), checked_items(items)
    return hand_over(config, config.channel(channel, InvalidMessage), items, using).ids


def cancel(channel: str, id: Id, *, using: str | None = None) -> bool:
    """Withdraw a delayed message if it still waits, and free its id. Return whether it waited."""
    return cancelling.finish(begin_cancelling(channel, id, using))


def hand_over(
    config: Config,
    channel: Channel,
    items: Items,
    using: str | None = None,
    trace: Trace | None = None,
) -> Batch:
    """Publish, and return the batch, which tells what has become of the items."""
    if trace is None and tracing.enabled():
        with tracing.sending(channel.name) as trace:
            batch = hand_over(config, channel, items, using, trace)
            trace.ids = batch.ids
        return batch
    batch = prepare(config, channel, items, using, trace)
    if not takes_detour(config, batch):
        direct.send(batch, monotonic() + PATIENCE)
    return batch


def takes_detour(config: Config, batch: Batch) -> bool:
    """Call this on the caller's thread. If it returns False, send the batch straight to Redis."""
    if not batch.entries:
        return True
    transactions = open_transactions(batch.using)
    detour = backends.choose(config).detour(batch.channel, bool(transactions), batch.has_delays)
    return detour is not None and detour(batch, transactions)


def begin_cancelling(name: str, id: Id, using: str | None) -> Cancelled:
    config = get_config()
    channel = config.channel(name, InvalidMessage)
    cancellation = timing.cancellation(channel, id, None if using is None else checked_alias(using))
    return backends.choose(config).cancel(channel, cancellation)
