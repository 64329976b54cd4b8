"""publish(), publish_many() and cancel()."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from time import monotonic
from typing import Any

from ..conf import Config, get_config
from ..content import timing
from ..db.transactions import open_transactions
from ..exceptions import InvalidMessage
from ..message import Delay, Id, Outgoing
from ..telemetry import tracing
from ..telemetry.tracing import Trace
from ..transport.client import PATIENCE
from . import backends, cancelling, direct
from .batch import Batch, Items, checked_items, prepare
from .cancelling import Cancelled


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
    return _publish(channel, Outgoing(data, id, headers, delay, at))[0]


def publish_many(channel: str, items: Iterable[Any]) -> list[str]:
    """Check all the items, then publish them in order. Each is data, or an Outgoing."""
    return _publish(channel, checked_items(items))


def cancel(channel: str, id: Id) -> bool | None:
    """
    Withdraw a message that is not yet due, and free its id. Return whether there was one.

    None means that it happens later: when the transaction commits, or the outbox reaches Redis.
    """
    return cancelling.finish(begin_cancelling(channel, id))


def _publish(name: str, items: Items, trace: Trace | None = None) -> list[str]:
    config = get_config()
    channel = config.channel(name, InvalidMessage)
    if trace is None and tracing.enabled():
        with tracing.sending(channel.name) as trace:
            trace.ids = _publish(name, items, trace)
        return trace.ids
    batch = prepare(config, channel, items, trace)
    if not takes_detour(config, batch):
        direct.send(batch, monotonic() + PATIENCE)
    return batch.ids


def takes_detour(config: Config, batch: Batch) -> bool:
    """Call this on the caller's thread. If it returns False, send the batch straight to Redis."""
    if not batch.entries:
        return True
    transactions = open_transactions()
    detour = backends.choose(config).detour(batch.channel, bool(transactions), batch.has_delays)
    return detour is not None and detour(batch, transactions)


def begin_cancelling(name: str, id: Id) -> Cancelled:
    config = get_config()
    channel = config.channel(name, InvalidMessage)
    return backends.choose(config).cancel(channel, timing.cancellation(channel, id))
