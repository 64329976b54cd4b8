import json
from collections.abc import Iterator

from django.contrib.admin.views.decorators import staff_member_required
from django.http import HttpRequest, StreamingHttpResponse

from reliable_pubsub import Missed, listen
from reliable_pubsub.listening import Listener


@staff_member_required
def order_events(request: HttpRequest) -> StreamingHttpResponse:
    """Server-sent events, on a thread of runserver. Under ASGI, use alisten() instead."""
    messages = listen("order_status", after=request.headers.get("Last-Event-ID"))
    return StreamingHttpResponse(as_events(messages), content_type="text/event-stream")


def as_events(messages: Listener) -> Iterator[str]:
    with messages:
        yield f"id: {messages.cursor}\n\n"
        while True:
            try:
                message = messages.get(timeout=15)
            except Missed as missed:
                yield f"id: {missed.cursor}\nevent: reset\ndata:\n\n"
                continue
            if message:
                yield f"id: {message.cursor}\ndata: {json.dumps(message.data)}\n\n"
            else:
                yield ": Only a write shows that the browser has gone.\n\n"
