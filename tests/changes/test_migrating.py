"""Nothing that we leave in a database breaks a project's writes or migrations."""

import io
import json

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from reliable_pubsub.migrations._triggers import drop, installed
from reliable_pubsub.models import Change
from tests.changes.conftest import PRODUCTS, sql
from tests.support.health import problems
from tests.support.shop import connected, on_servers, pubsub


def test_migrate_installs_mends_and_removes_the_triggers(catalogue):
    products = catalogue.models.Product.objects
    catalogue.list(PRODUCTS)
    first = installed(connection)
    catalogue.list(PRODUCTS)
    assert installed(connection) == first != []

    if connection.vendor == "postgresql":
        sql("ALTER TABLE catalogue_product DISABLE TRIGGER USER")
    else:
        drop(connection, first[0])
    assert "a trigger is missing on catalogue_product" in " ".join(problems())
    with pytest.raises(CommandError, match="a trigger is missing"):
        pubsub("backfill", "catalogue")
    catalogue.list(PRODUCTS)
    assert "trigger" not in " ".join(problems())

    products.create()
    assert Change.objects.count() == 1
    dump = io.StringIO()
    call_command("dumpdata", "reliable_pubsub.Change", all=True, stdout=dump)
    assert json.loads(dump.getvalue()) == []

    call_command("flush", interactive=False, verbosity=0)
    assert Change.objects.count() == 0
    products.create()
    assert Change.objects.count() == 1

    catalogue.list({}, channel="another")
    products.create()
    assert (installed(connection), Change.objects.count()) == ([], 0)

    catalogue.list(PRODUCTS)
    call_command("migrate", "reliable_pubsub", "zero", verbosity=0)
    assert installed(connection) == []
    products.create()
    assert "lacks the table of changes" in " ".join(problems())


@on_servers
def test_writes_go_on_after_the_key_or_our_table_is_changed_by_hand(catalogue):
    catalogue.list({"catalogue.Price": []})

    def write():
        sql("INSERT INTO catalogue_price VALUES ('eu', '2026-01-01', 1)")
        sql("UPDATE catalogue_price SET amount = 2")
        sql("DELETE FROM catalogue_price")
        sql("TRUNCATE catalogue_price")

    for _ in range(3):  # So that PostgreSQL settles on its plans.
        write()
    sql("ALTER TABLE catalogue_price RENAME COLUMN region TO area")
    write()
    sql("ALTER TABLE catalogue_price RENAME COLUMN area TO region")
    sql("DROP TABLE reliable_pubsub_change")
    write()


@on_servers
def test_a_missing_right_fails_migrate_with_a_sentence(catalogue):
    catalogue.list({})
    name, entry = f"limited_{catalogue.database['NAME']}", catalogue.database
    if connection.vendor == "postgresql":
        sql(f"CREATE USER {name}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}")
    else:
        sql(f"CREATE USER {name}@'{entry['HOST']}'")
        sql(f"GRANT SELECT ON {entry['NAME']}.* TO {name}@'{entry['HOST']}'")
    refusal = "can't create the trigger for MODELS on table 'catalogue_product'"
    with connected("default", entry | {"USER": name}), pytest.raises(CommandError, match=refusal):
        catalogue.list(PRODUCTS)


MODEL = """
    from django.db import models

    class Item(models.Model):
        number = models.BigAutoField(primary_key=True)
        size = models.IntegerField(default=0)
"""
FIRST = """
    from django.db import migrations, models

    class Migration(migrations.Migration):
        operations = [
            migrations.CreateModel("Item", [
                ("id", models.AutoField(primary_key=True)),
                ("colour", models.IntegerField(null=True)),
            ]),
        ]
"""
# Each step spoils the triggers on some database, and is followed by a write that must be noted.
SECOND = """
    from django.db import migrations, models

    def write(statement):
        return migrations.RunSQL(statement, migrations.RunSQL.noop)

    class Migration(migrations.Migration):
        atomic = False
        dependencies = [("app", "0001_first")]
        operations = [
            write("INSERT INTO app_item (id) VALUES (1), (2)"),
            migrations.RemoveField("Item", "colour"),
            write("INSERT INTO app_item (id) VALUES (3)"),
            migrations.AddField("Item", "size", models.IntegerField(default=0)),
            write("DELETE FROM app_item WHERE id = 0"),
            migrations.AlterField("Item", "id", models.BigAutoField(primary_key=True)),
            write("INSERT INTO app_item (id, size) VALUES (4, 0)"),
            migrations.RenameField("Item", "id", "number"),
            write("INSERT INTO app_item (number, size) VALUES (5, 0)"),
        ]
"""
BEFORE = """
    from django.core.management import call_command
    from django.db import connection
    call_command("migrate", verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO app_item (id) VALUES (7)")
        cursor.execute("UPDATE app_item SET id = 0")
        cursor.execute("DELETE FROM reliable_pubsub_change")
"""
AFTER = """
    from django.core.management import call_command
    from reliable_pubsub.models import Change
    from reliable_pubsub.migrations._triggers import installed
    from django.db import connection
    call_command("migrate", verbosity=0)
    print(*[each.object_key for each in Change.objects.order_by("pk")])
    call_command("migrate", "app", "zero", verbosity=0)
    print(installed(connection))
"""


def test_no_write_of_a_migration_is_missed_whatever_it_does_to_the_table(project, database):
    project.configure({"items": {"MODELS": {"app.Item": ["size"]}}}, database=database)
    project.write("app/migrations/__init__.py", "")
    project.write("app/migrations/0001_first.py", FIRST)
    project.write("app/models.py", MODEL.replace("number", "id"))
    project.python(BEFORE)
    project.write("app/migrations/0002_second.py", SECOND)
    project.write("app/models.py", MODEL)

    noted, left = project.python(AFTER).stdout.splitlines()

    assert {f"[{pk}]" for pk in range(6)} == set(noted.split())
    assert left == "[]"
