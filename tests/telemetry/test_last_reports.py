"""What is still queued when a consumer has to exit with a receiver running."""

import signal

import pytest

from reliable_pubsub import publish

# Each of these sends late, from a thread or a buffer, as a real one does.
REPORTERS = """
import logging, logging.handlers, queue
import sentry_sdk
from opentelemetry import _logs as logs, metrics, trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor, ConsoleLogRecordExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration

class Slow(logging.Handler):
    def emit(self, record):
        time.sleep(0.05)
        note(None, self.name, text=record.getMessage())

def slow(name):
    handler = Slow()
    handler.name = name
    return handler

log = logging.getLogger("reliable_pubsub")
for name, records in {"queue": queue.Queue(), "simple queue": queue.SimpleQueue()}.items():
    log.addHandler(logging.handlers.QueueHandler(records))
    logging.handlers.QueueListener(records, slow(name)).start()
log.addHandler(logging.handlers.MemoryHandler(100, flushLevel=100, target=slow("buffer")))

class Transport(sentry_sdk.transport.Transport):
    events = []

    def capture_envelope(self, envelope):
        self.events += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        for event in self.events:
            note(None, "sentry", text=event["logentry"]["formatted"], user=event.get("user"))

logged = LoggingIntegration(event_level=logging.WARNING)
sentry_sdk.init(transport=Transport(), integrations=[logged])

class Exporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            note(None, "span", name=span.name, status=span.status.status_code.name)

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(Exporter(), schedule_delay_millis=600_000))
trace.set_tracer_provider(provider)

reader = PeriodicExportingMetricReader(ConsoleMetricExporter(), export_interval_millis=600_000)
metrics.set_meter_provider(MeterProvider([reader]))

logs.set_logger_provider(provider := LoggerProvider())
provider.add_log_record_processor(
    BatchLogRecordProcessor(ConsoleLogRecordExporter(), schedule_delay_millis=600_000)
)

def begin(message):
    metrics.get_meter("test").create_counter("queued_metric").add(1)
    logs.get_logger("test").emit(body="queued_record")
    sentry_sdk.set_user({"id": "ann"})
    trace.get_tracer("test").start_span("work").end()
    note(message, "started")
"""

HANGS = """
@receiver(message_received)
def hang(message, **kwargs):
    begin(message)
    threading.Event().wait()
"""

AWAITS = """
@receiver(message_received)
async def hang(message, **kwargs):
    begin(message)
    await asyncio.Event().wait()
"""


@pytest.fixture(autouse=True)
def _no_real_address(monkeypatch):
    monkeypatch.delenv("SENTRY_DSN", raising=False)


def reporters_of(project, text):
    return {each["event"] for each in project.notes(None) if text in each.get("text", "")}


EVERY_REPORTER = {"queue", "simple queue", "buffer", "sentry"}


@pytest.mark.parametrize(
    ("receiver", "concurrency"),
    [(HANGS, "1"), (HANGS, "2"), (AWAITS, "1")],
    ids=["main", "pool", "async"],
)
def test_a_hang_reaches_every_reporter_with_its_context(project, receiver, concurrency):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.3}})
    project.receivers(REPORTERS + receiver)
    publish("orders", 1)

    consumer = project.start("run_consumer", "--concurrency", concurrency)

    assert consumer.wait_for_exit() == 75
    assert "queued_metric" in consumer.output
    assert "queued_record" in consumer.output
    assert reporters_of(project, "has run past its HANDLER_TIMEOUT") == EVERY_REPORTER
    assert reporters_of(project, "next attempt in") == EVERY_REPORTER
    errors = [each for each in project.notes("sentry") if each["text"].startswith("Message")]
    assert [each["user"] for each in errors] == [{"id": "ann"}] * 2
    spans = [(each["name"], each["status"]) for each in project.notes("span")]
    assert spans == [("work", "UNSET"), ("process orders", "ERROR")]


def test_the_end_of_a_childs_grace_period_reaches_every_reporter(project):
    project.receivers(REPORTERS + HANGS)
    publish("orders", 1)
    consumer = project.start("run_consumer", "--grace", "0", "--processes", "1")
    project.wait_for_notes(1, "started")

    assert consumer.stop() == 0

    assert reporters_of(project, "did not finish within the grace period") == EVERY_REPORTER


def test_a_crash_is_reported_and_a_stuck_handler_holds_up_neither_that_nor_the_exit(project):
    project.receivers(
        REPORTERS
        + HANGS
        + """
from reliable_pubsub.consumer.threads import spawn

class Stuck(logging.Handler):
    def emit(self, record): pass
    def flush(self): threading.Event().wait()

log.addHandler(Stuck())
signal.signal(signal.SIGUSR1, lambda *_: spawn("broken", lambda: 1 / 0))
"""
    )
    publish("orders", 1)
    consumer = project.start("run_consumer")
    project.wait_for_notes(1, "started")

    consumer.send(signal.SIGUSR1)

    assert consumer.wait_for_exit() == 70
    assert reporters_of(project, "The consumer has failed") >= {"queue", "sentry"}
