from django.db import migrations, models

from reliable_pubsub.models import KeyField, NameField


class Migration(migrations.Migration):
    """It only makes a new table."""

    dependencies = [("reliable_pubsub", "0006_changes")]

    operations = [
        migrations.CreateModel(
            name="ScheduleState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("service", NameField(max_length=100)),
                ("name", NameField(max_length=100)),
                ("timing", KeyField()),
                ("last_tick", models.BigIntegerField(null=True)),
                ("next_tick", models.BigIntegerField()),
                ("due", models.BigIntegerField()),
                ("error", NameField(max_length=300, db_default="")),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "none",
                "default_manager_name": "none",
                "indexes": [models.Index(fields=["service", "due"], name="pubsub_schedule_due")],
                "constraints": [
                    models.UniqueConstraint(fields=["service", "name"], name="pubsub_schedule_name")
                ],
            },
            managers=[("none", models.Manager())],
        ),
    ]
