"""pubsub dead list|show|replay|discard"""

import sys
from itertools import chain
from typing import Any

from ...operations.failures.dead_letters import DeadLetters, died_at
from ...operations.wording import body_text, counted, when
from ..base import PubSubCommand
from .choosing import Choice, add_arguments, list_messages
from .terminal import Options, confirm, subcommand, while_it_is_read


def register(parent: Any) -> None:
    actions = parent.add_parser("dead", help="List, show, replay or discard dead letters.")
    actions = actions.add_subparsers(required=True, metavar="action")
    for name, action in {"list": list_, "show": show, "replay": replay, "discard": discard}.items():
        add = subcommand(actions, name, action, may_ask=action in (replay, discard))
        add_arguments(add, DeadLetters.noun, is_list=action is list_)


@while_it_is_read()
def list_(command: PubSubCommand, options: Options) -> None:
    """List dead letters, oldest first."""
    list_messages(command, DeadLetters, options, lambda letter: when(died_at(letter)))


@while_it_is_read()
def show(command: PubSubCommand, options: Options) -> None:
    """Show dead letters whole."""
    choice = Choice(DeadLetters, options)
    if not choice.count:
        command.say(choice.none)
    positions = (each.position for each in chain.from_iterable(choice.batches()))
    for letter in filter(None, map(choice.messages.read, positions)):
        report = letter.report
        for name, value in {
            "Id": letter.id,
            "Published": when(letter.published_at),
            "Died": when(died_at(letter)),
            "Attempts": letter.attempts,
            "Receiver": report.receiver or "-",
            "Succeeded": ", ".join(report.succeeded) or "-",
            "Error": report.error,
        }.items():
            command.say(f"{name + ':':<11}{value}")
        for line in report.traceback.split("\n"):
            command.say(f"  {line}".rstrip())
        command.say(f"Headers:   {letter.headers}")
        command.say(f"Body:      {body_text(letter.body)}")


def replay(command: PubSubCommand, options: Options) -> None:
    """Hand dead letters back to their group, for the receivers that have not succeeded."""
    choice = Choice(DeadLetters, options)
    question = choice.ask(command)
    if question.total and (warning := choice.messages.order_warning):
        command.say(warning)
        if sys.stdin and sys.stdin.isatty():  # A script that replays expects no question.
            confirm(command, options, f"Replay {counted(question.total, 'dead letter')}?")
    count = choice.act(command, question, choice.messages.replay)
    command.say(f"Replayed {counted(count, 'dead letter')} to {choice.group.name}.")


def discard(command: PubSubCommand, options: Options) -> None:
    """Delete dead letters for good."""
    Choice(DeadLetters, options).discard(command, options)
