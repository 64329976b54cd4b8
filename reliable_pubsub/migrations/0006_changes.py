from django.db import migrations, models

from reliable_pubsub.models import KeyField, NameField

from ._triggers import drop_all

HIDDEN = {"default_permissions": (), "base_manager_name": "none", "default_manager_name": "none"}


class Migration(migrations.Migration):
    """It only makes new tables. Triggers follow the settings, so `migrate` adds them at its end."""

    dependencies = [("reliable_pubsub", "0005_timers_and_sweepers")]

    operations = [
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("channel", NameField(max_length=200)),
                ("model", NameField(max_length=255)),
                ("via", NameField(max_length=255, db_default="")),
                ("object_key", KeyField()),
                ("tenant", NameField(max_length=63, db_default="")),
                ("addressee", NameField(max_length=100, db_default="")),
                ("noted_at", models.BigIntegerField()),
                ("due", models.BigIntegerField(db_default=0)),
                ("attempts", models.IntegerField(db_default=0)),
                ("error", NameField(max_length=300, db_default="")),
            ],
            options={
                **HIDDEN,
                "indexes": [
                    models.Index(fields=["channel", "due", "id"], name="pubsub_change_due")
                ],
            },
            managers=[("none", models.Manager())],
        ),
        migrations.CreateModel(
            name="Backfill",
            fields=[
                ("digest", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("last_key", KeyField()),
                ("count", models.BigIntegerField()),
            ],
            options=HIDDEN,
            managers=[("none", models.Manager())],
        ),
        migrations.RunPython(migrations.RunPython.noop, drop_all, hints={"model_name": "change"}),
    ]
