"""A failure is logged and announced in the context in which it happened."""

import pytest

from reliable_pubsub import Outgoing, publish_many
from tests.db.test_tenants import MODELS, SETTINGS
from tests.support.shop import on_postgres

RECEIVERS = """
import contextlib, contextvars, logging
import sentry_sdk
from django.core.cache import caches
from django.utils import translation
from sentry_sdk.integrations.logging import LoggingIntegration

class Journal(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            crumbs = event.get("breadcrumbs", {}).get("values", [])
            crumbs = [each["message"] for each in crumbs if each.get("category") == "own"]
            about = {name: event["extra"][name] for name in ("channel", "message_id")}
            user, tags = event.get("user"), event.get("tags", {})
            trace = event["contexts"]["trace"]["trace_id"]
            note(None, "sentry", user=user, tags=tags, crumbs=crumbs, trace=trace, **about)

sentry_sdk.init(transport=Journal(), integrations=[LoggingIntegration(event_level=logging.ERROR)])
sentry_sdk.set_tag("region", "eu")
tenant = contextvars.ContextVar("tenant", default=None)
cache = contextvars.ContextVar("cache", default=None)

def work(message):
    if message.data != "anonymous":
        sentry_sdk.set_user({"id": message.id})
        sentry_sdk.set_tag(f"isolated-{message.id}", "yes")
        sentry_sdk.get_current_scope().set_tag(f"current-{message.id}", "yes")
        sentry_sdk.add_breadcrumb(category="own", message=message.id)
        tenant.set(message.id)
        translation.activate("de")
    cache.set(caches["default"])
    if message.data != "fine":
        raise Reject("No.")

@receiver(message_received, sender="sync")
def handle(message, **kwargs):
    work(message)

@receiver(message_received, sender="async")
async def ahandle(message, **kwargs):
    await asyncio.sleep(0)
    work(message)

@receiver(batch_received, sender="batch", size=1)
def handle_batch(messages, **kwargs):
    work(messages[0])

@receiver([message_failed, message_dead])
def observe(message, **kwargs):
    shares_cache = cache.get() is caches["default"]
    note(message, "heard", seen=[tenant.get(), translation.get_language(), shares_cache])
"""


@pytest.mark.parametrize("concurrency", ["1", "3"])
def test_a_report_has_what_its_own_attempt_set_and_nothing_of_anothers(
    project, monkeypatch, concurrency
):
    monkeypatch.delenv("SENTRY_DSN", raising=False)
    channels = ["sync", "async", "batch"]
    project.configure({name: {} for name in channels})
    project.receivers(RECEIVERS)
    bodies = {"a": "fine", "b": "bad", "c": "anonymous", "d": "bad"}
    for channel in channels:
        publish_many(channel, [Outgoing(body, id=name) for name, body in bodies.items()])

    project.burst("--concurrency", concurrency)

    events, heard = project.notes("sentry"), project.notes("heard")
    assert (len(events), len(heard)) == (9, 18)
    assert len({each["trace"] for each in events}) == 9
    for event in events:
        name = event["message_id"]
        expected = (None, {"region"}, [])
        if name != "c":
            expected = ({"id": name}, {"region", f"isolated-{name}", f"current-{name}"}, [name])
        assert (event["user"], set(event["tags"]), event["crumbs"]) == expected
    for each in heard:
        expected = [None, "en-us"] if each["id"] == "c" else [each["id"], "de"]
        assert each["seen"] == [*expected, False]


TWO_RECEIVERS = """
import contextvars
from asgiref.sync import sync_to_async

step = contextvars.ContextVar("step", default=None)

@receiver(message_received)
def first(**kwargs):
    step.set("first")
    raise Reject("No.")

@receiver(message_received)
def second(**kwargs):
    step.set("second")
    raise Reject("No.")

@receiver(message_failed)
async def observe(receiver, **kwargs):
    note(None, "heard", receiver=receiver.__name__, step=await sync_to_async(step.get)())
"""


def test_each_receivers_report_has_the_context_as_it_left_it(project):
    project.receivers(TWO_RECEIVERS)
    publish_many("orders", [1])

    project.burst()

    heard = [(each["receiver"], each["step"]) for each in project.notes("heard")]
    assert heard == [("first", "first"), ("second", "second")]


SCHEMAS = """
import contextlib, logging
from asgiref.sync import sync_to_async
from django.db import connection
from django_tenants.log import TenantContextFilter
from django_tenants.utils import schema_context

class Schema:
    def receiving(self, message):
        return schema_context(message.headers["schema"])

class Picky:
    def receiving(self, message):
        if message.data == "refused":
            raise Reject("Not this one.")
        return contextlib.nullcontext()

class Journal(logging.Handler):
    def emit(self, record):
        note(None, "logged", id=record.message_id, schema=record.schema_name)

journal = Journal(logging.ERROR)
journal.addFilter(TenantContextFilter())
logging.getLogger("reliable_pubsub").addHandler(journal)

@receiver(message_received, sender="sync")
def handle(message, **kwargs):
    if message.data == "hangs":
        threading.Event().wait()
    raise Reject("No.")

@receiver(message_received, sender="async")
async def ahandle(message, **kwargs):
    if message.data == "own":
        await sync_to_async(lambda: connection.set_schema(message.id))()
    raise Reject("No.")

@receiver(batch_received, sender="batch")
def handle_batch(messages, **kwargs):
    raise Reject("No.")

@receiver(message_failed)
def observe(message, **kwargs):
    note(message, "heard", schema=connection.schema_name)
"""


def configure_schemas(project, database, *middleware):
    channels = {"sync": {"HANDLER_TIMEOUT": 1}, "async": {}, "batch": {}}
    paths = [f"app.receivers.{name}" for name in middleware]
    extra = f"{SETTINGS}RELIABLE_PUBSUB['MIDDLEWARE'] = {paths}"
    project.configure(channels, database=database, extra=extra, DEFAULTS={"OUTBOX": False})
    project.write("app/models.py", MODELS)
    project.receivers(SCHEMAS)


def publish_in_own_schema(channel, body):
    name = f"{channel}_{body}"
    publish_many(channel, [Outgoing(body, id=name, headers={"schema": name})])
    return name


def schemas(project, event):
    return {each["id"]: each["schema"] for each in project.notes(event)}


@on_postgres
def test_a_report_has_the_schema_that_middleware_set(project, database):
    configure_schemas(project, database, "Schema", "Picky")
    names = [publish_in_own_schema(channel, "bad") for channel in ("sync", "async", "batch")]
    names.append(publish_in_own_schema("sync", "refused"))
    consumer = project.consumer("--concurrency", "2")
    project.wait_for_notes(4, "heard")
    names.append(publish_in_own_schema("sync", "hangs"))

    assert consumer.wait_for_exit() == 75

    assert schemas(project, "logged") == schemas(project, "heard") == {n: n for n in names}


@on_postgres
def test_a_schema_that_a_coroutine_set_is_in_its_report_and_not_in_the_next(project, database):
    configure_schemas(project, database)
    publish_in_own_schema("async", "own")
    publish_in_own_schema("async", "bad")

    project.burst()

    assert schemas(project, "heard") == {"async_own": "async_own", "async_bad": "public"}
