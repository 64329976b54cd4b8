"""pubsub dead list|show|replay|discard"""

import subprocess
import sys

import pytest
from django.core.management import CommandError

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.broker import dead
from tests.support.by_hand import Puppet, counts, key_names, pubsub


@pytest.fixture
def letters(project):
    """Dead letters a, b and c, in each of two groups."""
    publish_many("orders", [Outgoing({"n": each}, id=each) for each in "abc"])
    for group in ("main", "mail"):
        Puppet(group=group).reject_all(f"Reject: {group} says no")


def listed(*args):
    return [
        line.split()[0] for line in pubsub("dead", "list", "orders", *args).out.splitlines()[1:]
    ]


def test_a_list_has_a_line_for_each_letter_of_one_group(letters):
    assert listed() == ["a", "b", "c"]
    assert listed("c", "a") == ["a", "c"]
    assert pubsub("dead", "list", "orders", "--group", "mail").out.count("mail says no") == 3


def test_a_replay_does_not_ask_goes_to_one_group_and_is_no_duplicate(project, letters):
    printed = pubsub("dead", "replay", "orders", "--group", "mail", "b", "c")

    assert printed.out == "Replayed 2 dead letters to mail.\n"
    assert Puppet().finish_all() == []
    assert Puppet(group="mail").finish_all() == ["b", "c"]
    assert (project.status().dead, project.status(group="mail").dead) == (3, 1)


def test_a_replay_is_not_stopped_by_the_processed_key_of_another_group(project):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": ["n"]}})
    publish("orders", {"n": "a"})
    Puppet().reject_all()
    project.burst(group="mail")

    pubsub("dead", "replay", "orders", "--all", "--noinput")

    assert Puppet().finish_all() == ["a"]


def test_a_discard_asks_first_and_only_yes_deletes(project, client, letters):
    unanswered = project.manage("pubsub", "dead", "discard", "orders", "--all", code=1)
    assert "Delete 3 dead letters of main on orders for good?" in unanswered.stdout
    assert "--noinput" in unanswered.stderr
    for answer in ("", "n", "yes please"):
        with pytest.raises(CommandError, match="nothing changed"):
            pubsub("dead", "discard", "orders", "--all", answer=answer)
    with pytest.raises(CommandError, match="nothing changed"):
        pubsub("dead", "discard", "orders", "--all", answer=interrupt)
    assert listed() == ["a", "b", "c"]

    assert "Discarded 1 dead letter." in pubsub("dead", "discard", "orders", "b", answer="Y").out
    assert listed() == ["a", "c"]
    pubsub("dead", "discard", "orders", "--noinput", "a", "c")

    assert counts(project.status()) == (0, 0, 0, 0)
    assert {key for key in key_names(client) if "group:main" in key} == {"group:main"}
    assert listed("--group", "mail") == ["a", "b", "c"]
    assert "no dead letters" in pubsub("dead", "discard", "orders", "--all").out


def interrupt():
    raise KeyboardInterrupt


def test_a_discard_spares_what_died_while_it_was_asking(letters):
    def answer_late():
        publish_many("orders", [Outgoing(1, id="unseen")] * 2000)  # It takes a millisecond.
        Puppet().reject_all()
        return "y"

    pubsub("dead", "discard", "orders", "--all", answer=answer_late)

    assert listed() == ["unseen"]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        (["list"], "required: channel$"),
        (["replay", "orders"], "either message ids or --all"),
        (["replay", "orders", "a", "--all"], "either message ids or --all"),
        (["replay", "orders", "a", "z"], "'z' is no dead letter of 'main'"),
        (["replay", "order", "--all"], "Did you mean 'orders'"),
        (["replay", "orders", "--all", "--group", "maill"], "Did you mean 'mail'"),
        (["discard", "orders", "--all", "--noinput", "--group", ""], "has no group ''"),
        (["discard", "orders", "--noinput", "a", "--al1"], "unrecognized arguments: --al1"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(letters, args, text):
    with pytest.raises(CommandError, match=text):
        pubsub("dead", *args)
    assert listed() == ["a", "b", "c"]


def test_without_a_group_setting_the_group_must_be_named(project, letters):
    project.configure(GROUP=None)
    with pytest.raises(CommandError, match="Name a group of 'orders': mail, main"):
        listed()


def test_control_characters_are_printed_as_text(project):
    project.configure({"orders": {"FORMAT": "bytes"}})
    publish("orders", b"\x1b[2J\xff\nId: forged", id="-\x1b]0;x\x07", headers={"\x9b": "\r"})
    Puppet().reject_all("\x1b[31m\nforged")

    printed = pubsub("dead", "list", "orders").out
    printed += pubsub("dead", "show", "orders", "--", "-\x1b]0;x\x07").out

    assert printed.replace("\n", "").isprintable()
    assert "\\x1b[2J\\xff\\nId: forged" in printed and "\nforged" not in printed


def test_a_list_ends_quietly_when_its_reader_has_had_enough(project):
    publish_many("orders", range(2000))  # More than a pipe holds.
    Puppet().reject_all()
    pipeline = '"$0" -m django pubsub dead list orders | head -n 1'

    result = subprocess.run(
        ["sh", "-c", pipeline, sys.executable],
        capture_output=True,
        text=True,
        **project._options(None),
    )

    assert (result.stdout, result.stderr) == ("Dead letters of main on orders: 2,000\n", "")


def test_long_operations_go_in_batches_and_show_progress(project, client):
    ids = publish_many("orders", range(2500))
    Puppet().reject_all()
    assert listed() == ids
    client.config_resetstat()

    replayed = pubsub("dead", "replay", "orders", "--all")

    assert client.info("commandstats")["cmdstat_evalsha"]["calls"] > 2 * 2500 / dead.BATCH
    assert "1,000 of 2,500" in replayed.err and "Replayed 2,500" in replayed.out
    assert counts(project.status()) == (2500, 0, 0, 0)
    Puppet().reject_all()
    discarded = pubsub("dead", "discard", "orders", "--all", "--noinput")
    assert "1,000 of 2,500" in discarded.err and "Discarded 2,500" in discarded.out
    assert counts(project.status()) == (0, 0, 0, 0)
