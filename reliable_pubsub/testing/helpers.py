"""deliver() and drain(), which run a project's receivers in its tests."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.asyncio import async_unsafe

from ..conf import Channel, get_config, values
from ..consumer import routes
from ..consumer.failures.errors import NoReceiver
from ..consumer.routes import Route
from ..consumer.running.dispatch import Dispatcher
from ..content.entries import prepare
from ..content.identity import new_id
from ..content.records import Record
from ..exceptions import InvalidMessage
from ..message import Id, Message
from .flow import Flow, in_public_schema, run_attempt
from .store import as_delivered

ROUNDING = 0.01  # Each due time is rounded up to a millisecond.


def deliver(
    channel: str,
    data: Any,
    *,
    id: Id | None = None,
    headers: Mapping[str, str] | None = None,
    attempt: int = 1,
) -> Message[Any]:
    """Encode a message, decode it and run its receivers. The first one's exception is raised."""
    options = get_config().channel(channel, InvalidMessage)
    if type(attempt) is not int or attempt < 1:
        raise ValueError(f"attempt must be a whole number from 1, not {attempt!r}.")
    entry = prepare(options, data, id, headers)
    entry.id = entry.id or new_id()
    delivery = as_delivered(options, entry)
    delivery.record = Record(attempts=attempt - 1)
    if not (found := _routes([options])):
        raise NoReceiver(f"channel {channel!r} has no receiver")
    with in_public_schema():
        attempts = [run_attempt(Dispatcher(route), [delivery]) for route in found]
    for error in [error for each in attempts for error in each.errors]:
        raise error.exception
    if not (messages := [message for each in attempts for message in each.messages]):
        raise NoReceiver(f"no receiver on {channel!r} takes this type of event")
    return messages[0]


@async_unsafe("In an async test, call `await sync_to_async(drain)()`.")
def drain(
    channel: str | None = None, *, advance: float | timedelta | None = None
) -> list[Message[Any]]:
    """
    Run this project's receivers on what the test has published, and on their follow-ups.

    `advance` moves time on, for delays and schedules. Return the messages that were handled, each
    once.
    """
    config = get_config()
    if not config.why_no_redis:
        raise ImproperlyConfigured(
            "drain() is for tests that reach no Redis. With RELIABLE_PUBSUB['TEST']['REDIS'], "
            "call `run_consumer --burst`."
        )
    try:
        seconds = 0 if advance is None else values.duration(0)(advance)
    except ValueError as error:
        raise ValueError(f"advance {error}") from None
    channels = config.select() if channel is None else [config.channel(channel, ValueError)]
    if not (found := _routes(channels)) and channel and not channels[0].broadcast:
        raise NoReceiver(f"channel {channel!r} has no receiver")
    flow = Flow(found, raises=True)
    flow.run()
    if seconds:
        flow.advance(seconds + ROUNDING)
    return list(flow.handled.values())


def _routes(channels: Sequence[Channel]) -> list[Route]:
    found = routes.of(channels, get_config().group or "test")
    for problem in filter(None, (each.problem() for each in found)):
        raise ImproperlyConfigured(problem)
    return found
