"""Failures are grouped only if they differ in ids and such values, and each keeps its errors."""

from itertools import chain

import pytest

from reliable_pubsub import Outgoing, Reject, Retry, publish_many
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.records import BORROWED_TRACEBACK
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from tests.support.by_hand import Puppet, pubsub
from tests.support.in_process import burst, connected
from tests.support.released import ReleasedProject


def run(handle, *bodies):
    publish_many("orders", [Outgoing(body, id=f"m{n}") for n, body in enumerate(bodies)])
    with connected(lambda message, **kwargs: handle(message.data)):
        burst()


def rows(kind="dead"):
    return pubsub(kind, "list", "orders", "--by-cause").out.splitlines()[2:]


def found(text):
    letters = DeadLetters(get_config().channel("orders"), "main")
    return [each.id for each in chain.from_iterable(letters.matching(text))]


def reject(text):
    raise Reject(text)


@pytest.mark.parametrize(
    "errors",
    [
        ("Card expired.", "Card stolen."),
        ("Gateway answered 503", "Gateway answered 402"),
        ("Gateway said 503", "Gateway said 402"),
        ("error 1062", "error 1213"),
        ("The card is 'expired'", "The card is 'stolen'"),
        ("卡已过期。", "卡已被盗。"),
    ],
)
def test_errors_that_mean_different_things_are_replayed_apart(project, errors):
    run(reject, *errors, errors[0])

    first, _ = rows()
    assert errors[0] in first
    pubsub("dead", "replay", "orders", "--cause", first.split()[0])
    assert Puppet().finish_all() == ["m0", "m2"]


def test_ids_and_values_make_no_causes_and_a_row_quotes_no_letter(project):
    def handle(data):
        n = data["n"]
        reject(f"Order {n} of '{data['by']}' (u{n}@example.com, ch_3Nk{n}xY) took {n / 7:.2f} s")

    run(handle, {"n": 7, "by": "ada"}, {"n": 42, "by": "bob"}, {"n": 7001, "by": "cy"})

    [row] = rows()
    assert row.endswith("Reject: Order … of '…' (…, …) took … s")


def test_two_lines_that_ask_for_a_retry_are_two_causes_that_name_wait_and_reason(project):
    project.configure({"orders": {"RETRY_DELAY": 3600}})

    def handle(n):
        if n == 0:
            raise Retry(after=60)
        if n == 1:
            raise Retry(after=60)
        raise Retry() from ConnectionError("refused")

    run(handle, 0, 1, 2)

    assert len({row.split(None, 1)[1] for row in rows("retry")}) == 3
    listed = pubsub("retry", "list", "orders").out
    assert "Retry: asked to wait 60 s" in listed
    assert "Retry: asked for the usual wait, because of ConnectionError: refused" in listed


def test_each_letter_shows_and_is_found_by_its_own_chain_of_errors(project):
    def handle(n):
        try:
            try:
                raise ExceptionGroup("both", [OSError(f"socket {n}"), KeyError(n)])
            except ExceptionGroup:
                raise LookupError(f"card of order {n}\0")  # noqa: B904
        except LookupError as error:
            raise Reject("The card was declined.") from error

    run(handle, 7001, 7002, 7003)
    pubsub("dead", "discard", "orders", "m0", "--noinput")

    shown = pubsub("dead", "show", "orders", "m2").out
    for part in ("LookupError: card of order 7003", "OSError: socket 7003", "KeyError: 7003"):
        assert part in shown and found(part) == ["m2"]
    assert "reliable_pubsub.exceptions.Reject: The card was declined." in shown
    assert "direct cause of the following" in shown and "in handle" in shown
    [row] = rows()
    assert "order 7001" not in shown + row and found("order 7001") == []
    assert "card of order 7003" in pubsub("show", "orders", "m2").out


def test_a_long_error_is_whole_only_where_it_is_known_to_be_the_letters_own(project):
    def text(n):
        return f"{'start ' * 40}order {n}{' end' * 60}"

    run(lambda n: reject(text(n)), 7001, 7001, 7003)

    assert text(7001) in pubsub("dead", "show", "orders", "m1").out
    assert "order 7001" not in pubsub("dead", "show", "orders", "m2").out
    assert "m2" in found(f"Reject: {text(7003)}")


def test_an_exact_id_comes_alone_and_a_number_matches_no_line_of_code(project):
    run(reject, *["no"] * 12)
    line = str(reject.__code__.co_firstlineno + 1)

    assert found("m1") == ["m1"]
    assert found(line) == []
    assert len(found(f"line {line}, in reject")) == 12


def test_letters_of_0_2_0_say_that_their_wordings_and_tracebacks_may_be_mixed(project):
    released = ReleasedProject(project, "0.2.0")
    released.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            raise Reject(message.data)
    """)
    errors = ("Card expired.", "Card stolen.", "No stock")
    publish_many("orders", [Outgoing(error, id=f"m{n}") for n, error in enumerate(errors)])
    released.burst()

    mixed, other = rows()

    assert mixed.endswith("Perhaps several wordings, like Reject: Card …") and "No stock" in other
    assert BORROWED_TRACEBACK in pubsub("dead", "show", "orders", "m1").out
    assert (found("stolen"), found("expired")) == (["m1"], ["m0"])
    asked = pubsub("dead", "replay", "orders", "--cause", mixed.split()[0]).err
    assert "1  Reject: Card expired." in asked and "1  Reject: Card stolen." in asked
