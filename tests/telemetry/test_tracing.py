import pytest

from reliable_pubsub import publish

TRACED = """
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class Journal(SpanProcessor):
    def on_end(self, span):
        note(None, span.name, **json.loads(span.to_json()))

provider = TracerProvider()
provider.add_span_processor(Journal())
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("test")

class Unprintable(Exception):
    def __str__(self):
        raise TypeError

@receiver(message_received)
{kind} handle(message, **kwargs):
    with tracer.start_as_current_span("work"):
        note(message, tenant=baggage.get_baggage("tenant"))
    if message.data == "flaky" and message.attempt < 3:
        raise ValueError("not yet") if message.attempt == 1 else Unprintable()
"""


def span_id(span):
    return span["context"]["span_id"]


@pytest.mark.parametrize(("kind", "concurrency"), [("def", 1), ("async def", 1), ("async def", 4)])
def test_a_trace_goes_through_the_outbox_and_retries(project, tmp_path, kind, concurrency):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    project.configure({"orders": {"RETRY_DELAY": 0}}, database=database)
    project.receivers(TRACED.format(kind=kind))
    project.python("""
        from django.core.management import call_command
        from django.db import transaction

        call_command("migrate", verbosity=0)
        context.attach(baggage.set_baggage("tenant", "acme"))
        with transaction.atomic():
            transaction.on_commit(lambda: os._exit(0))  # So that only the consumer can relay it.
            with tracer.start_as_current_span("request"):
                publish("orders", "flaky", id="a", headers={"own": "kept"})
    """)
    assert project.status(group=None).published == 0

    project.burst("--concurrency", str(concurrency))

    [request], [send] = project.notes("request"), project.notes("send orders")
    attempts, works = project.notes("process orders"), project.notes("work")
    assert send["parent_id"] == span_id(request)
    assert [each["parent_id"] for each in attempts] == [span_id(send)] * 3
    assert [list(map(span_id, each["links"])) for each in attempts] == [[span_id(send)]] * 3
    assert [each["parent_id"] for each in works] == list(map(span_id, attempts))
    assert len({each["context"]["trace_id"] for each in [request, send, *attempts, *works]}) == 1
    assert [(n["tenant"], n["headers"]["own"]) for n in project.notes()] == [("acme", "kept")] * 3

    shared = {
        "messaging.system": "redis",
        "messaging.destination.name": "orders",
        "messaging.message.id": "a",
    }
    assert (send["kind"], attempts[0]["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    assert send["attributes"] == shared | {
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
    }
    assert attempts[0]["attributes"] == shared | {
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": "main",
        "messaging.reliable_pubsub.attempt": 1,
        "error.type": "ValueError",
    }
    assert [each["status"]["status_code"] for each in attempts] == ["ERROR", "ERROR", "UNSET"]
    assert "not yet" in attempts[0]["events"][0]["attributes"]["exception.stacktrace"]


def test_a_batch_has_one_span_and_other_messages_start_their_own_trace(project):
    project.receivers(TRACED.format(kind="def"))
    project.python("""
        publish_many("orders", [1, 2])
        try:
            publish("orders", object())
        except InvalidMessage:
            pass
    """)
    publish("orders", 3)
    publish("orders", 4, headers={"traceparent": "nonsense"})

    project.burst()

    batch, refused = project.notes("send orders")
    assert batch["attributes"]["messaging.batch.message_count"] == 2
    assert refused["status"]["status_code"] == "ERROR"
    assert refused["attributes"]["error.type"] == "InvalidMessage"
    parents = [each["parent_id"] for each in project.notes("process orders")]
    assert parents == [span_id(batch), span_id(batch), None, None]
    assert [len(each["links"]) for each in project.notes("process orders")] == [1, 1, 0, 0]


def test_a_batch_receiver_gets_its_batch_whole_under_a_span_linked_to_each_sender(project):
    project.receivers(
        TRACED.format(kind="def")
        + """
message_received.disconnect(handle)

@receiver(batch_received, sender="orders")
def handle_batch(messages, **kwargs):
    note(None, "batch", size=len(messages))
"""
    )
    project.python('publish_many("orders", [1, 2]); publish("orders", 3)')
    publish("orders", 4)

    project.burst()

    assert [each["size"] for each in project.notes("batch")] == [4]
    [attempt], sends = project.notes("process orders"), project.notes("send orders")
    assert list(map(span_id, attempt["links"])) == list(map(span_id, sends))
