"""pubsub show"""

import json
from typing import Any

import msgspec

from ...conf import get_config
from ...operations.finding import find
from ..base import PubSubCommand
from .terminal import Options, subcommand, while_it_is_read


def register(parent: Any) -> None:
    add = subcommand(parent, "show", show)
    add("channel")
    add("id")
    add("--scope", help="The tenant. Default: each in which the id is found.")
    add("--json", action="store_true", help="Print a list with an object per group.")


@while_it_is_read()
def show(command: PubSubCommand, options: Options) -> None:
    """Say where a message is in each group, and why."""
    findings = find(get_config().channel(options["channel"]), options["id"], options["scope"])
    if options["json"]:
        command.stdout.write(json.dumps(msgspec.to_builtins(findings), indent=2))
        return
    for each in findings:
        command.say(f"{each.group or each.channel}: {each.state}. {each.reason}")
        for name, value in each.details().items():
            command.say(f"  {name + ':':<14}{value}")
