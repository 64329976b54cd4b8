from typing import Any, TypeVar

from django.db import models

from .conf import get_config
from .content.identity import MAX_ID_LENGTH
from .telemetry.log import printable

MAX_RECEIPT_LENGTH = MAX_ID_LENGTH + 20  # Those of 0.2.0 have the id in them.

M = TypeVar("M", bound=models.Model)


class Manager(models.Manager[M]):
    """Uses the DATABASE setting, if there is one, and otherwise leaves the choice to routers."""

    def get_queryset(self) -> models.QuerySet[M]:
        rows = super().get_queryset()
        return rows.using(self._db or get_config().database)


class NoRows(models.Manager[M]):
    """Keeps dumpdata and the like away from a table, or from a model that has none."""

    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().none()


class NameField(models.CharField):
    """Holds any character and compares by case, whatever a MySQL database's defaults are."""

    def db_type(self, connection: Any) -> str:
        exact = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if connection.vendor == "mysql" else ""
        return f"{super().db_type(connection)}{exact}"


class KeyField(models.TextField):
    """Holds any character, whatever a MySQL database's defaults are."""

    def db_type(self, connection: Any) -> str:
        charset = " CHARACTER SET utf8mb4" if connection.vendor == "mysql" else ""
        return f"{super().db_type(connection)}{charset}"


class SparseIndex(models.Index):
    """Leaves NULLs out where the database can. A `condition` would mean no index on MySQL."""

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        index = models.Index(fields=self.fields, name=self.name)
        if schema_editor.connection.features.supports_partial_indexes:
            nullable = [name for name in self.fields if model._meta.get_field(name).null]
            index.condition = models.Q(*[(f"{name}__isnull", False) for name in nullable])
        return index.create_sql(model, schema_editor, using, **kwargs)


class ProcessedMessage(models.Model):
    """A message whose receivers' transaction committed, on a channel with DB_LOG."""

    channel = NameField(max_length=200)
    group = NameField(max_length=100)
    message_id = NameField(max_length=MAX_ID_LENGTH)
    scope = NameField(max_length=MAX_ID_LENGTH, null=True, blank=True)
    published_at = models.DateTimeField()
    processed_at = models.DateTimeField()
    attempt = models.PositiveIntegerField()
    payload = models.JSONField(null=True, blank=True)

    # A hash of channel, group, id and scope, since MySQL ignores trailing spaces.
    digest = models.CharField(max_length=32, default="", editable=False)
    admitted_at = models.BigIntegerField(null=True, editable=False)  # Redis's clock, in ms.
    # An id may come again after DEDUP_TTL. The row written last has True; NULLs never conflict.
    latest = models.BooleanField(null=True, editable=False)

    objects: Any = Manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["digest", "latest"], name="pubsub_processed_once")
        ]
        indexes = [models.Index(fields=["message_id"], name="pubsub_processed_id")]

    def __str__(self) -> str:
        return printable(f"{self.message_id} on {self.channel}")


class OutboxMessage(models.Model):
    """A message that is kept until every group has finished it. See outbox/tables/rows.py."""

    channel = NameField(max_length=200)
    message_id = NameField(max_length=MAX_ID_LENGTH)
    body = models.BinaryField()

    receipt = NameField(max_length=MAX_RECEIPT_LENGTH, editable=False)
    extras = models.BinaryField()  # The rest of its entry, as JSON.
    key_hash = models.BigIntegerField(null=True, editable=False)  # Of its ordering key.
    # Where the sweeper has seen it in Redis. Both are 0 until then.
    era = models.IntegerField(db_default=0, editable=False)
    position = models.BigIntegerField(db_default=0, editable=False)
    # The groups that finished it in earlier eras. Not every MySQL takes a default for a text.
    finished_by = models.TextField(null=True, editable=False)  # noqa: DJ001

    objects: Any = Manager()

    class Meta:
        db_table = "reliable_pubsub_outbox"
        indexes = [
            models.Index(fields=["channel", "era", "position", "id"], name="pubsub_outbox_place"),
            SparseIndex(fields=["key_hash", "id"], name="pubsub_outbox_key"),
        ]

    def __str__(self) -> str:
        return printable(f"{self.message_id} on {self.channel}")


class Timer(models.Model):
    """A delayed message, and for DEDUP_TTL afterwards a mark of its id. See outbox/tables/."""

    channel = NameField(max_length=200)
    message_id = NameField(max_length=MAX_ID_LENGTH)
    # NULL for a timer from before there were scopes, which belongs to every tenant.
    scope = NameField(max_length=MAX_ID_LENGTH, null=True)
    # A hash of the channel, the scope, and the id or the debounce key.
    slot = models.CharField(max_length=32)
    state = models.SmallIntegerField()
    due = models.BigIntegerField()  # In ms. For a mark, that is when it expires.
    set_at = models.BigIntegerField()  # In ns. It orders timers that are due together.
    ending = models.CharField(max_length=10, db_default="")  # How a mark came about.
    checksum = models.BigIntegerField()

    # These become its outbox row's.
    body = models.BinaryField()
    receipt = NameField(max_length=MAX_RECEIPT_LENGTH)
    extras = models.BinaryField()
    key_hash = models.BigIntegerField(null=True)

    objects: Any = Manager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["slot"], name="pubsub_timer_slot")]
        indexes = [
            models.Index(fields=["channel", "state", "due", "set_at"], name="pubsub_timer_due"),
            models.Index(fields=["message_id"], name="pubsub_timer_id"),
        ]

    def __str__(self) -> str:
        return printable(f"{self.message_id} on {self.channel}")


class SweeperSeat(models.Model):
    """Says which process sweeps a channel's outbox, and keeps its notes. See outbox/tables/."""

    channel = NameField(max_length=200, primary_key=True)
    holder = models.CharField(max_length=32, default="")
    expires_at = models.DateTimeField()
    redis = models.CharField(max_length=32, default="")  # A hash of the holder's Redis's address.
    checkpoint = models.CharField(max_length=64, default="")
    notes = models.BinaryField(default=b"{}")  # As JSON.

    objects: Any = Manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return printable(self.channel)


class Change(models.Model):
    """A note that an object of a channel's MODELS is to be published. See changes/notes.py."""

    channel = NameField(max_length=200)
    model = NameField(max_length=255)
    via = NameField(max_length=255, db_default="")  # The field that has the key, if not the pk.
    object_key = KeyField()  # A JSON array.
    tenant = NameField(max_length=63, db_default="")  # django-tenants' schema.
    addressee = NameField(max_length=100, db_default="")  # The only group that is to get it.
    noted_at = models.BigIntegerField()  # In seconds.
    due = models.BigIntegerField(db_default=0)  # In ms.
    attempts = models.IntegerField(db_default=0)
    error = NameField(max_length=300, db_default="")

    # In a fixture, these rows would clash with those that triggers write while it is loaded.
    none: Any = NoRows()
    objects: Any = Manager()

    class Meta:
        default_permissions = ()
        base_manager_name = default_manager_name = "none"
        indexes = [models.Index(fields=["channel", "due", "id"], name="pubsub_change_due")]

    def __str__(self) -> str:
        return printable(f"{self.model} {self.object_key} on {self.channel}")


class Backfill(models.Model):
    """How far an unfinished backfill has got in one table. See changes/backfill.py."""

    # A hash of the channel, the model, the tenant and the group.
    digest = models.CharField(max_length=32, primary_key=True)
    last_key = KeyField()
    count = models.BigIntegerField()

    none: Any = NoRows()
    objects: Any = Manager()

    class Meta:
        default_permissions = ()
        base_manager_name = default_manager_name = "none"

    def __str__(self) -> str:
        return self.digest


class ScheduleState(models.Model):
    """How far one of a service's SCHEDULES has got. Times are in ms. See schedules/states.py."""

    service = NameField(max_length=100)
    name = NameField(max_length=100)
    timing = KeyField()  # The CRON or EVERY that `next_tick` follows.
    last_tick = models.BigIntegerField(null=True)
    next_tick = models.BigIntegerField()
    due = models.BigIntegerField()  # Later than `next_tick` only if that has failed.
    error = NameField(max_length=300, db_default="")

    none: Any = NoRows()
    objects: Any = Manager()

    class Meta:
        default_permissions = ()
        base_manager_name = default_manager_name = "none"
        constraints = [
            models.UniqueConstraint(fields=["service", "name"], name="pubsub_schedule_name")
        ]
        indexes = [models.Index(fields=["service", "due"], name="pubsub_schedule_due")]

    def __str__(self) -> str:
        return printable(f"{self.name} of {self.service}")


class FormerOutboxMessage(models.Model):
    """The outbox of 0.1.0 and 0.2.0, which may still write to it. See outbox/sweeping/."""

    channel = NameField(max_length=200)
    message_id = NameField(max_length=MAX_ID_LENGTH)
    body = models.BinaryField()
    created_at = models.DateTimeField()
    generated = models.BooleanField(editable=False)
    extras = models.TextField(editable=False)
    size = models.PositiveIntegerField(editable=False)
    stage = models.SmallIntegerField(db_default=0, editable=False)
    due = models.BigIntegerField(null=True, editable=False)

    objects: Any = Manager()

    class Meta:
        db_table = "reliable_pubsub_outboxmessage"
        default_permissions = ()
        indexes = [
            models.Index(fields=["channel", "stage", "id"], name="pubsub_outbox_stage"),
            models.Index(fields=["message_id"], name="pubsub_outbox_id"),
            SparseIndex(fields=["channel", "due"], name="pubsub_outbox_due"),
        ]

    def __str__(self) -> str:
        return printable(f"{self.message_id} on {self.channel}")


class Dashboard(models.Model):
    """Has no table. It gives the admin a page for Redis's state, and holds its permissions."""

    objects: Any = NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        verbose_name_plural = "dashboard"
        default_permissions = ()
        permissions = [
            ("view_dashboard", "Can view channels and dead letters"),
            ("manage_dead_letters", "Can replay and discard dead letters"),
            ("pause_groups", "Can pause and resume groups"),
        ]

    def __str__(self) -> str:
        return "Dashboard"


class DeadLetter(models.Model):
    """Has no table. It gives the dead letters an entry in the admin's menu."""

    objects: Any = NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return "Dead letter"
