"""A message runs by itself: it sees nothing that another has left, and undoes nothing of theirs."""

import signal
from collections import Counter

import pytest

from reliable_pubsub import publish, publish_many
from reliable_pubsub.consumer.failures.breaker import FAILURES_IN_A_ROW
from tests.support.in_process import dead_letters
from tests.support.kinds import EVERY_KIND, KINDS, channels
from tools.testbed.proxy import Proxy
from tools.testbed.waiting import wait_for


@pytest.fixture
def migrated(project, tmp_path):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    sqlite["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30}
    project.configure(channels(RETRY_DELAY=0), database=sqlite)
    project.manage("migrate")
    return project


@pytest.mark.parametrize("concurrency", ["1", "3"])
def test_every_attempt_starts_in_a_clean_context(migrated, concurrency):
    migrated.receivers(
        EVERY_KIND
        + """
import contextvars
from django.core.cache import caches
from django.utils import timezone, translation

tenant = contextvars.ContextVar("tenant", default=None)
used = []

def work(message):
    used.append(caches["default"])
    seen = [tenant.get(), translation.get_language(), timezone.get_current_timezone_name()]
    note(message, seen=seen, cache=id(used[-1]))
    tenant.set(message.id), translation.activate("de"), timezone.activate("Asia/Tokyo")
    if message.attempt == 1:
        raise Retry
"""
    )
    count = FAILURES_IN_A_ROW - 1  # With more, the receiver may count as down, and retries wait.
    for kind in KINDS:
        publish_many(kind, range(count))

    migrated.burst("--concurrency", concurrency)

    notes = migrated.notes()
    assert len(notes) == 2 * count * len(KINDS)
    assert {tuple(note["seen"]) for note in notes} == {(None, "en-us", "America/Chicago")}
    # Each new instance of a cache would open connections of its own.
    assert len({note["cache"] for note in notes}) <= 2 * int(concurrency)


@pytest.mark.parametrize("concurrency", ["1", "3"])
@pytest.mark.parametrize(("ending", "code"), [("sys.exit(0)", 0), ("sys.exit(4)", 4), ("1/0", 1)])
def test_a_receivers_forked_child_exits(migrated, concurrency, ending, code):
    migrated.receivers(f"""
        def fork(message):
            if not (child := os.fork()):
                {ending}
            note(message, code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        @receiver(message_received, sender="sync")
        @receiver(message_received, sender="logged")
        def handle(message, **kwargs):
            fork(message)

        @receiver(message_received, sender="async")
        @receiver(message_received, sender="async_logged")
        async def ahandle(message, **kwargs):
            fork(message)
    """)
    ids = [publish(kind, 1) for kind in KINDS]

    consumer = migrated.consumer("--concurrency", concurrency)

    assert [note["code"] for note in migrated.wait_for_notes(4, timeout=15)] == [code] * 4
    assert [migrated.wait_until_settled(kind).dead for kind in KINDS] == [0] * 4
    assert migrated.counts() == Counter(ids)
    assert consumer.stop() == 0


ANNOUNCING = """
    @receiver(message_received)
    def handle(message, **kwargs):
        if not is_open("go"):
            note(message, "holding")
            wait_at("go")
            raise Reject("too late")
        note(message)

    message_failed.connect(lambda message, **kwargs: note(message, "failed"))
    message_dead.connect(lambda message, **kwargs: note(message, "dead"))
"""


def test_a_failure_after_the_lease_was_lost_is_not_announced(project):
    project.configure(LEASE=0.5)
    project.receivers(ANNOUNCING)
    late = project.consumer()
    publish("orders", 1)
    project.wait_for_notes(1, "holding")
    late.freeze()
    project.open_gate("go")
    project.consumer()
    project.wait_for_notes(1)
    project.wait_until_settled()

    late.thaw()
    late.wait_for_output("too late")

    assert late.stop() == 0
    assert project.notes("dead") == project.notes("failed") == dead_letters() == []
    assert "dead letter" not in late.output


def test_a_dead_letter_is_announced_once_though_the_reply_is_lost(project, redis):
    project.receivers(ANNOUNCING)
    with Proxy(redis.port) as proxy:
        project.configure(extra=f"RELIABLE_PUBSUB['REDIS'] = {proxy.url!r}")
        consumer = project.consumer()
        publish("orders", 1, id="a")
        project.wait_for_notes(1, "holding")
        proxy.lose_next_reply(b"too late")
        project.open_gate("go")
        project.wait_for_notes(1, "dead")
        assert consumer.stop(signal.SIGTERM) == 0

    assert proxy.lost_replies == 1
    assert project.counts("dead") == project.counts("failed") == {"a": 1}


def test_what_a_receiver_prints_shows_at_once(project, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    project.receivers("message_received.connect(lambda message, **kwargs: print(message.data))")
    consumer = project.consumer()

    publish("orders", "in the log")

    wait_for(lambda: "in the log" in consumer.output, 10)
