"""pubsub status, pubsub health"""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from django.core.management.base import CommandError

from ...operations import health
from ...operations.status import Status
from ...operations.summaries import summaries
from ...operations.wording import age, counted
from ...telemetry.log import printable
from ..arguments import seconds
from ..base import PubSubCommand
from .terminal import Options, subcommand, table, while_it_is_read

HEADER = ("CHANNEL", "GROUP", "BACKLOG", "OLDEST", "IN FLIGHT", "RETRYING", "DEAD", "CONSUMERS")


def register(parent: Any) -> None:
    add = subcommand(parent, "status", show_status)
    add("channels", nargs="*", default=[], metavar="channel", help="Default: all.")
    add("--json", action="store_true", help="Print a list with an object per channel and group.")

    add = subcommand(parent, "health", check_health)
    add("channels", nargs="*", default=[], metavar="channel", help="Default: all.")
    add(
        "--max-age",
        type=seconds,
        default=health.MAX_AGE,
        help="For which a message may wait or fail, or a pause last. Default: 5m.",
    )


@while_it_is_read()
def show_status(command: PubSubCommand, options: Options) -> None:
    """Show the counts of each channel and group."""
    rows, _, troubles = health.examine(*options["channels"])
    if options["json"]:
        command.stdout.write(json.dumps(msgspec.to_builtins(rows), indent=2))
        return
    table(command, HEADER, map(_cells, rows))
    for summary in summaries(*options["channels"]):
        command.say("")
        table(command, [title.upper() for title in summary.header], summary.rows)
    notes = [note for row in rows for note in (*_notes_on_group(row), *_notes_on_channel(row))]
    for note in dict.fromkeys([*notes, *map(str, troubles)]):
        command.say(note)


def _cells(row: Status) -> tuple[Any, ...]:
    counts = (row.in_flight, row.retrying, row.dead, len(row.consumers))
    return row.channel, row.group or "-", row.backlog, age(row.oldest_age), *counts


def _notes_on_group(row: Status) -> Iterator[str]:
    where = f"{row.channel} ({row.group})"
    if row.consumers:
        yield f"{where}: consumers {', '.join(row.consumers)}"
    for name, lacks in row.standing_by.items():
        yield f"{where}: {name} stands by, since it lacks {', '.join(lacks)}, which others have"
    if pause := row.paused:
        yield f"{where}: {pause}"
    if row.skipped:
        yield f"{where}: {counted(row.skipped, 'event')} skipped, whose type has no receiver"
    for option, values in row.disagreements.items():
        listed = ", ".join(f"{name} has {value!r}" for name, value in values.items())
        yield f"{where}: consumers disagree on {option}: {listed}"


def _notes_on_channel(row: Status) -> Iterator[str]:
    if row.broadcast:
        yield f"{row.channel}: a broadcast, with {counted(row.kept, 'message')} kept for listeners"
    if row.scheduled:
        due_in = row.next_due_in or 0
        first = f"the next in {age(due_in)}" if due_in >= 0 else f"overdue by {age(-due_in)}"
        yield f"{row.channel}: {row.scheduled:,} scheduled, {first}"
    if row.held:
        yield f"{row.channel}: {row.held:,} held, from a copy of another installation's database"
    if row.backup:
        yield f"{row.channel}: {row.backup:,} on the backup list"
    if row.outbox:
        yield f"{row.channel}: {row.outbox:,} in the outbox, the oldest {age(row.outbox_age)}"


def check_health(command: PubSubCommand, options: Options) -> None:
    """Exit non-zero, with the reasons, if something needs attention."""
    troubles = health.troubles_of(*options["channels"], max_age=options["max_age"])
    if not all(each.is_warning for each in troubles):
        raise CommandError("\n".join(printable(str(each)) for each in troubles))
    for line in [*map(str, troubles)] or ["Healthy."]:
        command.say(line)
