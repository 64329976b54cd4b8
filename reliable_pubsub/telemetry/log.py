"""The app's logger, and the escaping that keeps users' text from acting on a terminal."""

import logging
import textwrap
import traceback
from collections.abc import Collection
from typing import Any

from ..conf import get_config

logger = logging.getLogger("reliable_pubsub")


def printable(text: str, *, lines: bool = False) -> str:
    """Escape control characters; with `lines`, all but the line feed."""
    if lines:
        return "\n".join(map(printable, text.split("\n")))
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    """Name an exception and its text, even if its __str__() is broken."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.removeprefix(f"{type(error).__module__}.")


def brief(text: str, limit: int = 1000) -> str:
    """Make an error's text fit to store: valid UTF-8, and cut in the middle if it is long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def about(
    channel: str | None = None,
    message_id: str | None = None,
    attempt: int | None = None,
    group: str | None = None,
) -> Any:
    """Return the fields of a log record."""
    group = group or get_config().group
    return {"channel": channel, "group": group, "message_id": message_id, "attempt": attempt}


class Outage:
    """
    Logs a trouble when it starts and when it ends, and not at each try in between.

    It may have several parts, such as channels, and lasts until all of them work again.
    """

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.failing: set[object] = set()

    def failed(self, error: object, part: object = None) -> None:
        first = not self.failing
        self.failing.add(part)
        if first:
            logger.error("%s: %s. Will keep trying.", self.subject, str(error).rstrip("."))

    def ended(self, part: object = None) -> None:
        if part in self.failing:
            self.failing.discard(part)
            if not self.failing:
                logger.info("%s: working again.", self.subject)

    def keep_only(self, parts: Collection[object]) -> None:
        for part in self.failing.difference(parts):
            self.ended(part)


class Lines:
    """A log argument that keeps its line breaks."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return "\n" + _indented(self._text)


def _prepare(record: logging.LogRecord) -> bool:
    """Make a record safe for any handler. Indenting keeps a traceback from forging log lines."""
    for name, value in about().items():  # A format that names a field must work on every record.
        vars(record).setdefault(name, value)
    if isinstance(record.args, tuple):
        record.args = tuple(
            printable(str(arg)) if isinstance(arg, str | BaseException) else arg
            for arg in record.args
        )
    if record.exc_info and record.exc_info[1]:
        record.exc_text = _indented("".join(traceback.format_exception(record.exc_info[1])))
    return True


def _indented(text: str) -> str:
    return textwrap.indent(printable(text.rstrip(), lines=True), "  ")


logger.addFilter(_prepare)


def log_recovered(channel: str, count: int, reason: str) -> None:
    if count:
        plural = "" if count == 1 else "s"
        text = "Recovered %d message%s on %s (%s)."
        logger.info(text, count, plural, channel, reason, extra=about(channel))
