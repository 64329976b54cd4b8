"""pubsub pause, pubsub resume, pubsub group add|remove|rewind"""

import argparse
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.management.base import CommandError
from django.utils import timezone

from ...conf import get_config
from ...exceptions import OperationError
from ...operations import groups
from ...operations.wording import age, counted, when
from ..arguments import seconds
from ..base import PubSubCommand
from .terminal import Options, agrees, asks, confirm, progress, subcommand


def register(parent: Any) -> None:
    for name, action in {"pause": pause, "resume": resume}.items():
        add = subcommand(parent, name, action)
        add("channel")
        add("--group", help="Default: the GROUP setting.")
        if action is pause:
            add("--for", type=seconds, help="A duration such as 15m. Default: until resumed.")

    actions = parent.add_parser("group", help="Add, remove or rewind a group.")
    actions = actions.add_subparsers(required=True, metavar="action")
    for name, action in {"add": add_group, "remove": remove, "rewind": rewind}.items():
        add = subcommand(actions, name, action, may_ask=action is not add_group)
        add("channel")
        if action is remove:
            add("group")
        else:
            add("group", nargs="?", help="Default: the GROUP setting.")
        if action is add_group:
            add("--start", choices=["oldest", "new"], help="Default: the channel's START.")
        if action is rewind:
            add("--since", type=_moment, help="A time, or a duration such as 15m. Default: all.")
            add("--forget", action="store_true", help="Delete the messages' DB_LOG rows first.")


def _moment(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())  # First, as 20260131 could pass for seconds.
    except ValueError:
        try:
            return datetime.now(UTC) - timedelta(seconds=seconds(text))
        except argparse.ArgumentTypeError:
            advice = "a duration such as 15m, nor a time such as 2026-01-31T09:00"
            raise argparse.ArgumentTypeError(f"{text!r} is neither {advice}") from None
    if timezone.is_naive(time):
        time = timezone.make_aware(time)
    if time > datetime.now(UTC):
        raise argparse.ArgumentTypeError(f"{time.isoformat()} is in the future")
    return time


def pause(command: PubSubCommand, options: Options) -> None:
    """Start no more messages for a group. Running ones finish, and publishing goes on."""
    channel = get_config().channel(options["channel"])
    length = options["for"]
    name = groups.find(channel, options["group"]).name
    caveat = groups.pause(channel, name, length, "pubsub pause").caveat
    until = "until `pubsub resume`" if length is None else f"for {age(length)}"
    command.say(f"Paused {name} on {channel.name} {until}. {caveat}".strip())


def resume(command: PubSubCommand, options: Options) -> None:
    """End a group's pause."""
    channel = get_config().channel(options["channel"])
    name = groups.find(channel, options["group"]).name
    what = f"{name} on {channel.name}"
    was_paused, caveat = groups.resume(channel, name)
    command.say(f"Resumed {what}. {caveat}".strip() if was_paused else f"{what} was not paused.")


def add_group(command: PubSubCommand, options: Options) -> None:
    """Register a group, so that messages wait for its first consumer."""
    channel = get_config().channel(options["channel"])
    name = get_config().group if options["group"] is None else options["group"]
    if name is None:
        raise CommandError("Name the group, or set RELIABLE_PUBSUB['GROUP'].")
    added = groups.add(channel, name, options["start"])
    command.say(f"Group {name} {'is added to' if added else 'was already on'} {channel.name}.")


def remove(command: PubSubCommand, options: Options) -> None:
    """Remove a group, with all that it has not finished."""
    channel = get_config().channel(options["channel"])
    group = groups.find(channel, options["group"])
    if group.consumers:
        alive = ", ".join(consumer.name for consumer in group.consumers)
        raise OperationError(
            f"Group {group.name!r} has a live consumer, which would add it again. Stop {alive}."
        )
    count = group.backlog + group.in_flight + group.retrying + group.dead
    what = f"{group.name} from {channel.name}"
    noun = "unfinished message"
    confirm(command, options, f"Remove {what}, with its {counted(count, noun)}?")
    count = progress(command, groups.remove(channel, group.name), count)
    command.say(f"Removed {what}, with {counted(count, noun)}.")
    if group.name in channel.groups:
        command.say("Take it out of GROUPS too, or it comes back if Redis loses its data.")


def rewind(command: PubSubCommand, options: Options) -> None:
    """Hand a group the finished messages that are still kept, again."""
    channel = get_config().channel(options["channel"])
    group = groups.find(channel, options["group"])
    forget = channel.db_log and options["forget"]
    if channel.db_log and not forget:
        command.say(
            "This channel has DB_LOG: logged messages will be skipped, unless you --forget them."
        )
        forget = asks(options) and agrees(command, "Forget them, so that they run again?")
    elif forget:
        confirm(command, options, "Delete these messages' log rows, so that they run again?")
    since = options["since"]
    kept_since = groups.kept_since(channel)
    count = progress(command, groups.rewind(channel, group.name, since, forget))
    command.say(f"Rewound {group.name} on {channel.name} by {counted(count, 'message')}.")
    if kept_since and (since is None or since <= kept_since):
        command.say(
            f"Those from before {when(kept_since)} are no longer kept: see HISTORY and HISTORY_TTL."
        )
