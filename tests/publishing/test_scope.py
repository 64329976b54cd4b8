"""Ids count within the tenant that SCOPE names."""

import json
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django.core import checks
from django.db import transaction

from reliable_pubsub import InvalidMessage, Reject, cancel, publish, publish_many, testing
from reliable_pubsub.models import ProcessedMessage
from reliable_pubsub.operations.status import status
from tests.db.test_tenants import tenants  # noqa: F401
from tests.support.by_hand import pubsub
from tests.support.in_process import burst, connected, data_of, drain
from tests.support.shop import on_postgres, on_sqlite

_tenant = ContextVar("tenant", default=None)
SCOPE = f"{__name__}.current_tenant"


def current_tenant():
    return _tenant.get()


@contextmanager
def tenant(name):
    token = _tenant.set(name)
    try:
        yield
    finally:
        _tenant.reset(token)


@on_sqlite
@pytest.mark.parametrize("block", [transaction.atomic, tenant], ids=["transaction", "direct"])
def test_tenants_may_use_the_same_ids_in_redis_and_in_the_log(shop, block):
    shop.configure({"orders": {"ID": ["order_id"], "DB_LOG": True}}, SCOPE=SCOPE)
    names = ["acme", "acme", 7, None]
    for name in names:
        with block("default"), tenant(name):
            publish_many("orders", [{"order_id": n} for n in range(10)])

    assert [message.id for message in drain()] == list("0123456789") * 3
    scopes = ProcessedMessage.objects.filter(message_id="1").values_list("scope", flat=True)
    assert set(scopes) == {"acme", "7", None}
    assert shop.project.status().conflicts == 0


@on_sqlite
@pytest.mark.parametrize("outbox", [True, False])
def test_a_tenant_cancels_only_its_own_timer(shop, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}}, SCOPE=SCOPE)
    for name in ("acme", None):
        with tenant(name), transaction.atomic():
            publish("orders", name, id="reminder", delay=60)

    with tenant("other"):
        assert cancel("orders", "reminder") is False
    with tenant("acme"):
        assert "scheduled" in pubsub("show", "orders", "reminder", "--scope", "acme").out
        assert cancel("orders", "reminder") is True

    assert status()[0].scheduled == 1
    assert cancel("orders", "reminder") is True


def test_show_tells_the_tenants_apart(project):
    project.configure(SCOPE=SCOPE)
    for name in ("acme", "beta"):
        with tenant(name):
            publish("orders", name, id="1")

    def reject_beta(message, **kwargs):
        if message.data == "beta":
            raise Reject("no")

    with connected(reject_beta):
        burst()

    found = json.loads(pubsub("show", "orders", "1", "--json").out)
    assert [(each["scope"], each["state"]) for each in found] == [
        ("acme", "finished"),
        ("beta", "dead"),
    ]


def test_a_channel_with_plain_pubsub_has_no_scope(project):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": ["n"]}}, SCOPE=SCOPE)
    for name in ("acme", "beta"):
        with tenant(name):
            publish("orders", {"n": 1})

    assert data_of(drain()) == [{"n": 1}]


def test_the_in_memory_broker_has_scopes_and_reports_conflicts(settings, caplog):
    settings.RELIABLE_PUBSUB = {"GROUP": "main", "CHANNELS": {"orders": {}}, "SCOPE": SCOPE}
    arrived = []
    for name, body in [("acme", 1), ("beta", 2), ("beta", 2), ("beta", 3)]:
        with tenant(name):
            publish("orders", body, id="1")
            publish("orders", name, id="timer", delay=60)
    with tenant("acme"):
        assert cancel("orders", "timer")

    with connected(lambda message, **kwargs: arrived.append(message.data)):
        testing.drain(advance=61)

    assert arrived == [1, 2, "beta"]
    assert caplog.text.count("was turned away") == 1


@pytest.mark.parametrize("value", [object(), "a\0b", "x" * 256, True])
def test_a_tenant_that_has_no_usable_name_is_refused(project, value):
    project.configure(SCOPE=SCOPE)

    with tenant(value):
        with pytest.raises(InvalidMessage, match="SCOPE must return"):
            publish("orders", 1)
        with pytest.raises(InvalidMessage, match="SCOPE must return"):
            cancel("orders", "1")


@pytest.mark.parametrize("path", ["no.such.function", "os.path.abspath", f"{__name__}.SCOPE"])
def test_a_scope_that_cannot_be_called_fails_the_checks(settings, path):
    settings.RELIABLE_PUBSUB = {"CHANNELS": {"orders": {}}, "SCOPE": path}

    [error] = checks.run_checks(tags=["reliable_pubsub"])

    assert (error.id, "SCOPE" in error.msg) == ("reliable_pubsub.E002", True)


@on_postgres
def test_django_tenants_needs_no_setting_even_in_async_code(tenants):  # noqa: F811
    tenants.python("""
        from asgiref.sync import async_to_sync
        from django.db import transaction
        from django_tenants.utils import schema_context
        from reliable_pubsub import acancel, apublish

        for schema in ("acme", "beta"):
            with schema_context(schema):
                publish("logged", 1, id="direct")
                async_to_sync(apublish)("logged", 1, id="async")
                with transaction.atomic():
                    publish("logged", 1, id="committed")
        with schema_context("acme"):
            publish("logged", 1, id="timer", delay=60)
        with schema_context("beta"):
            assert async_to_sync(acancel)("logged", "timer") is False
    """)
    tenants.burst("logged")

    assert tenants.counts() == {"direct": 2, "async": 2, "committed": 2}
