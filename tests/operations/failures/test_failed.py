"""pubsub retry, and the causes and searches that it shares with dead letters."""

from itertools import chain

import pytest
from django.core.management import CommandError

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from reliable_pubsub.operations.failures.retries import Retries
from tests.support.by_hand import Puppet, failed, pubsub
from tests.support.released import ReleasedProject
from tools.testbed.waiting import wait_for

THREE_PROBLEMS = """
    def look_up(n):
        raise Reject(f"There is no order {n}.\\nAsk the shop.")

    @receiver(message_received)
    def handle(message, **kwargs):
        n = message.data
        if is_open("mended"):
            return note(message)
        if n % 6 < 3:
            look_up(n)
        if n % 6 < 5:
            raise Reject("No such user as " + "".join(chr(97 + int(d)) for d in str(n)))
        raise Retry(after=3600) if n > 1000 else Reject("The card was declined.")
"""


def found(text="", cause="", kind=DeadLetters):
    messages = kind(get_config().channel("orders"), "main")
    return [each.id for each in chain.from_iterable(messages.matching(text, cause))]


def publish_numbers(*numbers):
    publish_many("orders", [Outgoing(n, id=f"m{n}") for n in numbers])


def test_a_retry_runs_now_and_its_key_goes_on_in_order(project):
    project.configure({"orders": {"ORDERING_KEY": ["key"], "RETRY_DELAY": 3600}})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            assert is_open("mended"), "not yet"
            note(message)
    """)
    project.consumer()
    publish_many("orders", [Outgoing({"key": id[0]}, id=id) for id in ("a1", "a2", "b1")])
    wait_for(lambda: project.status().retrying == 2)
    title, *lines = pubsub("retry", "list", "orders").out.splitlines()
    assert title == "Retrying messages of main on orders: 2"
    assert [line.split()[:2] for line in lines] == [["a1", "next:"], ["b1", "next:"]]
    with pytest.raises(CommandError, match="'a2' is no retrying message"):
        pubsub("retry", "now", "orders", "a1", "a2")
    project.open_gate("mended")

    assert "Made 1 retrying message" in pubsub("retry", "now", "orders", "a1").out

    assert [(n["id"], n["attempt"]) for n in project.wait_for_notes(2)] == [("a1", 2), ("a2", 1)]
    assert project.status().retrying == 1
    pubsub("retry", "now", "orders", "--all")
    assert project.wait_until_settled().blocked_keys == 0


def test_what_waits_for_a_receiver_that_is_down_is_explained_and_can_be_run(project):
    project.configure({"orders": {"RETRY_DELAY": 3600}})
    project.receivers("""
        @receiver(message_received)
        def mail(message, **kwargs):
            note(message)
            raise ConnectionError("refused")
    """)
    project.consumer()
    publish_numbers(*range(200))
    wait_for(lambda: project.status().retrying == 200)
    assert "m100  next: when its receiver works again" in pubsub("retry", "list", "orders").out
    assert "mail fails with ConnectionError: refused" in pubsub("show", "orders", "m100").out

    pubsub("retry", "now", "orders", "--all")

    # Trial calls alone, one a second, would take minutes.
    wait_for(lambda: len(project.counts()) >= 190, 20)


def test_many_letters_read_as_three_problems_and_one_is_replayed(project):
    project.receivers(THREE_PROBLEMS)
    publish_numbers(*range(300))
    project.burst()

    _, _, *rows = pubsub("dead", "list", "orders", "--by-cause").out.splitlines()

    assert [row.split()[1] for row in rows] == ["150", "100", "50"]
    assert "Several wordings, such as Reject: No such user" in rows[1]
    for wrong in ("", "beef"):
        with pytest.raises(CommandError, match="has the cause"):
            pubsub("dead", "replay", "orders", "--cause", wrong)
    pubsub("dead", "replay", "orders", "--cause", rows[1].split()[0])
    assert Puppet().finish_all() == [f"m{n}" for n in range(300) if n % 6 in (3, 4)]


def test_a_search_covers_tracebacks_but_finds_no_message_by_anothers_error(project):
    project.receivers(THREE_PROBLEMS)
    publish_numbers(0, 1, 2, 3)
    project.burst()
    printed = pubsub("dead", "show", "orders", "m0").out
    traceback = printed[printed.index("Traceback") : printed.index("Headers:")]

    assert found("in LOOK_UP") == ["m0", "m1", "m2"]
    assert found("no order 0") == found(traceback) == ["m0"]
    assert found(traceback.replace("order 0", "order 2")) == ["m2"]
    for line_break in ("\r\n", " ", "", "\\n"):
        assert found(f"order 1.{line_break}Ask") == ["m1"]


def test_a_name_from_before_a_loss_of_data_or_a_second_death_acts_on_nothing(project, redis):
    letters = DeadLetters(get_config().channel("orders"), "main")
    retries = Retries(letters.channel, "main")

    def fail_two():
        publish_many("orders", [Outgoing(1, id="a"), *[Outgoing(1, id="b")] * 2000])
        (worker := Puppet()).take(2)
        worker.exchange(failed=failed([1]) + failed([2], 3600), leaving=True)
        publish_many("orders", [Outgoing(1, id="a")] * 2000)  # It takes a millisecond.
        return letters.page(0, 1), retries.page(0, 1)

    letter, retry = fail_two()
    redis.flush()
    new_letter, _ = fail_two()
    assert (letters.replay(letter), letters.discard(letter), retries.run_now(retry)) == (0, 0, 0)

    assert letters.replay(new_letter) == 1
    Puppet().reject_all()
    assert (letters.replay(new_letter), project.status().dead) == (0, 1)


def test_records_of_the_released_version_are_found_listed_searched_and_run(project):
    released = ReleasedProject(project)
    for each in (released, project):
        each.configure({"orders": {"HISTORY": 0}})
        each.receivers(THREE_PROBLEMS)
    publish_numbers(0, 3, 1001)
    released.burst()
    released.burst()  # It trims as it starts.
    publish("orders", 1, id="new")
    project.burst()

    assert "main: dead." in pubsub("show", "orders", "m0").out
    assert "Its next attempt is in 60m" in pubsub("show", "orders", "m1001").out
    assert "m1001  next: 20" in pubsub("retry", "list", "orders").out
    assert found("in look_up") == ["m0", "new"]
    assert "none " in pubsub("dead", "list", "orders", "--by-cause").out
    pubsub("dead", "replay", "orders", "--cause", "none")
    pubsub("retry", "now", "orders", "m1001")
    project.open_gate("mended")
    project.burst()
    assert sorted(project.counts().elements()) == ["m0", "m1001", "m3"]


@pytest.mark.parametrize("rare", [9, 25])  # Redis keeps only so many wordings apart.
def test_a_common_error_is_not_hidden_among_rare_ones_from_its_place(project, rare):
    for error, count in {"timed out": 50, **{"x" * (n + 1): 1 for n in range(rare)}}.items():
        publish_many("orders", range(count))
        Puppet().reject_all(f"Reject: {error}")

    common, rest = DeadLetters(get_config().channel("orders"), "main").causes(50 + rare)

    assert (common.messages, common.error) == (50, "Reject: timed out")
    assert rest.messages == rare and rest.error.startswith("Several wordings, such as Reject: x")
    assert (len(found(cause=common.name)), len(found(cause=rest.name))) == (50, rare)
