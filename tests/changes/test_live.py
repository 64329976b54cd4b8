"""Real processes: a copy that follows concurrent writes, and backfills."""

import json
import signal
import time

import pytest
from django.core.management import CommandError

from reliable_pubsub.models import Backfill, Change, SweeperSeat
from tests.changes.conftest import PRODUCTS
from tests.db import test_tenants
from tests.support.shop import on_postgres, on_sqlite, pubsub, stored
from tools.testbed.waiting import wait_for

WRITER = """
    import random
    from app.receivers import *
    from django.db import transaction
    from django.db.models import F
    from tests.changes.catalogue.models import Product

    note(None, "writing")
    while not is_open("stop"):
        rows = Product.objects.filter(pk=random.randrange(1, 61))
        with transaction.atomic():
            if random.random() < 0.02:
                rows.delete()
            rows.update(stock=F("stock") + 1)
            time.sleep(0.003)
            transaction.set_rollback(random.random() < 0.1)
"""


def copy_of(notes):
    """Apply the messages in the order in which they ran, and take no account of versions."""
    copy, versions = {}, {}
    for data in (each["data"] for each in notes):
        assert data["version"] >= versions.get(data["pk"], 0)
        versions[data["pk"]], copy[data["pk"]] = data["version"], data["fields"].get("stock")
    return {pk: stock for pk, stock in copy.items() if stock is not None}


@on_postgres
def test_a_copy_ends_right_through_concurrent_writes_a_backfill_and_a_crash(catalogue, project):
    products = catalogue.models.Product.objects
    catalogue.list({})
    products.bulk_create([products.model(id=pk) for pk in range(1, 201)])
    catalogue.list(PRODUCTS, lease=3)
    project.write("writer.py", WRITER)
    first = project.start("shell", "-c", "import writer")
    wait_for(lambda: stored("catalogue"), what="the first writer to be the sweeper")
    project.consumer("--concurrency=4")
    others = [project.start("shell", "-c", "import writer") for _ in range(2)]
    project.wait_for_notes(3, "writing")
    first.send(signal.SIGKILL)

    assert "Published" in project.manage("pubsub", "backfill", "catalogue").stdout
    project.open_gate("stop")
    assert [each.wait_for_exit() for each in others] == [0, 0]

    truth = dict(products.values_list("pk", "stock"))
    wait_for(lambda: copy_of(project.notes()) == truth, 20, "the copy to be right")
    assert max(truth.values()) > 1
    assert set(project.counts().values()) == {1}


IDLE = """
    from app.receivers import *
    from django.core.signals import request_started
    from django.db.backends.signals import connection_created
    from reliable_pubsub.outbox.sweeping import sweeper

    @receiver(connection_created)
    def watch(connection, **kwargs):
        connection.execute_wrappers.append(lambda run, *more: note(None, "sql") or run(*more))

    request_started.send(None)
    wait_at("doze")
    note(None, "dozing")
    sweeper.look_interval = lambda: 3600
    wait_at("stop")
"""
SAVE = """
    from app.receivers import *
    from django.db import transaction
    from tests.changes.catalogue.models import Product
    Product.objects.create(id=1)
    wait_at("published")
    with transaction.atomic():
        Product.objects.update(stock=1)
        time.sleep(0.1)
    wait_at("stop")
"""


@on_postgres
def test_an_idle_sweeper_runs_a_few_statements_and_a_write_wakes_it(catalogue, project):
    def statements(since):
        return [each for each in project.notes("sql") if each["time"] > since]

    catalogue.list(PRODUCTS)
    project.write("idle.py", IDLE)
    project.start("shell", "-c", "import idle")
    wait_for(lambda: SweeperSeat.objects.exclude(checkpoint=""), what="a sweeper")
    began = time.time() + 0.5
    wait_for(lambda: statements(began + 1.5), what="two looks")
    assert len(statements(began)) <= 10 * (time.time() - began)

    project.open_gate("doze")
    [dozing] = project.wait_for_notes(1, "dozing")
    wait_for(lambda: statements(dozing["time"]), what="its last look")
    project.write("save.py", SAVE)
    project.start("shell", "-c", "import save")
    wait_for(lambda: len(stored("catalogue")) == 1, 5, "the save")
    project.open_gate("published")
    wait_for(lambda: len(stored("catalogue")) == 2, 5, "the transaction")


@on_sqlite
def test_a_backfill_waits_for_its_group_and_goes_on_after_an_interruption(catalogue, project):
    products = catalogue.models.Product.objects
    catalogue.list({})
    products.bulk_create([products.model(id=pk, is_hidden=pk == 1) for pk in range(1, 301)])
    catalogue.list(PRODUCTS, MAX_BACKLOG=200, GROUPS=["late", "main"])
    catalogue.messages()
    misspelt = project.manage("pubsub", "backfill", "catalogue", "--group=lat", code=1)
    assert "Did you mean 'late'?" in misspelt.stderr

    first = project.start("pubsub", "backfill", "catalogue", "--group=late")
    wait_for(lambda: len(stored("catalogue")) >= 100, what="half of MAX_BACKLOG")
    first.send(signal.SIGINT)
    assert (first.wait_for_exit(), "Interrupted" in first.output) == (1, True)
    sent = Backfill.objects.get().count
    assert sent < 200

    project.consumer(group="late")
    main = project.consumer()
    output = project.manage("pubsub", "backfill", "catalogue", "--group=late").stdout

    assert f"Going on after {sent} objects" in output
    assert "Published 300 objects." in output
    project.wait_for_notes(300)
    project.wait_until_settled("catalogue", "late")
    project.wait_until_settled("catalogue", "main")
    assert sorted(each["data"]["pk"] for each in project.notes()) == list(range(1, 301))
    assert main.pid not in {each["pid"] for each in project.notes()}
    assert (Backfill.objects.count(), Change.objects.count()) == (0, 0)


def test_a_backfill_walks_every_kind_of_key(catalogue, monkeypatch):
    m = catalogue.models
    catalogue.list({})
    for n in range(1, 4):
        m.Review.objects.create(product=m.Book.objects.create())
        m.Price.objects.create(region="eu", since=f"2026-01-0{n}T00:00Z", amount=n)
    catalogue.list({f"catalogue.{name}": [] for name in ("Book", "Review", "Price")})
    monkeypatch.setattr("reliable_pubsub.changes.backfill.CHUNK", 2)

    with pytest.raises(CommandError, match=r"Did you mean 'catalogue\.book'"):
        pubsub("backfill", "catalogue", "catalogue.Boook")
    assert "Published 3 objects." in pubsub("backfill", "catalogue", "catalogue.Book")
    assert list(catalogue.changes().values()) == [{}] * 3
    pubsub("backfill", "catalogue")
    assert list(catalogue.changes().values()) == [{}] * 9


IN_TENANTS = """
from django.contrib.sessions.models import Session
from django.db import connection
from django.utils import timezone
from django_tenants.utils import schema_context
from reliable_pubsub.migrations._triggers import installed
from reliable_pubsub.operations.health import troubles_of

def problems():
    return [str(each) for each in troubles_of() if not each.is_warning]

def write(schema, data):
    with schema_context(schema):
        Session.objects.create(pk="k", session_data=data, expire_date=timezone.now())

from reliable_pubsub.outbox.sweeping import background
background.start = lambda *args: None  # So that the notes wait until the tenant is gone.
for name in ("bolt", "gone"):
    Tenant.objects.create(schema_name=name)
for name in ("acme", "bolt", "gone"):
    write(name, name)
Tenant.objects.get(schema_name="gone").delete(force_drop=True)
call_command("run_consumer", "--burst")
note(None, "health", problems=problems())
connection.cursor().execute("ALTER TABLE bolt.django_session DISABLE TRIGGER USER")
note(None, "health", problems=problems())
call_command("migrate_schemas")
"""
LEAVE = """
from django.core.management import call_command
from django.db import connection
call_command("pubsub", "backfill", "sessions")
call_command("run_consumer", "--burst")
call_command("migrate_schemas", "reliable_pubsub", "zero", "--shared")
cursor = connection.cursor()
cursor.execute("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal")
assert cursor.fetchone() == (0,)
"""


@on_postgres
def test_each_tenants_objects_are_loaded_from_its_own_schema(project, database):
    channels = {"sessions": {"MODELS": {"sessions.Session": ["session_data"]}}}
    project.configure(channels, database=database, extra=test_tenants.SETTINGS)
    project.write("app/models.py", test_tenants.MODELS)

    project.python(test_tenants.MIGRATE + IN_TENANTS)
    project.python(LEAVE)

    found = [(n["headers"]["schema"], n["data"]["fields"]["session_data"]) for n in project.notes()]
    assert found == [("acme", "acme"), ("bolt", "bolt")] * 2
    before, after = (json.dumps(each["problems"]) for each in project.notes("health"))
    assert "trigger" not in before
    assert "a trigger is missing on bolt.django_session," in after
