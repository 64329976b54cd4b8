"""A project with a database, and a table in which its receivers leave their effects."""

import inspect
import io
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import OperationalError, connections, models, transaction

from reliable_pubsub import publish_many
from reliable_pubsub.broker import inspection
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.records import Delivery
from reliable_pubsub.db import processed
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.operations.status import status
from reliable_pubsub.outbox.sweeping import background, bursts
from reliable_pubsub.signals import message_received
from tools.testbed.waiting import wait_for

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
on_servers = pytest.mark.parametrize("database", ["postgres", "mariadb"], indirect=True)

HOUR = 3_600_000
IMPORTS = "from django.db import DatabaseError, connection, models, transaction\n"


class Effect(models.Model):
    id = models.AutoField(primary_key=True)
    name = models.CharField(max_length=100)

    class Meta:
        app_label = "effects"

    def __str__(self):
        return self.name


class Shop:
    def __init__(self, project, database):
        self.project, self.database = project, database
        self._connected = []
        self.configure()

    def configure(self, channels=None, **options):
        options = {"RECOVERY_INTERVAL": 0.05} | options
        self.project.configure(channels, database=self.database, **options)

    def sweep_in_background(self):
        """Run the threads that a web process has. Under test, it would have none."""
        background.start(even_in_tests=True)

    def receivers(self, source):
        """Give the project's processes these receivers, and the Effect model."""
        self.project.receivers(IMPORTS + inspect.getsource(Effect) + textwrap.dedent(source))

    def receiver(self, function):
        """Connect a receiver in the test's own process."""
        message_received.connect(function)
        self._connected.append(function)

    def close(self):
        for function in self._connected:
            message_received.disconnect(function)


@contextmanager
def connected(alias, entry):
    """Point an alias of this process at a database, for every thread."""
    known = connections.settings
    before = (known[alias], connections[alias]) if alias in known else None
    known[alias] = connections.configure_settings({"default": dict(entry)})["default"]
    connections[alias] = connections.create_connection(alias)
    try:
        yield
    finally:
        connections[alias].close()
        del connections[alias], known[alias]
        if before:
            known[alias], connections[alias] = before


@contextmanager
def threads(count=1):
    """Yield a function that starts a call on another thread, with connections of its own."""

    def call(function, *args, **kwargs):
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as pool:
        yield lambda *args, **kwargs: pool.submit(call, *args, **kwargs)


def effects():
    return Counter(Effect.objects.values_list("name", flat=True))


def stored(name="orders"):
    """Return what is in a channel's stream."""
    batches = inspection.read_range(get_config().channel(name), 1, 10**9)
    return [each for batch in batches for each in batch]


def stored_ids(name="orders"):
    return [each.id for each in stored(name)]


def unsent():
    """Count the outbox rows that Redis lacks."""
    return sum({row.channel: row.outbox for row in status()}.values())


def wait_until_sent():
    wait_for(lambda: not unsent(), 30, "the outbox's rows to be sent")


def rows():
    return list(OutboxMessage.objects.order_by("pk").values_list("message_id", flat=True))


def sweep():
    """Do all that a sweeper would, and return how many rows were new to Redis."""
    swept = bursts.sweep(get_config().select())
    assert swept.errors == []
    return swept.recovered.total()


def commit(channel="orders", count=1):
    with transaction.atomic():
        return publish_many(channel, range(count))


def leave_rows(channel="orders", items=(1,)):
    """Commit rows as a process does that dies before it sends them."""
    with transaction.atomic():
        ids = publish_many(channel, items)
        connections["default"].run_on_commit.clear()
    return ids


def pubsub(*args):
    output = io.StringIO()
    call_command("pubsub", *args, stdout=output, stderr=output)
    return output.getvalue()


def run_logged(id, admitted_at=0, work=lambda: None, body=b"1", channel="orders", group="main"):
    """Take a message through the log, with a DEDUP_TTL of an hour. Tell whether it ran."""
    delivery = Delivery(channel, 1, admitted_at, id, body)
    options = get_config().channel(channel)
    pairs = [(delivery, delivery.message(None))]
    return not processed.run_once(options, group, pairs, HOUR, lambda messages: work())


def sessions(server):
    """Return the ids of the other connections to the test's database."""
    with connections["default"].cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
            if server.program == "postgres"
            else "SELECT id FROM information_schema.processlist "
            "WHERE db = database() AND id <> connection_id()"
        )
        return [row[0] for row in cursor.fetchall()]


def end_sessions(server):
    """Do to the other connections what a restart does, in no time."""
    kill = "SELECT pg_terminate_backend(%s, 10000)" if server.program == "postgres" else "KILL %s"
    for session in sessions(server):
        try:
            with connections["default"].cursor() as cursor:
                cursor.execute(kill, [session])
        except OperationalError as error:
            if "Unknown thread id" not in str(error):  # It has just ended by itself.
                raise


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()
        connections["default"].close()
