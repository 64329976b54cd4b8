"""The errors that callers catch, and those that receivers raise."""

import math
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

from django.core.exceptions import BadRequest

LONGEST_DURATION = timedelta(days=3650).total_seconds()


class PublishError(Exception):
    """A message was refused. `accepted` counts the items of a `publish_many()` before it."""

    accepted = 0


class InvalidMessage(PublishError, ValueError):
    """The message or its channel is wrong, so trying again won't help."""


class BacklogFull(PublishError):
    """The channel is at MAX_BACKLOG. `group` is furthest behind; None if there is no group."""

    group: str | None = None


class PublishUncertain(PublishError):
    """
    The messages with these `ids` may have been stored.

    Publishing them again with the same ids within two minutes makes no duplicates.
    """

    ids: Sequence[str] = ()

    @property
    def id(self) -> str:
        return self.ids[0]


class Missed(Exception):
    """A listener can't get some messages. It goes on from `cursor`, if it is asked again."""

    def __init__(self, text: str = "", cursor: str = "") -> None:
        super().__init__(text)
        self.cursor = cursor


class InvalidCursor(BadRequest, ValueError):
    """`after` is not a cursor of the channel. A view that lets it through answers with 400."""


class Reject(Exception):
    """Raised by a receiver to make the message a dead letter now."""

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason)
        self.reason = reason


class Retry(Exception):
    """Raised by a receiver to run again after a delay of its choice. It counts as an attempt."""

    after: float | None = None

    def __init__(self, after: float | timedelta | None = None) -> None:
        self.after = None if after is None else _seconds("Retry", after)
        super().__init__(self.after)

    def __str__(self) -> str:
        if self.args != (self.after,):  # A subclass has given it a text.
            return super().__str__()
        text = "asked for the usual wait"
        if self.after is not None:
            text = f"asked to wait {self.after:.10g} s"
        cause = self.__cause__ or (None if self.__suppress_context__ else self.__context__)
        if cause is None or isinstance(cause, Retry):
            return text
        return f"{text}, because of {type(cause).__name__}: {cause}".removesuffix(": ")


class Pause(Exception):
    """Raised by a receiver to pause its group on the channel. The message then runs again."""

    def __init__(self, after: float | timedelta) -> None:
        self.after = _seconds("Pause", after)
        super().__init__(self.after)


def seconds_in(duration: object) -> float | None:
    """Return None unless it is a timedelta or a finite number."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    seconds = float(duration) if isinstance(duration, Decimal) else duration
    if isinstance(seconds, int | float) and not isinstance(seconds, bool):
        return seconds if -math.inf < seconds < math.inf else None
    return None


def _seconds(kind: str, after: object) -> float:
    seconds = seconds_in(after)
    if seconds is None or not 0 <= seconds <= LONGEST_DURATION:
        raise ValueError(f"{kind}(after=...) takes 0 s to ten years, not {after!r}.")
    return seconds


class OperationError(Exception):
    """An operator asked for something that can't be done."""


class BrokerError(Exception):
    """A command to Redis failed. If `uncertain`, it may have taken effect nevertheless."""

    uncertain = False


class Unavailable(BrokerError):
    """Redis can't be reached, or can't serve just now."""


class Refused(BrokerError):
    """Redis answered with an error that trying again at once won't cure."""
