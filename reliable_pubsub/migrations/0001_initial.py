from django.db import migrations, models

import reliable_pubsub.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Dashboard",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "dashboard",
                "permissions": [
                    ("view_dashboard", "Can view channels and dead letters"),
                    ("manage_dead_letters", "Can replay and discard dead letters"),
                ],
                "managed": False,
                "base_manager_name": "objects",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("channel", reliable_pubsub.models.NameField(max_length=200)),
                ("message_id", reliable_pubsub.models.NameField(max_length=255)),
                ("body", models.BinaryField()),
                ("created_at", models.DateTimeField()),
                ("generated", models.BooleanField(editable=False)),
                ("extras", models.TextField(editable=False)),
                ("size", models.PositiveIntegerField(editable=False)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["channel", "id"], name="pubsub_outbox_order"),
                    models.Index(fields=["message_id"], name="pubsub_outbox_id"),
                ],
            },
        ),
        migrations.CreateModel(
            name="ProcessedMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("channel", reliable_pubsub.models.NameField(max_length=200)),
                ("group", reliable_pubsub.models.NameField(max_length=100)),
                ("message_id", reliable_pubsub.models.NameField(max_length=255)),
                ("published_at", models.DateTimeField()),
                ("processed_at", models.DateTimeField()),
                ("attempt", models.PositiveIntegerField()),
                ("payload", models.JSONField(blank=True, null=True)),
                ("digest", models.CharField(default="", editable=False, max_length=32)),
                ("admitted_at", models.BigIntegerField(editable=False, null=True)),
                ("latest", models.BooleanField(editable=False, null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["message_id"], name="pubsub_processed_id")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("digest", "latest"), name="pubsub_processed_once"
                    )
                ],
            },
        ),
    ]
