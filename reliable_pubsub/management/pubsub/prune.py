"""pubsub prune"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ...operations.prune import prune
from ...operations.wording import counted
from ..arguments import seconds
from ..base import PubSubCommand
from .terminal import Options, confirm, progress, subcommand


def register(parent: Any) -> None:
    add = subcommand(parent, "prune", prune_log, may_ask=True)
    add("--older-than", type=seconds, required=True, help="A duration such as 12h or 30d.")


def prune_log(command: PubSubCommand, options: Options) -> None:
    """Delete old DB_LOG rows, except those whose message could still be delivered."""
    older_than, kept = timedelta(seconds=options["older_than"]), 0

    def deleted() -> Iterator[int]:
        nonlocal kept
        for gone, needed in prune(older_than):
            kept += needed
            yield gone

    confirm(command, options, f"Delete the log's rows older than {older_than} for good?")
    total = progress(command, deleted())
    rows = counted(total, "row")
    command.say(f"Deleted {rows}; kept {kept:,} whose message could still be delivered.")
