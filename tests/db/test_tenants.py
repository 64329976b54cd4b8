"""The real django-tenants, on PostgreSQL."""

import json

import pytest
from django.core import checks

from reliable_pubsub import publish_many
from tests.support.kinds import EVERY_KIND
from tests.support.shop import on_postgres

SETTINGS = """
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = ["django_tenants", "django.contrib.contenttypes", "reliable_pubsub", "app"]
TENANT_APPS = ["django.contrib.sessions"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL, TENANT_DOMAIN_MODEL = "app.Tenant", "app.Domain"
"""

MODELS = """
from django_tenants.models import DomainMixin, TenantMixin

class Tenant(TenantMixin): pass
class Domain(DomainMixin): pass
"""

MIGRATE = """
from django.core.management import call_command
from app.models import Tenant

call_command("makemigrations", "app")
call_command("migrate_schemas", "--shared")
Tenant.objects.create(schema_name="acme")
"""

# Each notes the schemas that it starts with, and leaves a tenant's behind.
FORGETFUL = """
from django.db import connection

def work(message):
    with connection.cursor() as cursor:
        cursor.execute("SHOW search_path")
        note(message, schemas=[connection.schema_name, cursor.fetchone()[0]])
    connection.set_schema("acme")
    connection.cursor().close()
"""
FORGETFUL += EVERY_KIND

TESTS = """
from django.db import connection
from django.test import TestCase
from reliable_pubsub import publish
from reliable_pubsub.testing import deliver, drain
from django.core.management import call_command
from app.models import Tenant

class InATenant(TestCase):
    def test_it(self):
        connection.set_tenant(tenant := Tenant.objects.create(schema_name="acme"))
        for channel in ["sync", "async", "logged", "async_logged"]:
            publish(channel, 1)
            drain()
            publish(channel, 2)
            call_command("run_consumer", "--burst")
            deliver(channel, 3)
            self.assertIs(connection.tenant, tenant)
"""


@pytest.fixture
def tenants(project, database):
    logged = {"DB_LOG": True}
    channels = {"sync": {}, "async": {}, "logged": logged, "async_logged": logged}
    project.configure(channels, database=database, extra=SETTINGS)
    project.write("app/models.py", MODELS)
    project.python(MIGRATE)
    return project


@on_postgres
def test_everything_works_in_a_tenants_schema(tenants):
    def as_tenant(source):
        # A process each, since one that has found a table doesn't look again.
        prelude = (
            "from django.core.management import call_command\n"
            "from django.db import connection, transaction\n"
            "connection.set_schema('acme')\n"
        )
        return tenants.python(prelude + source).stdout

    as_tenant(
        "with transaction.atomic(): publish('logged', 1, id='sent')\n"
        "with transaction.atomic(): publish('logged', 2); transaction.set_rollback(True)\n"
        "with transaction.atomic(): publish('logged', 3, id='left'); connection.run_on_commit = []"
        "\nimport os; os._exit(0)"
    )
    [row] = json.loads(as_tenant("call_command('pubsub', 'status', 'logged', '--json')"))
    assert row["outbox"] == 1
    assert "Sent 1." in as_tenant("call_command('pubsub', 'relay', '--burst')")
    as_tenant("call_command('run_consumer', '--burst')")
    assert tenants.counts() == {"sent": 1, "left": 1}
    pruned = as_tenant("call_command('pubsub', 'prune', '--older-than=0', interactive=False)")
    assert "Deleted 2 rows" in pruned


@on_postgres
@pytest.mark.parametrize("concurrency", ["1", "3"])
def test_each_message_starts_in_the_public_schema(tenants, concurrency):
    tenants.receivers(FORGETFUL)
    channels = ["sync", "async", "logged", "async_logged"]
    for channel in channels:
        publish_many(channel, range(10))
        tenants.burst(channel, "--concurrency", concurrency)

    notes = tenants.notes()
    assert len(notes) == 40
    assert {each["channel"] for each in notes if each["schemas"] != ["public", "public"]} == set()


@on_postgres
def test_a_tests_receivers_start_in_the_public_schema_too(tenants):
    tenants.receivers(FORGETFUL)
    tenants.write("app/tests.py", TESTS)

    tenants.manage("test", "app", "--noinput")

    assert [each["schemas"] for each in tenants.notes()] == [["public", "public"]] * 12


@pytest.mark.parametrize("app", ["reliable_pubsub", "reliable_pubsub.apps.ReliablePubSubConfig"])
def test_the_app_among_a_tenants_apps_is_e009(settings, app):
    def found():
        return [each.id for each in checks.run_checks(tags=["reliable_pubsub"])]

    settings.SHARED_APPS, settings.TENANT_APPS = [app], ["shop"]
    settings.TENANT_TYPES = {"public": {"APPS": [app]}, "shop": {"APPS": ["shop"]}}
    assert found() == []
    settings.PUBLIC_SCHEMA_NAME = "shop"
    assert found() == ["reliable_pubsub.E009"]
    settings.TENANT_TYPES, settings.TENANT_APPS = {}, [app]
    assert found() == ["reliable_pubsub.E009"]
