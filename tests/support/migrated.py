"""Gives an empty database the tables. Copying them is many times quicker than migrating."""

import shutil

from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from django.db import connections
from django.db.migrations.state import ProjectState

from tests.support.shop import Effect, connected


class Migrating:
    """For a database behind a pool, which keeps it in use, so that no copy can replace it."""

    def fill(self, alias):
        call_command("migrate", "reliable_pubsub", database=alias, verbosity=0)
        with connections[alias].schema_editor() as editor:
            editor.create_model(Effect)


class Migrated(Migrating):
    """It migrates the first database of each vendor, and keeps a copy of it for the others."""

    def __init__(self, directory):
        self._names = {"sqlite": directory / "db", "postgresql": "migrated", "mysql": "migrated"}
        self._has_copy = set()

    def fill(self, alias):
        connection = connections[alias]
        own, kept = connection.settings_dict["NAME"], self._names[connection.vendor]
        if connection.vendor in self._has_copy:
            _copy(connection, kept, own)
            # As after a migration, the app forgets what it knew of the alias.
            emit_post_migrate_signal(0, False, alias, apps=ProjectState().apps, plan=[])
        else:
            super().fill(alias)
            _copy(connection, own, kept)
            self._has_copy.add(connection.vendor)


def _copy(connection, source, target):
    connection.close()
    if connection.vendor == "sqlite":
        shutil.copyfile(source, target)
    elif connection.vendor == "postgresql":
        with (
            connected("server", connection.settings_dict | {"NAME": "postgres"}),
            connections["server"].cursor() as cursor,
        ):
            cursor.execute(f"DROP DATABASE IF EXISTS {target}")
            cursor.execute(f"CREATE DATABASE {target} TEMPLATE {source}")
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE IF NOT EXISTS {target}")
            cursor.execute(f"SHOW TABLES FROM {source}")
            for (table,) in cursor.fetchall():
                cursor.execute(f"CREATE TABLE {target}.{table} LIKE {source}.{table}")
                cursor.execute(f"INSERT INTO {target}.{table} SELECT * FROM {source}.{table}")
