"""Publishing inside a transaction."""

import contextlib
import os
import signal
import threading
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from reliable_pubsub import InvalidMessage, apublish, publish, publish_many, recover_lost_messages
from reliable_pubsub.models import OutboxMessage
from tests.support.shop import (
    commit,
    leave_rows,
    on_servers,
    on_sqlite,
    pubsub,
    stored,
    stored_ids,
    sweep,
    threads,
    unsent,
    wait_until_sent,
)

MIB = 1024 * 1024


@contextlib.contextmanager
def rolled_back(alias="default"):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic(alias):
        yield
        raise ZeroDivisionError


@pytest.mark.parametrize("outbox", [True, False])
def test_only_what_commits_is_sent_and_only_after_the_commit(shop, outbox):
    shop.configure({"orders": {"OUTBOX": outbox}})
    with rolled_back():
        publish("orders", "undone")

    with transaction.atomic():
        with rolled_back():
            publish("orders", "undone")
        ids = [publish("orders", {"名": "\0😀"}, id="😀 ", headers={"é": "\0"})]
        with transaction.atomic():
            ids += publish_many("orders", [1, 2])
        with pytest.raises(InvalidMessage):
            publish_many("orders", [3, object()])
        ids.append(async_to_sync(apublish)("orders", 4))
        assert (stored(), OutboxMessage.objects.count()) == ([], 4 if outbox else 0)

    assert (stored_ids(), unsent()) == (ids, 0)
    assert stored()[0].body == '{"名":"\\u0000😀"}'.encode()
    assert stored()[0].headers == {"é": "\0"}


def order(request, id):
    publish("orders", 1, id=id)
    assert id != "failing"
    return HttpResponse()


urlpatterns = [path("<id>", order)]


@on_sqlite
@pytest.mark.own_redis
def test_atomic_requests_publish_if_they_succeed_even_with_redis_down(shop, redis, settings):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = __name__, []
    connection.settings_dict["ATOMIC_REQUESTS"] = True
    shop.sweep_in_background()
    browser = Client(raise_request_exception=False)

    redis.stop()
    codes = [browser.get(each).status_code for each in ("/first", "/failing")]
    redis.start()
    codes.append(browser.get("/second").status_code)

    wait_until_sent()
    assert (codes, stored_ids()) == ([200, 500, 200], ["first", "second"])


@on_sqlite
@pytest.mark.own_redis
def test_without_the_outbox_a_failed_send_is_logged_and_fails_nothing(shop, redis, caplog):
    shop.configure({"orders": {"OUTBOX": False}})
    redis.stop()
    later = []

    with transaction.atomic():
        publish("orders", 1, id="a")
        transaction.on_commit(lambda: later.append("ran"))

    assert "'a' was not sent" in caplog.text
    assert later == ["ran"]


def test_a_process_killed_just_after_its_commit_loses_nothing(shop, project):
    shop.receivers("")
    project.python(
        """
        with transaction.atomic():
            transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
            publish_many("orders", [Outgoing(1, "a"), Outgoing(2, "b")])
        """,
        code=-signal.SIGKILL,
    )
    assert stored() == []

    assert "Sent 2." in pubsub("relay", "--burst")
    assert stored_ids() == ["a", "b"]


def test_bodies_of_max_size_pass_through_unchanged(shop):
    shop.configure({"orders": {"FORMAT": "bytes"}})
    bodies = [b"", os.urandom(2 * MIB - 1), os.urandom(8 * MIB), b"\0'" * 4 * MIB, b"last"]

    with transaction.atomic():
        publish_many("orders", bodies)

    sweep()  # A loaded machine may have taken longer than a request waits.
    same = [each.body for each in stored()] == bodies
    assert same


def test_thousands_of_publishes_in_a_transaction_are_sent_in_order_and_in_bulk(shop, client):
    before = client.info("stats")["total_reads_processed"]

    with transaction.atomic():
        ids = [publish("orders", n) for n in range(1100)] + publish_many("orders", range(2000))

    assert unsent() == 0
    assert client.info("stats")["total_reads_processed"] - before < 300
    assert stored_ids() == ids


@on_servers
def test_an_open_transaction_holds_up_no_other_and_its_earlier_row_is_not_skipped(shop):
    steps = SimpleNamespace(written=threading.Event(), overtaken=threading.Event())

    def slow():
        with transaction.atomic():
            publish("orders", 1, id="slow")
            steps.written.set()
            assert steps.overtaken.wait(20)

    with threads() as spawn:
        done = spawn(slow)
        assert steps.written.wait(20)
        ids = []
        for count in (1, 3, 50, 500):
            with transaction.atomic():
                ids += publish_many("orders", range(count))
        steps.overtaken.set()
        done.result()

    assert stored_ids() == [*ids, "slow"]


def test_with_autocommit_off_a_committed_row_waits_for_a_relay(shop):
    transaction.set_autocommit(False)
    publish("orders", 1, id="undone")
    assert recover_lost_messages() == 0
    transaction.rollback()
    publish("orders", 1, id="a")
    transaction.commit()
    transaction.set_autocommit(True)

    assert (recover_lost_messages(), stored_ids()) == (1, ["a"])


@on_sqlite
def test_recovering_one_channel_relays_and_counts_only_its_rows(shop):
    shop.configure({"orders": {}, "mail": {}})
    transaction.set_autocommit(False)
    publish("orders", 1, id="order")
    publish("mail", 1, id="letter")
    transaction.commit()
    transaction.set_autocommit(True)

    assert recover_lost_messages("mail") == 1
    assert (stored_ids("mail"), stored_ids("orders")) == (["letter"], [])
    assert (recover_lost_messages(), stored_ids("orders")) == (1, ["order"])


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_body_beyond_max_allowed_packet_is_refused_and_the_transaction_goes_on(shop):
    shop.configure({"orders": {"FORMAT": "bytes", "MAX_SIZE": 32 * MIB}})

    with transaction.atomic():
        with pytest.raises(InvalidMessage, match="max_allowed_packet"):
            publish_many("orders", [b"small", bytes(16 * MIB)])
        publish("orders", b"", id="a")

    assert stored_ids() == ["a"]


@on_servers
def test_a_request_sends_only_its_own_rows(shop):
    leave_rows(items=range(600))

    ids = commit()
    with transaction.atomic():
        ids.append(publish("orders", 1))
        with rolled_back():  # So it has to ask the table which of its rows have committed.
            publish("orders", "undone")

    assert (stored_ids(), unsent()) == (ids, 600)
