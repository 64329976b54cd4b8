"""What the commands share: errors as sentences, logging to the terminal, argument types."""

import argparse
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import Error as DatabaseError

from ..exceptions import LONGEST_DURATION, BrokerError, OperationError, PublishError
from ..telemetry.log import logger, printable
from . import startup

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class PubSubCommand(BaseCommand):
    def create_parser(self, *args: Any, **kwargs: Any) -> Any:
        self._parser = super().create_parser(*args, **kwargs)
        return self._parser

    def execute(self, *args: Any, **options: Any) -> Any:
        startup.obey_sigterm_as_pid_1()  # Under call_command(), this is the first chance.
        _read_keywords(self._parser, options)
        with _logging(options.get("stderr"), options["verbosity"]), as_sentences():
            return super().execute(*args, **options)

    def get_check_kwargs(self, options: Any) -> Any:
        # From Django 6.1, checks connect to every database, and ours may be down or not needed.
        return super().get_check_kwargs(options) | {"databases": []}

    def say(self, text: str) -> None:
        self.stdout.write(printable(text))
        self.stdout.flush()


def _read_keywords(parser: argparse.ArgumentParser, options: dict[str, Any]) -> None:
    """Read call_command()'s keywords as if they were typed, since argparse never sees them."""
    for action in parser._actions:
        value = options.get(action.dest)
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                _read_keywords(each, options)
        elif isinstance(action.default, list) and isinstance(value, str):
            options[action.dest] = [value]
        elif callable(action.type) and isinstance(value, str | int | float | timedelta):
            text = f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)
            try:
                options[action.dest] = action.type(text)
            except argparse.ArgumentTypeError as error:
                raise CommandError(f"{action.dest}: {error}.") from error


@contextmanager
def as_sentences() -> Iterator[None]:
    try:
        yield
    except (BrokerError, OperationError, PublishError, ImproperlyConfigured) as error:
        raise CommandError(
            printable(str(error).rstrip(".") + "." * (str(error)[-1:] != "?"))
        ) from error
    except DatabaseError as error:
        raise CommandError(printable(f"The database failed: {error}")) from error


@contextmanager
def _logging(stream: Any, verbosity: int) -> Iterator[None]:
    """Show our log, unless the project's LOGGING has already decided where it goes."""
    level = logger.level
    if verbosity != 1 or not level:
        logger.setLevel([logging.WARNING, logging.INFO, logging.DEBUG][min(verbosity, 2)])
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def seconds(text: str) -> float:
    """Read a duration such as 90, 1.5s, 15m, 12h, 30d or "2 weeks"."""
    units = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?"
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) *({units})?", text.strip().lower())
    value = float(match[1]) * UNITS[(match[2] or "s")[0]] if match else None
    if value is None or value > LONGEST_DURATION:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 15m, 12h or 30d")
    return value


def size(text: str) -> int:
    """Read bytes, or a size such as 512M, 1.5GB or 512MiB. Like Docker's, each unit is binary."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) *(?:([kmgt])i?)?b?", text.strip().lower())
    if not match or not (value := int(float(match[1]) * SIZE_UNITS[match[2] or ""])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512M or 1.5GB")
    return value


def whole_number(least: int, most: int) -> Any:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most:,}")
        return int(text)

    return read
