"""When Redis stalls or lacks a replica, the page and the history say what was done."""

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError

from reliable_pubsub import Outgoing, publish_many
from reliable_pubsub.broker import dead
from reliable_pubsub.exceptions import Unavailable
from reliable_pubsub.transport.client import Client
from tests.admin.test_stale_pages import PAUSE, PAUSE_ACT, fields
from tests.support.admin import DASHBOARD, dead_url, staff, text_of
from tests.support.by_hand import Puppet, failed, pubsub

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def operator():
    return staff("view_dashboard", "manage_dead_letters", "pause_groups")


def lose_replies(monkeypatch, mark, *, after=0, is_resent):
    """Let Redis run the scripts that hold the mark, but lose their replies."""
    call, seen = Client.call, []

    def lossy(self, command, **options):
        reply = call(self, command, **options)
        if mark in (command.source or ""):
            seen.append(command)
            if len(seen) > after and is_resent:
                return call(self, command, **options)
            if len(seen) > after:
                error = Unavailable("Redis can't be reached: timed out")
                error.uncertain = True
                raise error
        return reply

    monkeypatch.setattr(Client, "call", lossy)


def discard_all(operator):
    question = operator.post(dead_url("act/"), {"action": "discard-all"})
    return operator.post(dead_url("act/"), fields(question), follow=True)


def history():
    return [each.change_message for each in LogEntry.objects.order_by("pk")]


def test_an_action_whose_reply_was_lost_and_resent_is_counted(project, operator, monkeypatch):
    publish_many("orders", range(271))
    Puppet().reject_all()
    pubsub("pause", "orders")
    lose_replies(monkeypatch, "'discards', cmsgpack", after=1, is_resent=True)
    lose_replies(monkeypatch, "another pause", is_resent=True)

    discard_all(operator)
    operator.post(PAUSE_ACT, fields(operator.get(PAUSE)) | {"action": "resume"})

    discarded, resumed = history()
    assert discarded.startswith("Discarded 271 dead letters") and resumed.startswith("Resumed")


def test_an_action_that_got_no_answer_is_told_and_recorded_as_unsure(
    project, operator, monkeypatch
):
    publish_many("orders", range(5 * dead.BATCH))
    Puppet().reject_all()
    with monkeypatch.context() as patch:
        lose_replies(patch, "'discards', cmsgpack", after=1, is_resent=False)
        lose_replies(patch, "another pause", is_resent=False)
        pages = [discard_all(operator), operator.post(PAUSE_ACT, {"action": "pause"}, follow=True)]

    for page, entry in zip(pages, history(), strict=True):
        assert page.redirect_chain and "unsure" in entry
        assert "unsure" in str(*page.context["messages"])
    assert "Discarded 100 dead letters" in history()[0] and "100 more" in history()[0]
    lose_replies(monkeypatch, "'discards', cmsgpack", after=1, is_resent=False)
    with pytest.raises(CommandError, match=r"100 were done.*unsure whether 100 more"):
        pubsub("dead", "discard", "orders", "--all", "--noinput")


def test_a_pause_that_no_replica_confirms_is_told_and_recorded(project, operator):
    Puppet().exchange()
    project.configure(MIN_REPLICAS=1)

    page = operator.post(PAUSE_ACT, {"action": "pause"}, follow=True)

    assert "Paused main on orders until resumed. A failover could undo" in text_of(page)
    assert len(history()) == 1 and project.status().paused
    assert "A failover could undo" in pubsub("resume", "orders").out
    assert project.status().paused is None


@pytest.mark.own_redis
def test_with_redis_down_an_action_leads_back_and_says_that_nothing_changed(
    project, redis, operator
):
    redis.kill()
    for url, action in ((dead_url("act/"), "discard-all"), (PAUSE_ACT, "pause")):
        page = operator.post(url, {"action": action}, follow=True)
        assert page.redirect_chain and "This request changed nothing" in text_of(page)


def test_run_all_reaches_messages_that_failed_again_while_it_asked(project, operator):
    publish_many("orders", range(3))
    (worker := Puppet()).exchange(failed=failed(worker.take(3), 0))
    url = dead_url("act/").replace("/dead/", "/retrying/")
    question = operator.post(url, {"action": "run-all"})
    worker.exchange(failed=failed(worker.take(3), 3600, 2))

    operator.post(url, fields(question))

    assert worker.take(3) == [1, 2, 3]


def test_an_answer_does_not_widen_when_the_exact_id_has_gone(project, operator):
    publish_many("orders", [Outgoing(1, id=id) for id in ("160", "1600")])
    Puppet().reject_all()
    url = dead_url("act/", q="160")
    question = operator.post(url, {"action": "discard-all"})
    assert "Discard 1 dead letter of" in text_of(question)
    pubsub("dead", "discard", "orders", "160", "--noinput")

    assert "Nothing changed" in text_of(operator.post(url, fields(question), follow=True))
    assert project.status().dead == 1


def test_a_question_lists_wordings_and_warns_of_order(project, operator):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    for error, count in {"Reject: Card expired.": 2, "Reject: Card stolen.": 1}.items():
        publish_many("orders", [{"key": 42}] * count)
        Puppet().reject_all(error)
    name = operator.get(dead_url()).context["rows"][0]["name"]

    everything = text_of(operator.post(dead_url("act/"), {"action": "replay-all"}))
    one = text_of(operator.post(dead_url("act/"), {"action": "replay", "message": name}))

    assert "2 Reject: Card expired. 1 Reject: Card stolen." in everything
    assert "later messages of the same keys have run" in one
    assert len(operator.get(f"{DASHBOARD}find/", {"id": "42"}).context["known"]) == 3
