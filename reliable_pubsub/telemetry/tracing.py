"""OpenTelemetry spans, made only if the project has set a tracer provider."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import msgspec

from ..message import Message
from ..runtime import private
from . import sentry
from .log import brief, describe

_process_span: ContextVar[Any] = ContextVar("process_span", default=None)


def enabled() -> bool:
    # A project that traces has imported this already, so others pay one look-up.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or private.lacks_tracer_provider(trace):
        return False
    idle = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return not isinstance(trace.get_tracer_provider(), idle)


@contextmanager
def untraced() -> Iterator[None]:
    """Hide a background thread's polling from auto-instrumentation. It can decorate, too."""
    with ExitStack() as stack:
        # Each of OpenTelemetry's instrumentations has imported this.
        utils: Any = sys.modules.get("opentelemetry.instrumentation.utils")
        if hasattr(utils, "suppress_instrumentation"):
            stack.enter_context(utils.suppress_instrumentation())
        if sentry.sdk():
            stack.enter_context(sentry.unsampled())
        yield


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
    """Open a consumer span that links to each sender's. A single message's is its parent too."""
    from opentelemetry import context, propagate, trace

    origins = [propagate.extract(each.headers) for each in messages]
    attributes: dict[str, Any] = {"messaging.consumer.group.name": group}
    spans = [trace.get_current_span(each).get_span_context() for each in origins]
    senders = {(each.trace_id, each.span_id): each for each in spans if each.is_valid}
    links = [trace.Link(each) for each in senders.values()]
    if len(messages) == 1:
        context.attach(origins[0])  # The attempt's context ends with it.
        attributes["messaging.message.id"] = messages[0].id
        attributes["messaging.reliable_pubsub.attempt"] = messages[0].attempt
    else:
        attributes["messaging.batch.message_count"] = len(messages)
    with _span("process", messages[0].channel, attributes, trace.SpanKind.CONSUMER, links) as span:
        _process_span.set(span)
        yield


def enqueuing(function: str, channel: str) -> AbstractContextManager[Any]:
    """Open a span with a task's name, around that of its message. Call it only if enabled()."""
    from opentelemetry import trace

    attributes = {"code.function.name": function, "messaging.destination.name": channel}
    tracer = trace.get_tracer("reliable_pubsub")
    return tracer.start_as_current_span(f"enqueue {function}", attributes=attributes)


def name_attempt(function: str) -> None:
    """Name the span of this context's attempt after the one function that it runs."""
    if span := _process_span.get():
        span.update_name(f"process {function}")
        span.set_attribute("code.function.name", function)


def abandon(error: BaseException) -> None:
    """End the span of this context's attempt, which will never return. No open span is exported."""
    span = _process_span.get()
    if span and span.is_recording():
        _mark_failed(span, error)
        span.end()


def _mark_failed(span: Any, error: BaseException) -> None:
    from opentelemetry import trace

    span.add_event("exception", _exception_fields(error))
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(trace.StatusCode.ERROR)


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
            _mark_failed(span, error)
            raise
