"""From Redis 7.2, WAIT proves nothing after a script that has written nothing."""

import pytest
from django.db import transaction

from reliable_pubsub import cancel, publish, recover_lost_messages
from reliable_pubsub.transport.client import Client
from tests.support.by_hand import Puppet, pubsub


@pytest.fixture
def writes(monkeypatch, client):
    """Send each call that WAIT follows twice, and note how many writes its resend has made."""
    counts, call = [], Client.call

    def changes():
        return client.info("persistence")["rdb_changes_since_last_save"]

    def call_twice(self, command, **options):
        reply = call(self, command, **options)
        if options.get("durable"):
            before = changes()
            call(self, command, **options)
            counts.append(changes() - before)
        return reply

    monkeypatch.setattr(Client, "call", call_twice)
    return counts


STEPS = {
    "publish": lambda: publish("orders", 1),
    "publish later": lambda: publish("orders", 1, delay=60),
    "cancel": lambda: cancel("orders", "unknown"),
    "add a group": lambda: pubsub("group", "add", "orders", "other"),
    "pause": lambda: pubsub("pause", "orders"),
    "resume": lambda: pubsub("resume", "orders"),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_resent_call_gives_wait_a_write(project, writes, step):
    project.configure({"orders": {"OUTBOX": False}})
    Puppet().exchange()

    STEPS[step]()

    assert writes and all(writes)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_so_does_the_call_before_finished_rows_are_deleted(shop, writes):
    with transaction.atomic():
        publish("orders", 1)
    Puppet().finish_all()

    recover_lost_messages()

    assert writes and all(writes)
