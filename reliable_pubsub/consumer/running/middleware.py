"""What is wrapped around each attempt: a trace's span, then the project's MIDDLEWARE."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import msgspec

from ...conf import get_config
from ...content.bodies import codec
from ...content.records import Delivery
from ...message import Message
from ...telemetry import tracing
from ...telemetry.log import about, logger
from ..routes import Route

# The attempt's first exception passes through the block, and can't be swallowed.
Around = Callable[[Sequence[Message]], AbstractContextManager[object]]

TRACE_HEADERS = frozenset({"traceparent", "tracestate"})


def configured() -> list[Any]:
    """Return those of the project's MIDDLEWARE that take part in receiving."""
    return [each for each in get_config().middleware_instances if hasattr(each, "receiving")]


def of(route: Route) -> list[Around]:
    """Return them outermost first."""
    traced: list[Around] = [partial(tracing.receiving, route.group)] if tracing.enabled() else []
    return [*traced, *(partial(_around, each) for each in configured())]


def _around(middleware: Any, messages: Sequence[Message]) -> Any:
    message = messages[0]
    if len(messages) > 1 and not hasattr(middleware, "batch_key"):
        # These messages share only their headers. A middleware that reads the data now fails,
        # so the batch is halved until it gets each message alone.
        message = msgspec.structs.replace(message, data=None)
    return middleware.receiving(message)


def batch_key(route: Route, middleware: Sequence[Any], delivery: Delivery) -> Hashable:
    """Return what a message must have in common with others to share their context."""
    return tuple(
        _own_key(each, route, delivery) if hasattr(each, "batch_key") else _headers_key(delivery)
        for each in middleware
    )


def _headers_key(delivery: Delivery) -> Hashable:
    headers = delivery.headers.items()
    return frozenset((name, value) for name, value in headers if name not in TRACE_HEADERS)


def _own_key(middleware: Any, route: Route, delivery: Delivery) -> Hashable:
    decode = codec.decoder(route.channel, delivery.details.from_hash)
    message = delivery.message(decode(delivery.body))
    try:
        key: Hashable = middleware.batch_key(message)
        hash(key)
    except Exception as error:
        _warn_once(type(middleware).__name__, type(error).__name__, route.channel.name)
        raise
    return key


@cache
def _warn_once(name: str, error: str, channel: str) -> None:
    text = "%s.batch_key() gave no hashable key on %s (%s), so such messages run alone."
    logger.warning(text, name, channel, error, exc_info=True, extra=about(channel))
