"""OpenTelemetry spans, made only if the project has set a tracer provider."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from ..message import Message
from ..runtime import private
from .log import brief, describe


def enabled() -> bool:
    # A project that traces has imported this already, so others pay one look-up.
    if (trace := sys.modules.get("opentelemetry.trace")) is None or private.lacks_tracer_provider(
        trace
    ):
        return False
    idle = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return not isinstance(trace.get_tracer_provider(), idle)


class Trace(msgspec.Struct):
    headers: dict[str, str] = {}  # They carry the span on, if there is one.
    ids: list[str] = []  # The publisher fills them in.


@contextmanager
def sending(channel: str) -> Iterator[Trace]:
    """Open a producer span, if the project traces."""
    if not enabled():
        yield Trace()
        return
    from opentelemetry import propagate, trace

    with _span("send", channel, {}, trace.SpanKind.PRODUCER) as span:
        sent = Trace()
        propagate.inject(sent.headers)
        yield sent
        if len(sent.ids) == 1:
            span.set_attribute("messaging.message.id", sent.ids[0])
        else:
            span.set_attribute("messaging.batch.message_count", len(sent.ids))


@contextmanager
def receiving(group: str, messages: Sequence[Message]) -> Iterator[None]:
    """Open a consumer span under the publisher's or, for a batch, linked to all of theirs."""
    from opentelemetry import context, propagate, trace

    origins = [propagate.extract(each.headers) for each in messages]
    attributes: dict[str, Any] = {"messaging.consumer.group.name": group}
    links = []
    if len(messages) == 1:
        context.attach(origins[0])  # The attempt's context ends with it.
        attributes["messaging.message.id"] = messages[0].id
        attributes["messaging.reliable_pubsub.attempt"] = messages[0].attempt
    else:
        attributes["messaging.batch.message_count"] = len(messages)
        spans = [trace.get_current_span(each).get_span_context() for each in origins]
        links = [trace.Link(each) for each in dict.fromkeys(spans) if each.is_valid]
    with _span("process", messages[0].channel, attributes, trace.SpanKind.CONSUMER, links):
        yield


def _exception_fields(error: BaseException) -> dict[str, str]:
    """Unlike record_exception(), this survives a broken __str__(), and gives valid UTF-8."""
    return {
        "exception.type": type(error).__qualname__,
        "exception.message": brief(describe(error)),
        "exception.stacktrace": brief("".join(traceback.format_exception(error)), 16_000),
    }


@contextmanager
def _span(
    operation: str, channel: str, attributes: dict[str, Any], kind: Any, links: Sequence[Any] = ()
) -> Iterator[Any]:
    from opentelemetry import trace

    attributes |= {
        "messaging.system": "redis",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": channel,
    }
    tracer = trace.get_tracer("reliable_pubsub")
    span = tracer.start_span(
        f"{operation} {channel}", kind=kind, attributes=attributes, links=links
    )
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except BaseException as error:
            span.add_event("exception", _exception_fields(error))
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
            raise
