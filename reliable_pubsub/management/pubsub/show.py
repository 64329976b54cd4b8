"""pubsub show"""

import json
from typing import Any

import msgspec
from django.core.management.base import CommandError

from ...conf import get_config
from ...operations import contents
from ...operations.finding import MOST_MATCHES, find, find_by_content
from ...operations.finding.explaining import Finding
from ..base import PubSubCommand
from .terminal import Options, subcommand, while_it_is_read


def register(parent: Any) -> None:
    add = subcommand(parent, "show", show)
    add("channel")
    add("id", nargs="?")
    add("--key", help="Instead of an id: the messages with this ordering key.")
    add("--field", metavar="NAME=VALUE", help="Instead of an id: those whose data has this.")
    add("--scope", help="The tenant. Default: each in which the id is found.")
    add("--json", action="store_true", help="Print a list with an object per group.")


@while_it_is_read()
def show(command: PubSubCommand, options: Options) -> None:
    """Say where a message is in each group, and why."""
    findings = _findings(command, options)
    if options["json"]:
        command.stdout.write(json.dumps(msgspec.to_builtins(findings), indent=2))
        return
    if not findings:
        command.say("No message that is scheduled, unfinished or within HISTORY has that.")
    for each in findings:
        which = "" if options["id"] is not None else f"{each.id} in "
        command.say(f"{which}{each.group or each.channel}: {each.heading}. {each.reason}")
        for name, value in each.details().items():
            command.say(f"  {name + ':':<14}{value}")


def _findings(command: PubSubCommand, options: Options) -> list[Finding]:
    channel, id, key, field = (options[name] for name in ("channel", "id", "key", "field"))
    if [id, key, field].count(None) != 2:
        raise CommandError("Give a message's id, or a --key, or a --field.")
    channel = get_config().channel(channel)
    if id is not None:
        return find(channel, id, options["scope"])
    wanted = contents.parse(field) if key is None else contents.ordering_key(str(key))
    if wanted is None:
        raise CommandError("Give a --field as NAME=VALUE, or a printable --key.")
    findings, has_more = find_by_content(channel, wanted, options["scope"])
    if has_more:
        command.stderr.write(f"These are the newest {MOST_MATCHES} matches.", style_func=str)
    return findings
