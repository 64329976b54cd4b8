"""What the next upgrade will rely on: this release leaves a later one's group alone."""

import msgspec
import pytest
from django.core.management.base import CommandError

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.broker.constants import GROUP_FORMAT
from tests.support.by_hand import EXPIRED, Puppet, pubsub

GROUP = "pubsub:v1:{orders}:group:main"


def test_a_consumer_waits_on_a_group_of_a_later_format_and_health_fails(project, client):
    pubsub("group", "add", "orders")
    client.hset(GROUP, "format", GROUP_FORMAT + 1)
    publish("orders", 1)

    project.consumer().wait_for_output("Waiting for an upgrade")

    with pytest.raises(CommandError, match="a newer release has converted the group"):
        pubsub("health")
    assert (project.status().backlog, project.notes()) == (1, [])


def test_a_lease_of_a_later_format_is_left_to_its_own_release(project, client):
    publish("orders", 1)
    Puppet().take(1, lease=EXPIRED)
    lease = msgspec.msgpack.decode(client.hget(f"{GROUP}:held", "puppet"))
    later = msgspec.msgpack.encode(lease | {"format": GROUP_FORMAT + 1})
    client.hset(f"{GROUP}:held", "puppet", later)

    recover_lost_messages()

    assert client.hget(f"{GROUP}:held", "puppet") == later
