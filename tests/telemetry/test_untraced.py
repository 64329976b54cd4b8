"""Auto-instrumentation traces the project's queries, and none of our threads' polling."""

import pytest

from reliable_pubsub import publish
from tests.support.marks import require_package
from tests.support.scraping import samples
from tools.testbed.ports import free_port

OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class Journal(SpanProcessor):
    def on_end(self, span):
        if span.attributes.get("db.system"):
            thread = threading.current_thread().name
            note(None, "span", query=span.attributes["db.statement"], thread=thread)

provider = TracerProvider()
provider.add_span_processor(Journal())
trace.set_tracer_provider(provider)
SQLite3Instrumentor().instrument()
"""

SENTRY = """
import sentry_sdk

class Journal(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            for span in item.payload.json["items"] if item.type == "span" else ():
                thread = span["attributes"]["thread.name"]["value"]
                note(None, "span", query=span["name"], thread=thread)

sentry_sdk.init(transport=Journal(), traces_sample_rate=1)
"""

QUERIES = """
from django.db import connection
from django.db.backends.signals import connection_created

@receiver(message_received)
def query(message, **kwargs):
    connection.cursor().execute("SELECT 42")
    note(message)

def note_thread(execute, *args):
    result = execute(*args)
    note(None, threading.current_thread().name)
    return result

@receiver(connection_created)
def watch(connection, **kwargs):
    connection.execute_wrappers.append(note_thread)
"""


@pytest.fixture(params=["opentelemetry", "sentry"])
def instrumented(request, project, tmp_path, monkeypatch):
    monkeypatch.delenv("SENTRY_DSN", raising=False)
    if request.param == "opentelemetry":
        require_package("opentelemetry-instrumentation-sqlite3")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    project.configure(database=database)
    project.manage("migrate")
    project.receivers((OPENTELEMETRY if request.param == "opentelemetry" else SENTRY) + QUERIES)
    return project


def traced_selects(project):
    return [each["query"] for each in project.notes("span") if "SELECT" in each["query"]]


def test_only_a_receivers_queries_are_traced(instrumented):
    project, port = instrumented, free_port()
    consumer = project.consumer("--metrics-port", str(port), "--concurrency", "2")
    project.wait_for_notes(1, "pubsub-sweeper")
    samples(port)
    project.wait_for_notes(1, "pubsub-troubles")
    publish("orders", 1)
    project.wait_for_notes(1)

    assert consumer.stop() == 0

    assert traced_selects(project) == ["SELECT 42"]


PUBLISHES = """
from contextlib import nullcontext
from django.db import transaction
from app.receivers import *

sentry = sys.modules.get("sentry_sdk")
with sentry.start_span(name="request") if sentry else nullcontext(), transaction.atomic():
    publish("orders", 1)
note(None, "published")
wait_at("end")
"""


def test_a_publishers_thread_adds_nothing_to_the_trace_that_started_it(instrumented, redis):
    project = instrumented
    project.write("script.py", PUBLISHES)
    publisher = project.start("shell", "-c", "import script")
    project.wait_for_notes(1, "published")

    redis.flush()  # The thread sends the row again.
    project.wait_for_notes(2, "pubsub-sweeper")
    project.open_gate("end")

    assert publisher.wait_for_exit() == 0
    assert {each["thread"] for each in project.notes("span")} == {"MainThread"}
