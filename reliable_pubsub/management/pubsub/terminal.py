"""What the subcommands share: their parsers, tables, questions and progress."""

import argparse
import getpass
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from django.core.management.base import CommandError

from ...exceptions import BrokerError
from ...operations.wording import interruption
from ...telemetry.log import printable
from ..base import PubSubCommand

Options = dict[str, Any]
Action = Callable[[PubSubCommand, Options], None]

CANCELLED = "Cancelled; nothing changed."


def subcommand(parent: Any, name: str, action: Action, *, may_ask: bool = False) -> Any:
    """Add a subcommand, described by its function's docstring, and return its add_argument."""
    parser = parent.add_parser(name, help=action.__doc__, description=action.__doc__)
    parser.set_defaults(action=action)
    _allow_options_anywhere(parser)
    # argparse would take Django's own options only before the subcommand's name.
    hidden = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
    parser.add_argument("-v", "--verbosity", type=int, **hidden)
    for option in ("--settings", "--pythonpath"):
        parser.add_argument(option, **hidden)
    for option in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
        parser.add_argument(option, action="store_true", **hidden)
    if may_ask:
        parser.add_argument("--noinput", "--no-input", action="store_true", help="Don't ask.")
    return parser.add_argument


def _allow_options_anywhere(parser: Any) -> None:
    """Before Python 3.12.7, argparse refuses the id in `replay orders --group mail ID`."""
    usual = parser.parse_known_args

    def parse(args: Any = None, namespace: Any = None) -> Any:
        parser.parse_known_args = usual  # The intermixed parser calls it.
        try:
            parsed, left_over = usual(args, namespace)
            if left_over:
                return parser.parse_known_intermixed_args(args, namespace)
            return parsed, []
        finally:
            parser.parse_known_args = parse

    parser.parse_known_args = parse


def table(command: PubSubCommand, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [list(header)] + [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        command.say("  ".join(map(str.ljust, line, widths)).rstrip())


@contextmanager
def while_it_is_read() -> Iterator[None]:
    """End a listing quietly when its reader, such as `head`, has had enough."""
    try:
        yield
    except BrokenPipeError:
        # Otherwise the flush at exit fails too, and says so.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def operator() -> str:
    """Name whoever runs the command, for the record."""
    try:
        return printable(f"{getpass.getuser()} on the command line")
    except (KeyError, OSError):  # A container's user may have no name.
        return "someone on the command line"


def asks(options: Options) -> bool:
    return options.get("interactive", True) and not options["noinput"]


def agrees(command: PubSubCommand, question: str) -> bool:
    command.say(f"{question} [y/N]")
    try:
        return input().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        raise CommandError(CANCELLED) from None
    except (EOFError, RuntimeError):  # Standard input is empty, or closed.
        raise CommandError(
            "There was no answer, so nothing changed. Pass --noinput to skip the question."
        ) from None


def confirm(command: PubSubCommand, options: Options, question: str) -> None:
    if asks(options) and not agrees(command, question):
        raise CommandError(CANCELLED)


def progress(command: PubSubCommand, counts: Iterable[int], expected: int = 0) -> int:
    """Run through the batches, showing the sum after the first few and then once a second."""
    total = 0
    due = 0.0
    try:
        for count in counts:
            total += count
            if total >= 1000 and monotonic() > due:
                share = f" of {expected:,}" if expected >= total else ""
                command.stderr.write(f"{total:,}{share} so far", style_func=str)
                due = monotonic() + 1
    except BrokerError as error:
        text = f"At least {total:,} were done before it stopped. {interruption(error)}"
        raise CommandError(printable(text)) from error
    return total
