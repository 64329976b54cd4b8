"""Receivers of batch_received."""

import time
from collections import Counter

import pytest

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.models import ProcessedMessage
from reliable_pubsub.signals import batch_received
from tests.support.by_hand import counts, pubsub
from tests.support.in_process import burst, connected, dead_letters
from tests.support.marks import on_every_topology
from tests.support.shop import effects, on_postgres
from tools.testbed.waiting import wait_for


def batch_receiver(options="", first="pass", kind="def"):
    return f"""
@receiver(batch_received, {options})
{kind} index(messages, sender, **kwargs):
    note(None, "called", size=len(messages), sender=sender)
    {first}
    note(None, "batch", ids=[m.id for m in messages], attempts=[m.attempt for m in messages])
"""


def handled(project):
    return [id for each in project.notes("batch") for id in each["ids"]]


def sizes(project):
    return [each["size"] for each in project.notes("called")]


@on_every_topology
@pytest.mark.parametrize("ordering_key", [None, ["key"]])
@pytest.mark.parametrize(("kind", "concurrency"), [("def", "1"), ("async def", "4")])
def test_with_a_backlog_batches_are_full_and_never_larger(project, ordering_key, kind, concurrency):
    project.configure({"orders": {"ORDERING_KEY": ordering_key}})
    project.receivers(batch_receiver("size=700", kind=kind))
    ids = publish_many("orders", [{"key": n % 3} for n in range(2150)])

    project.burst("--concurrency", concurrency)

    assert sorted(sizes(project)) == [50, 700, 700, 700]
    assert Counter(handled(project)) == Counter(ids)
    assert {each["sender"] for each in project.notes("called")} == {"orders"}
    if ordering_key:
        for key in range(3):
            assert [each for each in handled(project) if each in set(ids[key::3])] == ids[key::3]


def test_a_batch_waits_for_more_and_holds_up_no_other_channel(project):
    project.configure({"orders": {}, "mail": {}})
    project.receivers(
        batch_receiver("sender='orders', size=3, wait=3600")
        + "@receiver(message_received, sender='mail')\ndef mail(message, **kwargs): note(message)"
    )
    consumer = project.consumer()
    ids = publish_many("orders", [1, 2])
    wait_for(lambda: project.status().in_flight == 2)

    publish_many("mail", range(100))
    project.wait_for_notes(100)
    assert sizes(project) == []
    ids += publish_many("orders", [3, 4])

    assert project.wait_for_notes(1, "batch")[0]["ids"] == ids[:3]
    wait_for(lambda: counts(project.status()) == (0, 1, 0, 0))
    assert consumer.stop() == 0
    assert counts(project.status()) == (1, 0, 0, 0)


def test_a_batch_that_is_not_full_starts_after_its_wait(project):
    project.configure(LEASE=3600)
    project.receivers(batch_receiver("wait=0.4"))
    project.consumer()
    published_at = time.time()

    publish("orders", 1)

    assert project.wait_for_notes(1, "called")[0]["time"] - published_at >= 0.4


@pytest.mark.parametrize("ordering_key", [None, ["key"]])
@pytest.mark.parametrize("concurrency", ["1", "3"])
def test_one_bad_message_among_500_is_the_only_one_charged(project, ordering_key, concurrency):
    options = {"MAX_ATTEMPTS": 2, "RETRY_DELAY": 0.05, "ORDERING_KEY": ordering_key}
    project.configure({"orders": options})
    project.receivers(
        batch_receiver("size=500", "assert all(m.data['n'] != 137 for m in messages)")
    )
    ids = publish_many("orders", [{"key": n % 5, "n": n} for n in range(1000)])
    consumer = project.consumer("--concurrency", concurrency)

    assert project.wait_until_settled().dead == 1

    assert [(each.id, each.attempts) for each in dead_letters()] == [(ids[137], 2)]
    assert Counter(handled(project)) == Counter(ids[:137] + ids[138:])
    assert {n for each in project.notes("batch") for n in each["attempts"]} == {1}
    assert len(sizes(project)) < 50
    assert consumer.output.count("Traceback") == 2 and "lease" not in consumer.output
    for key in range(5) if ordering_key else ():
        own = [each for each in ids[key::5] if each != ids[137]]
        assert [each for each in handled(project) if each in set(own)] == own


def test_a_batch_receiver_that_is_down_is_not_called_for_each_message(project):
    project.receivers(batch_receiver("size=500", "assert is_open('back')"))
    ids = publish_many("orders", range(2000))
    project.consumer()

    wait_for(lambda: project.status().retrying == 2000)
    assert len(sizes(project)) < 60
    project.open_gate("back")

    assert project.wait_until_settled().dead == 0
    assert Counter(handled(project)) == Counter(ids)
    assert max(len(each["ids"]) for each in project.notes("batch")) == 500


def test_a_pause_is_for_the_whole_batch(project):
    project.receivers(batch_receiver(first="if not is_open('go'): raise Pause(3600)"))
    ids = publish_many("orders", range(50))
    project.consumer()
    wait_for(lambda: project.status().paused)
    project.open_gate("go")

    pubsub("resume", "orders")

    project.wait_until_settled()
    assert (sizes(project), Counter(handled(project))) == ([50, 50], Counter(ids))


def test_a_message_that_hangs_a_batch_is_found(project):
    options = {"HANDLER_TIMEOUT": 0.2, "MAX_ATTEMPTS": 1, "ORDERING_KEY": ["key"]}
    project.configure({"orders": options}, LEASE=0.5, RECOVERY_INTERVAL=0.1)
    project.receivers(batch_receiver(first="if any(m.id == '7' for m in messages): wait_at('x')"))
    publish_many("orders", [Outgoing({"key": 1}, id=str(n)) for n in range(12)])

    for _ in range(2):
        assert project.start("run_consumer").wait_for_exit() == 75
    project.burst()

    assert [each.id for each in dead_letters()] == ["7"]
    assert handled(project) == [str(n) for n in range(12) if n != 7]


WRITE = "Effect.objects.bulk_create([Effect(name=m.id) for m in messages])"


@pytest.mark.parametrize("payload", [False, True])
def test_under_the_log_batches_that_are_cut_differently_have_their_effects_once(shop, payload):
    shop.configure({"orders": {"DB_LOG": True, "DB_LOG_PAYLOAD": payload}})
    shop.receivers(batch_receiver("size=300", WRITE))
    ids = publish_many("orders", [{"n": n, "text": "Zoë's \\"} for n in range(450)])
    shop.project.burst()
    ids += publish_many("orders", range(100))
    pubsub("group", "rewind", "orders", "--noinput")
    shop.receivers(batch_receiver("size=500", WRITE))

    shop.project.burst()

    assert effects() == Counter(ids)
    assert sizes(shop.project) == [300, 150, 50, 50]
    row = ProcessedMessage.objects.get(message_id=ids[3])
    assert row.payload == ({"n": 3, "text": "Zoë's \\"} if payload else None)
    assert abs(row.published_at.timestamp() - time.time()) < 120


@on_postgres
def test_under_the_log_a_killed_or_failed_batch_leaves_nothing(shop):
    shop.configure({"orders": {"DB_LOG": True, "MAX_ATTEMPTS": 1}}, LEASE=0.5)
    after = "; wait_at('go'); assert all(m.data != 3 for m in messages)"
    shop.receivers(batch_receiver("size=20", WRITE + after))
    ids = publish_many("orders", range(40))
    first = shop.project.consumer()
    shop.project.wait_for_notes(1, "called")
    first.kill()
    shop.project.open_gate("go")

    shop.project.consumer()

    assert shop.project.wait_until_settled().dead == 1
    assert effects() == Counter(ids[:3] + ids[4:])


@on_postgres
def test_an_id_that_comes_again_is_not_in_one_batch_with_itself(shop):
    shop.configure({"orders": {"DB_LOG": True, "DEDUP_TTL": 0.001}})
    shop.receivers(batch_receiver(first=WRITE))
    wait_for(lambda: publish("orders", 1, id="a") and shop.project.status(group=None).backlog > 1)

    shop.project.burst()

    assert sizes(shop.project) == [1, 1]


def test_mistakes_are_named(project):
    def index(messages, **kwargs): ...

    for options, text in [({"size": 0}, "size must be"), ({"wait": "1s"}, "wait must be")]:
        with pytest.raises(ValueError, match=text):
            batch_received.connect(index, **options)
    refusal = pytest.raises(Exception, match="must be alone in its group")
    with connected(index, batch_received), connected(lambda **kwargs: None), refusal:
        burst()


@pytest.mark.parametrize("options", [{}, {"RATE_LIMIT": "3/h"}], ids=["burst", "limited"])
def test_a_batch_does_not_wait_for_what_cannot_come(project, options):
    project.configure({"orders": options})
    project.receivers(batch_receiver("wait=3600"))
    publish_many("orders", range(5))

    project.consumer() if options else project.burst()

    assert project.wait_for_notes(1, "called")[0]["size"] == (3 if options else 5)
