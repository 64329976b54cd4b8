from django.db import migrations, models

import reliable_pubsub.models

from . import _online


class Migration(migrations.Migration):
    """The one that this replaces keeps publishers waiting while PostgreSQL builds its indexes."""

    atomic = False
    replaces = [("reliable_pubsub", "0002_outbox_stage")]
    dependencies = [("reliable_pubsub", "0001_initial")]

    operations = [
        # The default is the database's own, so that a publisher without this field can go on.
        _online.AddField(
            model_name="outboxmessage",
            name="stage",
            field=models.SmallIntegerField(db_default=0, editable=False),
        ),
        _online.AddIndex(
            model_name="outboxmessage",
            index=models.Index(fields=["channel", "stage", "id"], name="pubsub_outbox_stage"),
        ),
        _online.RemoveIndex(model_name="outboxmessage", name="pubsub_outbox_order"),
        _online.AddField(
            model_name="outboxmessage",
            name="due",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        _online.AddIndex(
            model_name="outboxmessage",
            index=reliable_pubsub.models.SparseIndex(
                fields=["channel", "due"], name="pubsub_outbox_due"
            ),
        ),
    ]
