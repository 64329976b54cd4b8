"""Receivers that are easy to lose track of."""

from collections import Counter
from functools import partial

import pytest

from reliable_pubsub import Reject, Retry, publish, publish_many
from tests.support.in_process import burst, connected


def test_the_collector_spares_a_receiver_that_waits_on_what_only_it_holds(project):
    project.receivers("""
        import gc, weakref

        @receiver(message_received)
        async def handle(message, **kwargs):
            loop = asyncio.get_running_loop()
            future = loop.create_future()  # As weakly held as a StreamReader.
            weak = weakref.ref(future)
            loop.call_later(0.01, lambda: (gc.collect(), weak().set_result(None)))
            await future
            note(message)
    """)
    publish("orders", 1, id="a")

    project.burst("--concurrency", "2")

    assert project.counts() == {"a": 1}


@pytest.mark.parametrize("named", [True, False])
def test_removing_one_of_two_namesakes_does_not_pass_the_other_for_it(project, named):
    runs = []

    def send(target, **kwargs):
        runs.append(target)
        if runs == ["mail", "crm"]:
            raise Reject("The CRM is down.")

    def sending(target):
        return connected(partial(send, target), dispatch_uid=target if named else None)

    publish("orders", 1)
    with sending("mail"), sending("crm"):
        burst()
    project.manage("pubsub", "dead", "replay", "orders", "--all")
    with sending("crm"):
        burst()

    assert runs == ["mail", "crm", "crm"]


def test_a_retry_subclass_needs_no_super_call(project):
    class Busy(Retry):
        def __init__(self, who):
            self.who = who

    def handle(**kwargs):
        raise Busy("crm")

    publish("orders", 1)
    with connected(handle):
        burst()

    assert project.status().retrying == 1


def test_messages_that_need_a_database_that_is_down_hold_up_no_others(project, tmp_path):
    gone = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "later" / "db")}
    project.configure(extra=f"DATABASES = {{'default': {{}}, 'reports': {gone!r}}}")
    project.receivers("""
        from django.db import connections

        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data == "report":
                connections["reports"].cursor()
            note(message)
    """)
    ids = publish_many("orders", ["report", "report", *range(20)])
    project.consumer()

    project.wait_for_notes(20, timeout=15)
    (tmp_path / "later").mkdir()

    project.wait_until_settled()
    assert project.counts() == Counter(ids)
    assert {note["attempt"] for note in project.notes()} == {1}


def test_publish_is_refused_where_it_would_miss_the_logs_transaction(project, tmp_path):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    channels = {"orders": {"DB_LOG": True, "MAX_ATTEMPTS": 1}, "next": {}}
    project.configure(channels, database=database)
    project.manage("migrate")
    project.receivers("""
        @receiver(message_received, sender="orders")
        async def handle(message, **kwargs):
            publish("next", 1)
    """)
    publish("orders", 1)

    assert "await apublish()" in project.burst().stderr
    assert project.status("next", None).published == 0
