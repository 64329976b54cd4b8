from importlib import import_module

import pytest
from django.core.management import call_command
from django.db import connection

from reliable_pubsub.content.bodies.codec import read_json
from reliable_pubsub.db import tables
from reliable_pubsub.outbox.sweeping import background
from reliable_pubsub.outbox.tables import databases
from tests.support.shop import connected, stored, sweep

APP = "tests.changes.catalogue"
PRODUCTS = {"catalogue.Product": ["title", "stock"]}


class Catalogue:
    """A database with the catalogue's tables, for the test's process and for the project's."""

    def __init__(self, project, database):
        self.project, self.database = project, database
        self.models = import_module(f"{APP}.models")
        self._read = 0

    def list(self, models, channel="catalogue", **options):
        """Change the settings, and migrate."""
        self.configure(models, channel, **options)
        call_command("migrate", run_syncdb=True, verbosity=0)

    def configure(self, models, channel="catalogue", lease=10, **options):
        self.channel = channel
        channels = {channel: {"MODELS": models, **options}}
        extra = f"INSTALLED_APPS += [{APP!r}]"
        self.project.configure(channels, database=self.database, extra=extra, LEASE=lease)

    def messages(self):
        """Sweep, and return the data of what is new in Redis."""
        sweep()
        found = [read_json(each.body) for each in stored(self.channel)][self._read :]
        self._read += len(found)
        return found

    def changes(self):
        """Return the fields of each new message by its pk, or None for a deletion."""
        found = self.messages()
        by_pk = {_hashable(m["pk"]): None if m["deleted"] else m["fields"] for m in found}
        assert len(by_pk) == len(found)
        return by_pk


def _hashable(pk):
    return tuple(pk) if isinstance(pk, list) else pk


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


@pytest.fixture
def catalogue(project, database, settings):
    settings.DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
    settings.INSTALLED_APPS = ["reliable_pubsub", APP]
    with connected("default", database):
        yield Catalogue(project, database)
        background.stop(last_work=0)
        tables._found.clear()
        databases._identities.clear()
