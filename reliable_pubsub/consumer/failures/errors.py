"""The exceptions that the consumer itself gives a message, and the kinds that all fall into."""

from ...db import isolation
from ...db.processed import LogUnavailable
from ...exceptions import Pause, Reject, Retry


class Unreadable(Exception):
    """The body can't be turned into data."""


class Crashed(Exception):
    """The process died while it ran this message alone."""


class HandlerTimeout(Exception):
    """The receivers ran past HANDLER_TIMEOUT."""


class ReceiverGone(Exception):
    """No consumer has the receiver that has yet to handle the message."""


class UnlistedEvent(Exception):
    """No consumer has come to list the message's type in its EVENTS."""


class NoReceiver(Exception):
    """The group's last receiver on the channel has been disconnected."""


class DatabaseDown(Exception):
    """A receiver failed, and its database can't be reached."""


# These make a dead letter at once.
FINAL = (Reject, Unreadable, Crashed, ReceiverGone, UnlistedEvent)
# These are no fault of the message, so they cost it no attempt.
OUTAGES = (NoReceiver, DatabaseDown, LogUnavailable)


def chosen_delay(exception: BaseException) -> float | None:
    """Return the seconds after which the receiver has asked to get the message again, if so."""
    return exception.after if isinstance(exception, Retry) else None


def suggests_outage(exception: BaseException) -> bool:
    """Tell whether a receiver failed without saying what should become of the message."""
    return chosen_delay(exception) is None and not isinstance(exception, (Pause, *FINAL))


def is_conflict(exception: BaseException) -> bool:
    """Tell whether the database ended a transaction in favour of another, and asks for a rerun."""
    return suggests_outage(exception) and isolation.is_conflict(exception)
