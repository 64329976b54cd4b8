"""What the commands share: errors as sentences, and logging to the terminal."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import Error as DatabaseError

from ..exceptions import BrokerError, OperationError, PublishError
from ..telemetry.log import logger, printable
from . import startup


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
    """Show the errors that an operator can mend as a sentence, without a traceback."""
    try:
        yield
    except (BrokerError, OperationError, PublishError, ImproperlyConfigured) as error:
        text = str(error)
        sentence = text if text.endswith("?") else f"{text.rstrip('.')}."
        raise CommandError(printable(sentence)) from error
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
