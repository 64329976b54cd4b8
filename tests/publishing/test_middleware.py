"""MIDDLEWARE's publishing()."""

import asyncio
from contextvars import ContextVar

import pytest
from django.db import transaction
from django.utils.translation import gettext_lazy

from reliable_pubsub import InvalidMessage, Outgoing, apublish, publish, publish_many
from reliable_pubsub.conf import get_config
from tests.support.by_hand import pubsub
from tests.support.shop import Effect, effects, leave_rows, on_sqlite, rows, stored, sweep

tenant = ContextVar("tenant", default="acme")


class Tenant:
    def __init__(self):
        self.calls = []

    def publishing(self, channel, headers):
        self.calls.append((channel, dict(headers)))
        if "fail" in headers:
            raise LookupError("no tenant")
        headers["tenant"] = tenant.get()


class Inner:
    def publishing(self, channel, headers):
        headers["seen"] = 5 if headers.pop("bad", None) else gettext_lazy(headers["tenant"])


class OnlyReceiving:
    def receiving(self, message):
        raise AssertionError


MIDDLEWARE = [f"{__name__}.{name}" for name in ("Tenant", "OnlyReceiving", "Inner")]
ADDED = {"tenant": "acme", "seen": "acme"}


def test_it_runs_outermost_first_once_for_each_message_on_a_fresh_dict(project):
    project.configure(MIDDLEWARE=MIDDLEWARE)
    own = {"a": "b"}
    project.write("lines", "1\n2\n")

    publish("orders", 1, headers=own)
    asyncio.run(apublish("orders", 1))
    publish_many("orders", [1, *[Outgoing(1, headers=own)] * 2])
    pubsub("publish", "orders", "--file", str(project.directory / "lines"))

    given = [own, {}, {}, own, own, {}, {}]
    assert own == {"a": "b"}
    assert get_config().middleware_instances[0].calls == [("orders", each) for each in given]
    assert [each.headers for each in stored()] == [each | ADDED for each in given]


@on_sqlite
def test_it_runs_at_the_call_and_not_in_the_relay(shop):
    shop.configure(MIDDLEWARE=MIDDLEWARE)
    token = tenant.set("caller")
    leave_rows()
    tenant.reset(token)

    sweep()

    assert [each.headers["tenant"] for each in stored()] == ["caller"]


@on_sqlite
def test_its_exception_fails_that_publish_and_nothing_else(shop):
    shop.configure(MIDDLEWARE=MIDDLEWARE)
    with transaction.atomic():
        with pytest.raises(LookupError, match="no tenant"):
            publish_many("orders", [1, Outgoing(2, headers={"fail": ""})])
        Effect.objects.create(name="kept")
        id = publish("orders", 3)

    assert ([each.id for each in stored()], rows(), effects()) == ([id], [id], {"kept": 1})


@pytest.mark.parametrize(
    ("middleware", "headers", "text"),
    [
        (MIDDLEWARE, {"bad": "yes"}, r"value of the header 'seen' .* not int\. .*\bInner has set"),
        (MIDDLEWARE, {"user": None}, r"value of the header 'user' .* not NoneType\.$"),
        ([], {7: "x"}, r"name of the header 7 must be a string"),
    ],
)
def test_a_header_that_is_no_string_is_named(project, middleware, headers, text):
    project.configure(MIDDLEWARE=middleware)
    with pytest.raises(InvalidMessage, match=text):
        publish("orders", 1, headers=headers)
    assert stored() == []
