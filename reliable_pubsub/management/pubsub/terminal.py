"""What the subcommands share: their parsers, tables, questions and progress."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any

from django.core.management.base import CommandError

from ...log import printable
from ..base import PubSubCommand

Options = dict[str, Any]
Action = Callable[[PubSubCommand, Options], None]


def subcommand(parent: Any, name: str, action: Action, *, asks: bool = False) -> Any:
    """Add a subcommand, described by its function's docstring, and return its add_argument."""
    parser = parent.add_parser(name, help=action.__doc__, description=action.__doc__)
    parser.set_defaults(action=action)
    # argparse would take Django's own options only before the subcommand's name.
    hidden = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
    parser.add_argument("-v", "--verbosity", type=int, **hidden)
    for option in ("--settings", "--pythonpath"):
        parser.add_argument(option, **hidden)
    for option in ("--traceback", "--no-color", "--skip-checks"):
        parser.add_argument(option, action="store_true", **hidden)
    if asks:
        parser.add_argument("--noinput", "--no-input", action="store_true", help="Don't ask.")
    return parser.add_argument


def table(command: PubSubCommand, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [list(header)] + [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        command.say("  ".join(map(str.ljust, line, widths)).rstrip())


def agrees(command: PubSubCommand, question: str) -> bool:
    command.say(f"{question} [y/N]")
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        raise CommandError(
            "There was no answer, so nothing changed. --noinput doesn't ask."
        ) from None


def confirm(command: PubSubCommand, options: Options, question: str) -> None:
    if not options["noinput"] and not agrees(command, question):
        raise CommandError("Cancelled; nothing changed.")


def progress(command: PubSubCommand, counts: Iterable[int]) -> int:
    """Run through the batches, showing the sum after the first few and then once a second."""
    total, due = 0, 0.0
    for count in counts:
        total += count
        if total >= 1000 and monotonic() > due:
            command.stderr.write(f"{total:,} so far", style_func=str)
            due = monotonic() + 1
    return total


def age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"


def body_text(body: bytes) -> str:
    return body.decode(errors="backslashreplace")
