"""pubsub retry list|now|discard"""

from typing import Any

from ...operations.failures.retries import Retries, next_attempt
from ...operations.wording import counted
from ..base import PubSubCommand
from .choosing import Choice, add_arguments, list_messages
from .terminal import Options, subcommand, while_it_is_read


def register(parent: Any) -> None:
    actions = parent.add_parser("retry", help="List, run now or discard retrying messages.")
    actions = actions.add_subparsers(required=True, metavar="action")
    for name, action in {"list": list_, "now": now, "discard": discard}.items():
        add = subcommand(actions, name, action, may_ask=action is not list_)
        add_arguments(add, Retries.noun, is_list=action is list_)


@while_it_is_read()
def list_(command: PubSubCommand, options: Options) -> None:
    """List the messages that wait for another attempt, oldest first."""
    list_messages(command, Retries, options, lambda message: f"next: {next_attempt(message)}")


def now(command: PubSubCommand, options: Options) -> None:
    """Give retrying messages their next attempt now, even if their receiver is down."""
    choice = Choice(Retries, options)
    count = choice.act(command, choice.ask(command), choice.messages.run_now)
    command.say(f"Made {counted(count, Retries.noun)} of {choice.whose} due now.")
    if count and choice.group.pause:
        command.say("The group is paused: see `pubsub resume`.")


def discard(command: PubSubCommand, options: Options) -> None:
    """Delete retrying messages for good. Their keys go on with their next messages."""
    Choice(Retries, options).discard(command, options)
