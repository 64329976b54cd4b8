"""pubsub ticks"""

import json
from typing import Any

import msgspec
from django.core.management.base import CommandError

from ..conf import get_config
from ..exceptions import OperationError
from ..management.base import PubSubCommand
from ..management.pubsub.terminal import Options, subcommand, table, while_it_is_read
from . import reporting


def register(parent: Any) -> None:
    add = subcommand(parent, "ticks", show_ticks)
    add("--json", action="store_true", help="Print a list with an object per schedule.")


@while_it_is_read()
def show_ticks(command: PubSubCommand, options: Options) -> None:
    """Show the last and the next tick of each of SCHEDULES."""
    try:
        found = reporting.read(get_config().select())
    except OperationError as error:
        raise CommandError(f"The schedules can't be read: {error}.") from error
    if options["json"]:
        command.stdout.write(json.dumps(msgspec.to_builtins(found), indent=2))
    else:
        table(command, [title.upper() for title in reporting.HEADER], map(reporting.cells, found))
