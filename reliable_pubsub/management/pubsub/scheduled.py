"""pubsub scheduled list|cancel"""

from typing import Any

from django.core.management.base import CommandError

from ...conf import get_config
from ...operations import scheduled
from ...operations.wording import body_text, counted, size, when
from ..base import PubSubCommand
from .terminal import Options, confirm, progress, subcommand, while_it_is_read


def register(parent: Any) -> None:
    actions = parent.add_parser("scheduled", help="List or cancel delayed messages.")
    actions = actions.add_subparsers(required=True, metavar="action")
    for name, action in {"list": list_, "cancel": cancel}.items():
        add = subcommand(actions, name, action, may_ask=action is cancel)
        add("channel")
        add("ids", nargs="*", default=[], metavar="id")
        add("--all", action="store_true", help="Every delayed message of the channel.")
        add("--scope", help="Only those of this tenant.")


@while_it_is_read()
def list_(command: PubSubCommand, options: Options) -> None:
    """List delayed messages, soonest first. Those that are named are shown with their body."""
    channel, ids, scope = get_config().channel(options["channel"]), options["ids"], options["scope"]
    command.say(f"Scheduled on {channel.name}: {scheduled.count(channel):,}")
    for each in (
        scheduled.with_ids(channel, ids, scope) if ids else scheduled.soonest_first(channel)
    ):
        if scope in (None, each.details.scope):
            where = f" in {each.details.scope}" if each.details.scope else ""
            content = body_text(each.read_body() or b"") if ids else size(each.size)
            command.say(f"{each.id}{where}  due {when(each.due)}  {content}")


def cancel(command: PubSubCommand, options: Options) -> None:
    """Cancel delayed messages, and free their ids."""
    channel, ids, scope = get_config().channel(options["channel"]), options["ids"], options["scope"]
    if bool(ids) == options["all"]:
        raise CommandError("Give either message ids or --all.")
    chosen = scheduled.with_ids(channel, ids, scope)
    expected = len(chosen) if ids else scheduled.count(channel)
    which = counted(expected, "scheduled message")
    if not ids and scope is not None:
        which = f"every scheduled message of {scope}"
    if expected:
        confirm(command, options, f"Cancel {which} on {channel.name}?")
    counts = (each.cancel() for each in chosen) if ids else scheduled.cancel_all(channel, scope)
    command.say(f"Cancelled {counted(progress(command, counts, expected), 'scheduled message')}.")
