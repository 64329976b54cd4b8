"""pubsub tail"""

import contextlib
import json
from typing import Any

from ...conf import get_config
from ...operations.tail import tail
from ...operations.wording import body_text
from ..arguments import whole_number
from ..base import PubSubCommand
from .terminal import Options, subcommand, while_it_is_read


def register(parent: Any) -> None:
    add = subcommand(parent, "tail", follow)
    add("channel")
    add("-n", "--last", type=whole_number(0, 10**9), default=10, help="Kept ones to start with.")
    add("--no-follow", action="store_true", help="Exit after those.")
    add("--json", action="store_true", help="Print JSON Lines.")


def follow(command: PubSubCommand, options: Options) -> None:
    """Print a channel's messages as they come. No group loses any."""
    channel = get_config().channel(options["channel"])
    with contextlib.suppress(KeyboardInterrupt), while_it_is_read():
        for each in tail(channel, options["last"], not options["no_follow"]):
            when = each.published_at.isoformat(timespec="milliseconds")
            body = body_text(each.body)
            fields = {"id": each.id, "published_at": when, "headers": each.headers, "body": body}
            command.say(json.dumps(fields) if options["json"] else f"{when}  {each.id}  {body}")
