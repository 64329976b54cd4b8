from collections import Counter
from html import unescape

import pytest
from django.contrib.admin.models import CHANGE, DELETION, LogEntry

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.broker import dead
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from tests.support.admin import (
    APP,
    DASHBOARD,
    HOSTILE,
    REJECT_UNTIL_MENDED,
    SHOWN,
    dead_url,
    staff,
    text_of,
)
from tests.support.by_hand import Puppet, failed

pytestmark = pytest.mark.django_db(transaction=True)

ACT = dead_url("act/")


@pytest.fixture
def operator():
    return staff("view_dashboard", "manage_dead_letters")


def bury(project, count, first=1):
    """Make dead letters whose ids hold their positions, and whose errors say odd or even."""
    project.receivers(REJECT_UNTIL_MENDED)
    numbers = range(first, first + count)
    publish_many("orders", [Outgoing("odd" if n % 2 else "even", f"m{n}") for n in numbers])
    project.burst()


def ids(response):
    return [letter["id"] for letter in response.context["rows"]]


def name(position):
    letters = DeadLetters(get_config().channel("orders"), "main")
    return letters.name_of(letters.read(position))


def confirm(client, url, **form):
    question = client.post(url, form)
    return client.post(url, form | {"selection": question.context["selection"]}, follow=True)


def test_pages_and_searches_reach_every_letter_once(project, operator):
    bury(project, 230)

    def walk(url):
        while url:
            response = operator.get(url)
            assert len(ids(response)) <= 50
            yield from ids(response)
            url = response.context["page_links"].get("Next")

    assert list(walk(dead_url())) == [f"m{n}" for n in range(1, 231)]
    assert list(walk(dead_url(q=" EVEN "))) == [f"m{n}" for n in range(2, 231, 2)]
    assert list(walk(dead_url(q="m229"))) == ["m229"]
    last = operator.get(operator.get(dead_url()).context["page_links"]["Last"])
    assert "201 to 230 of 230" in text_of(last)
    assert "No dead letters match" in text_of(operator.get(dead_url(q="\0")))
    assert "201 to 230 of 230" in text_of(operator.get(dead_url(p=10**13)))
    assert "101 to 115 of 115" in text_of(operator.get(dead_url(q="even", p=9)))


def test_a_letter_shows_whole_and_as_text(project, operator):
    project.configure({"orders": {"FORMAT": "bytes"}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            raise Reject(message.id)
    """)
    publish("orders", b"\xff" + HOSTILE.encode(), id=HOSTILE, headers={"to": HOSTILE})
    publish("orders", b"x" * 3_000_000)
    project.burst()

    detail, large = operator.get(dead_url("1/")), operator.get(dead_url("2/"))
    listing = operator.get(dead_url())
    question = operator.post(ACT, {"action": "discard", "message": name(1)})
    menu, found = (
        operator.get(f"{APP}deadletter/"),
        operator.get(f"{DASHBOARD}find/", {"id": HOSTILE}),
    )
    history = confirm(operator, ACT, action="discard", message=name(1))

    for part in (f"to: {SHOWN}", rf"\xff{SHOWN}", f"Reject: {SHOWN}", "raise Reject(message.id)"):
        assert part in unescape(detail.text)
    for page in (detail, listing, question, history, menu, found):
        assert ("<img src=x onerror=alert(" if page is menu else SHOWN) in unescape(page.text)
        assert not any(raw in page.text for raw in ("<img src=x", "\x1b", "\u202e"))
    assert detail.text.index("<dt>Traceback") < detail.text.index("<dt>Body")
    assert len(large.content) < 200_000
    assert "The start of 2.9 MB" in text_of(large)


def test_one_a_selection_the_matches_and_all_are_acted_on_and_recorded(project, operator, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    bury(project, 430)

    operator.post(ACT, {"action": "replay", "message": (first := name(1))})
    operator.post(ACT, {"action": "replay", "message": [name(2), name(3), name(3)]})
    confirm(operator, ACT, action="discard", message=[first, name(4), name(5)])
    confirm(operator, dead_url("act/", q="even"), action="discard-all")
    page = confirm(operator, ACT, action="replay-all")

    project.open_gate("mended")
    project.burst()
    assert project.counts() == Counter(f"m{n}" for n in [1, 2, 3, *range(7, 431, 2)])
    assert project.status().dead == 0
    entries = LogEntry.objects.order_by("pk")
    assert [(each.action_flag, each.object_repr) for each in entries] == [
        (CHANGE, "Replayed 1 dead letter of main on orders"),
        (CHANGE, "Replayed 2 dead letters of main on orders"),
        (DELETION, "Discarded 2 dead letters of main on orders"),
        (DELETION, "Discarded 213 dead letters of main on orders"),
        (CHANGE, "Replayed 212 dead letters of main on orders"),
    ]
    assert "user-0 Discarded 2 dead letters of main on orders: m4, m5." in text_of(page)
    assert "m45 and 192 more." in text_of(page)
    assert "Replayed 212 dead letters" in text_of(operator.get("/admin/"))


def test_discarding_all_asks_first_and_spares_letters_that_die_meanwhile(project, operator):
    bury(project, 3)
    question = operator.post(ACT, {"action": "discard-all"})
    assert "Discard 3 dead letters of main on orders?" in text_of(question)
    bury(project, 1, first=4)
    assert project.status().dead == 4

    operator.post(ACT, {"action": "discard-all", "selection": question.context["selection"]})

    assert ids(operator.get(dead_url())) == ["m4"]


@pytest.mark.own_redis
def test_what_was_done_before_redis_failed_is_recorded(project, redis, operator, monkeypatch):
    bury(project, 3)
    discard = dead.discard

    def discard_then_crash(*args):
        count = discard(*args)
        redis.kill()
        return count

    monkeypatch.setattr(dead, "BATCH", 1)
    monkeypatch.setattr(dead, "discard", discard_then_crash)

    page = confirm(operator, ACT, action="discard", message=[name(1), name(2), name(3)])

    assert "Redis can't be reached: Error" in text_of(page)
    assert "letter of main on orders: m1. Then it stopped." in LogEntry.objects.get().change_message


def test_nothing_changes_without_permission_a_post_a_token_and_a_sound_form(project, operator):
    bury(project, 1)
    form = {"action": "replay", "message": name(1)}
    viewer = staff("view_dashboard")
    strict = staff("view_dashboard", "manage_dead_letters", enforce_csrf_checks=True)

    for url in (dead_url(), dead_url("1/")):
        assert 'value="replay"' in operator.get(url).text
        assert 'value="replay"' not in viewer.get(url).text
    assert viewer.post(ACT, form).status_code == 403
    assert staff("manage_dead_letters").post(ACT, form).status_code == 403
    assert strict.post(ACT, form).status_code == 403
    assert "Nothing changed" in text_of(operator.get(dead_url("act/", **form), follow=True))
    for wrong in ({"action": "run"}, {"message": "x"}, {"message": "9" * 5000}, {"selection": "-"}):
        assert operator.post(ACT, form | wrong).status_code == 400
    for nothing in ({"action": "discard"}, form | {"message": 7}):
        assert "Nothing changed" in text_of(operator.post(ACT, nothing, follow=True))
    assert "no longer a dead letter" in text_of(operator.get(dead_url("7/"), follow=True))
    assert "has no group" in text_of(operator.get(dead_url(group="mian")))
    assert "is not in RELIABLE_PUBSUB" in text_of(operator.get(dead_url(channel="nope")))

    assert project.status().dead == 1
    assert not LogEntry.objects.exists()


def test_one_cause_is_replayed_and_an_action_returns_to_its_page(project, operator):
    bury(project, 130)
    even, odd = sorted(operator.get(dead_url()).context["causes"], key=lambda each: each["error"])
    assert (even["count"], odd["error"]) == (65, "Reject: odd")
    second_page = operator.get(operator.get(odd["url"]).context["page_links"]["Next"])

    form = {"action": "replay", "message": name(101)}
    after = operator.post(second_page.context["act_url"], form, follow=True)

    assert ids(after) == [f"m{n}" for n in range(103, 131, 2)]
    assert "64 of 129 match" in text_of(after)
    confirm(operator, even["act_url"], action="replay-all")
    assert Puppet().finish_all() == [f"m{n}" for n in sorted([101, *range(2, 131, 2)])]


def test_a_form_that_is_sent_twice_runs_a_retry_once_and_gets_one_answer(project, operator):
    publish("orders", 1)
    worker = Puppet()
    worker.exchange(failed=failed(worker.take(1), 3600))
    page = operator.get(dead_url().replace("dead", "retrying")).context
    form = {"action": "run", "message": page["rows"][0]["name"], "form": page["form_id"]}

    first = operator.post(page["act_url"], form, follow=True)
    worker.exchange(failed=failed(worker.take(1), 3600))
    second = operator.post(page["act_url"], form, follow=True)

    for answer in (first, second):
        assert [str(each) for each in answer.context["messages"]] == [
            "Brought forward 1 retrying message of main on orders."
        ]
    assert (project.status().retrying, LogEntry.objects.count()) == (1, 1)
    assert staff("view_dashboard").post(page["act_url"], form).status_code == 403


@pytest.mark.own_redis
def test_letters_can_be_discarded_while_redis_is_full(project, client, operator):
    bury(project, 1)
    client.config_set("maxmemory", 1)
    confirm(operator, ACT, action="discard-all", form="x")
    assert project.status().dead == 0
