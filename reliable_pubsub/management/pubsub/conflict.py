"""pubsub conflict list|admit|discard"""

from typing import Any

from django.core.management.base import CommandError

from ...broker.conflicts import Conflict
from ...conf import Channel, get_config
from ...operations import conflicts
from ...operations.wording import body_text, counted, when
from ...telemetry.log import brief
from ..base import PubSubCommand
from .terminal import Options, confirm, subcommand, while_it_is_read


def register(parent: Any) -> None:
    about = "List, admit or discard messages that were turned away for their id."
    actions = parent.add_parser("conflict", help=about)
    actions = actions.add_subparsers(required=True, metavar="action")
    for name, action in {"list": list_, "admit": admit, "discard": discard}.items():
        add = subcommand(actions, name, action, may_ask=action is not list_)
        add("channel")
        add("ids", nargs="*", default=[], metavar="id")
        add("--all", action="store_true", help="Every conflict of the channel.")


@while_it_is_read()
def list_(command: PubSubCommand, options: Options) -> None:
    """List conflicts, oldest first. Those that are named by id are shown with their whole body."""
    channel = get_config().channel(options["channel"])
    chosen = conflicts.choose(channel, options["ids"])
    command.say(f"Conflicts on {channel.name}: {len(chosen):,}")
    for each in chosen:
        scope = f" in {each.details.scope}" if each.details.scope else ""
        body = body_text(each.body) if options["ids"] else brief(body_text(each.body[:500]), 120)
        command.say(f"{each.id}{scope}  {when(each.turned_away_at)}  {body}")


def admit(command: PubSubCommand, options: Options) -> None:
    """Deliver conflicts to every group after all, under their own ids."""
    channel, chosen = _choice(options)
    conflicts.admit(channel, chosen)
    command.say(f"Admitted {counted(len(chosen), 'conflict')} to {channel.name}.")


def discard(command: PubSubCommand, options: Options) -> None:
    """Delete conflicts for good."""
    channel, chosen = _choice(options)
    how_many = counted(len(chosen), "conflict")
    if chosen:
        confirm(command, options, f"Delete {how_many} of {channel.name} for good?")
        conflicts.discard(channel, chosen)
    command.say(f"Discarded {how_many}.")


def _choice(options: Options) -> tuple[Channel, list[Conflict]]:
    if bool(options["ids"]) == options["all"]:
        raise CommandError("Give either message ids or --all.")
    channel = get_config().channel(options["channel"])
    return channel, conflicts.choose(channel, options["ids"])
