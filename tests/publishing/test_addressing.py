"""publish(to=): a message for one group alone."""

import pytest
from django.db import transaction

from reliable_pubsub import InvalidMessage, Outgoing, publish, publish_many
from tests.support.by_hand import Puppet, counts, pubsub
from tests.support.shop import on_sqlite, rows, sweep


@on_sqlite
@pytest.mark.parametrize("key", [None, ["key"]], ids=["unordered", "ordered"])
def test_only_that_group_gets_it_however_it_is_sent(shop, key):
    shop.configure({"orders": {"ORDERING_KEY": key}})
    pubsub("group", "add", "orders")
    data = {"key": 1}
    own = [publish("orders", data, to="search")]  # It registers the group, so the message waits.
    with transaction.atomic():
        own += publish_many("orders", [Outgoing(data, to="search")] * 300)
    own.append(publish("orders", data, id="timer", delay=0, to="search"))
    sweep()
    shared = publish("orders", data)

    assert Puppet().finish_all() == [shared]
    assert counts(shop.project.status()) == (0, 0, 0, 0)
    shown = pubsub("show", "orders", "timer").out
    assert "main: finished, skipped. It is only for group search." in shown
    pubsub("group", "rewind", "orders", "main", "--since", "1h", "--noinput")
    assert Puppet().finish_all() == [shared]
    assert Puppet(group="search").finish_all() == [*own, shared]
    sweep()
    assert rows() == []


def test_one_id_for_two_groups_is_a_conflict_and_not_a_silent_duplicate(project):
    for group in ("first", "second"):
        publish("orders", 1, id="a", to=group)

    assert project.status(group="first").conflicts == 1


@pytest.mark.parametrize("group", ["", "two words", ["main"], 5])
def test_a_bad_name_is_refused(project, group):
    with pytest.raises(InvalidMessage, match="`to` must be"):
        publish("orders", 1, to=group)


def test_plain_pubsub_refuses_it(project):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    with pytest.raises(InvalidMessage, match="PLAIN_PUBSUB"):
        publish("orders", 1, to="main")
