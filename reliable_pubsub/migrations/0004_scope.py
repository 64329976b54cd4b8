from django.db import migrations

from reliable_pubsub.migrations import _online
from reliable_pubsub.models import NameField


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("reliable_pubsub", "0003_on_call")]

    operations = [
        _online.AddField(
            model_name="processedmessage",
            name="scope",
            field=NameField(blank=True, max_length=255, null=True),
        ),
    ]
