from django.db import migrations, models

from reliable_pubsub.models import NameField, SparseIndex


def primary_key() -> tuple[str, models.BigAutoField]:
    options = {"auto_created": True, "serialize": False, "verbose_name": "ID"}
    return "id", models.BigAutoField(primary_key=True, **options)


class Migration(migrations.Migration):
    """It only makes new tables. The earlier outbox stays, for those who still write to it."""

    dependencies = [("reliable_pubsub", "0004_scope")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("OutboxMessage", "FormerOutboxMessage"),
                migrations.AlterModelTable("FormerOutboxMessage", "reliable_pubsub_outboxmessage"),
                migrations.AlterModelOptions("FormerOutboxMessage", {"default_permissions": ()}),
            ]
        ),
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                primary_key(),
                ("channel", NameField(max_length=200)),
                ("message_id", NameField(max_length=255)),
                ("body", models.BinaryField()),
                ("receipt", NameField(editable=False, max_length=275)),
                ("extras", models.BinaryField()),
                ("key_hash", models.BigIntegerField(editable=False, null=True)),
                ("era", models.IntegerField(db_default=0, editable=False)),
                ("position", models.BigIntegerField(db_default=0, editable=False)),
                ("finished_by", models.TextField(editable=False, null=True)),
            ],
            options={
                "db_table": "reliable_pubsub_outbox",
                "indexes": [
                    models.Index(
                        fields=["channel", "era", "position", "id"], name="pubsub_outbox_place"
                    ),
                    SparseIndex(fields=["key_hash", "id"], name="pubsub_outbox_key"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Timer",
            fields=[
                primary_key(),
                ("channel", NameField(max_length=200)),
                ("message_id", NameField(max_length=255)),
                ("scope", NameField(max_length=255, null=True)),
                ("slot", models.CharField(max_length=32)),
                ("state", models.SmallIntegerField()),
                ("due", models.BigIntegerField()),
                ("set_at", models.BigIntegerField()),
                ("ending", models.CharField(db_default="", max_length=10)),
                ("checksum", models.BigIntegerField()),
                ("body", models.BinaryField()),
                ("receipt", NameField(max_length=275)),
                ("extras", models.BinaryField()),
                ("key_hash", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=["slot"], name="pubsub_timer_slot")],
                "indexes": [
                    models.Index(
                        fields=["channel", "state", "due", "set_at"], name="pubsub_timer_due"
                    ),
                    models.Index(fields=["message_id"], name="pubsub_timer_id"),
                ],
            },
        ),
        migrations.CreateModel(
            name="SweeperSeat",
            fields=[
                ("channel", NameField(max_length=200, primary_key=True, serialize=False)),
                ("holder", models.CharField(default="", max_length=32)),
                ("expires_at", models.DateTimeField()),
                ("redis", models.CharField(default="", max_length=32)),
                ("checkpoint", models.CharField(default="", max_length=64)),
                ("notes", models.BinaryField(default=b"{}")),
            ],
            options={"default_permissions": ()},
        ),
    ]
