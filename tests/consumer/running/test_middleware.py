"""The receiving side of MIDDLEWARE."""

from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from tests.support import kinds
from tests.support.in_process import dead_letters
from tests.support.shop import effects, on_postgres, stopped

TENANT = """
    import contextlib, contextvars
    from django.db import connection, transaction
    from django.utils import translation

    tenant = contextvars.ContextVar("tenant", default=None)

    class Tenant:
        @contextlib.contextmanager
        def receiving(self, message):
            assert not connection.in_atomic_block
            token = tenant.set(self.choose(message))
            with translation.override("de"):
                yield
            tenant.reset(token)

        def choose(self, message):
            return message.headers["tenant"]

    class FromData(Tenant):
        def choose(self, message):
            return message.data["tenant"]

    class FromDataWithKey(FromData):
        def batch_key(self, message):
            return message.data["tenant"]

    class Queries:
        @contextlib.contextmanager
        def receiving(self, message):
            connection.cursor().execute("SELECT 1")
            with contextlib.suppress(Exception):
                yield

    class Session:
        def receiving(self, message):
            connection.cursor().execute("SET application_name = 'acme'")
            return contextlib.nullcontext()

    class Atomic:
        def receiving(self, message):
            return transaction.atomic()
"""


def configure(shop, channels, *names):
    shop.project.write("app/middleware.py", TENANT)
    paths = [f"app.middleware.{name}" for name in names]
    shop.configure(channels, extra=f"RELIABLE_PUBSUB['MIDDLEWARE'] = {paths}")


@on_postgres
@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_it_wraps_every_attempt_of_every_kind_of_receiver(shop, concurrency):
    configure(shop, kinds.channels(MAX_ATTEMPTS=2, RETRY_DELAY=0), "Queries", "Tenant")
    shop.receivers(
        kinds.EVERY_KIND
        + """
from django.utils import translation
from app.middleware import tenant

def work(message):
    note(message, seen=[tenant.get(), translation.get_language()])
    assert message.attempt == 2
"""
    )
    for kind in kinds.KINDS:
        publish_many(kind, [Outgoing(1, headers={"tenant": str(n)}) for n in range(4)])
        publish(kind, 1, id="no tenant")

    shop.project.burst("--concurrency", concurrency)

    notes = shop.project.notes()
    assert len(notes) == 32
    assert all(each["seen"] == [each["headers"]["tenant"], "de"] for each in notes)
    for kind in kinds.KINDS:
        assert [(d.id, d.report.error) for d in dead_letters(kind)] == [
            ("no tenant", "KeyError: 'tenant'")
        ]


@on_postgres
def test_its_transaction_is_no_leftover_and_its_rollback_loses_no_work(shop):
    configure(shop, {"orders": {"RETRY_DELAY": 0}}, "Atomic")
    shop.receivers("""
        @receiver(message_received)
        def first(message, **kwargs):
            Effect.objects.create(name="first")

        @receiver(message_received)
        async def second(message, **kwargs):
            await Effect.objects.acreate(name="second")
            assert message.attempt == 2
    """)
    publish("orders", 1)

    shop.project.burst()

    assert effects() == {"first": 1, "second": 1}


@on_postgres
@pytest.mark.parametrize(
    ("name", "calls"), [("Tenant", 3), ("FromDataWithKey", 3), ("FromData", 30)]
)
def test_no_message_of_a_batch_runs_under_anothers_tenant(shop, name, calls):
    configure(shop, {"orders": {"ORDERING_KEY": ["key"]}}, name)
    shop.receivers("""
        from app.middleware import tenant

        @receiver(batch_received)
        def index(messages, **kwargs):
            note(None, "called")
            for message in messages:
                note(message, seen=tenant.get())
    """)
    # The last key's messages belong to one tenant, then another, then the first again.
    tenants = [*"ab" * 13, "a", *"aba"]
    bodies = [{"tenant": t, "key": t if n < 27 else "shared"} for n, t in enumerate(tenants)]
    ids = publish_many("orders", [Outgoing(b, headers={"tenant": b["tenant"]}) for b in bodies])

    shop.project.burst()

    notes = shop.project.notes()
    assert shop.project.counts() == Counter(ids)
    assert all(each["seen"] == each["data"]["tenant"] and each["attempt"] == 1 for each in notes)
    assert [each["id"] for each in notes if each["data"]["key"] == "shared"] == ids[27:]
    assert len(shop.project.notes("called")) == calls


@on_postgres
@pytest.mark.parametrize("logged", [False, True])
def test_after_a_broken_connection_it_prepares_the_new_one(shop, logged):
    configure(shop, {"orders": {"DB_LOG": logged}}, "Session")
    shop.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if not is_open("broken"):
                (HERE / "gate-broken").touch()
                connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
            with connection.cursor() as cursor:
                cursor.execute("SHOW application_name")
                note(message, seen=cursor.fetchone()[0])
    """)
    publish("orders", 1)

    shop.project.burst()

    assert [(each["seen"], each["attempt"]) for each in shop.project.notes()] == [("acme", 1)]


@on_postgres
def test_an_outage_of_its_database_spends_no_attempts(shop, server):
    configure(shop, {"orders": {"MAX_ATTEMPTS": 1}}, "Queries")
    consumer = shop.project.consumer()
    with stopped(server):
        ids = publish_many("orders", range(3))
        consumer.wait_for_output("the database is down")

    assert shop.project.wait_until_settled().dead == 0
    assert shop.project.counts() == Counter(ids)
