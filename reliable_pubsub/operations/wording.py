"""How the commands and the admin put counts, times and bodies into words."""

from collections.abc import Iterable
from datetime import datetime

from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from ..broker.dead import Unsure
from ..exceptions import BrokerError


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"


def pause_end(seconds_left: float | None) -> str:
    return "with no end" if seconds_left is None else f"for another {age(seconds_left)}"


def blocked_keys(count: int, parked_by_key: Iterable[tuple[str, int]]) -> str:
    named = ", ".join(f"{key!r} ({parked:,} behind it)" for key, parked in parked_by_key)
    return f"{counted(count, 'key')} blocked by a failing message: {named}"


def size(count: int) -> str:
    return filesizeformat(count).replace("\xa0", " ")


def when(time: datetime | None) -> str:
    """The one format for times, in the current time zone."""
    if time is None:
        return "-"
    if timezone.is_naive(time):
        time = timezone.make_aware(time, timezone.get_default_timezone())
    return f"{timezone.localtime(time):%Y-%m-%d %H:%M:%S %Z}"


def body_text(body: bytes) -> str:
    return body.decode(errors="backslashreplace")


def redis_failure(error: Exception) -> str:
    text = str(error).rstrip(".")
    return text if text.startswith("Redis ") else f"Redis is unreachable or unusable: {text}"


def interruption(error: BrokerError) -> str:
    """Say why an action on many messages has stopped, and what is unsure."""
    text = f"{redis_failure(error)}."
    if isinstance(error, Unsure):
        return f"{text} It is unsure whether {error.messages:,} more were done."
    return text
