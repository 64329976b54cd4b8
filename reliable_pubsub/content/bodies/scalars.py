"""
Makes a single value fit for JSON.

A subclass of a type that JSON can hold, such as freezegun's datetime, is turned into that type.
"""

from collections.abc import Callable
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any

# By name, because freezegun replaces every module's own `datetime` and `date`.
# Each function takes the base class and the value.
_COPIERS: dict[str, Callable[[Any, Any], Any]] = {
    "builtins.str": lambda base, value: base.__str__(value),
    "builtins.int": lambda base, value: base.__int__(value),
    "builtins.float": lambda base, value: base.__float__(value),
    "builtins.bytes": lambda base, value: base(memoryview(value)),
    "decimal.Decimal": lambda base, value: base(value),
    "uuid.UUID": lambda base, value: base(int=value.int),
    "datetime.datetime": lambda base, value: base.combine(base.date(value), base.timetz(value)),
    "datetime.date": lambda base, value: base(value.year, value.month, value.day),
    "datetime.time": lambda base, value: base(
        value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold
    ),
    "datetime.timedelta": lambda base, value: base.__pos__(value),
}


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


@lru_cache(maxsize=1024)
def base_of(cls: type) -> type | None:
    """Return the supported type that a class is or extends, if there is one."""
    return next((each for each in cls.__mro__ if _name(each) in _COPIERS), None)


def as_base(value: Any) -> Any:
    """Raise TypeError for a value that is no scalar, or that holds more than its base can."""
    cls: Any = type(value)
    base = base_of(cls)
    if base is None:
        raise TypeError(f"JSON can't hold a {cls.__name__}")
    copy = _COPIERS[_name(base)](base, value)
    is_nan = copy != copy
    if value != copy and not is_nan:  # Such as the nanoseconds of pandas' times.
        raise TypeError(f"this {cls.__name__} holds more than a {base.__name__} can")
    return copy


def has_seconds_in_offset(moment: datetime | time) -> bool:
    """
    Many zones' offsets had seconds until the twentieth century.

    RFC 3339 has no place for them, so msgspec and pydantic round the offset, which moves the time.
    """
    offset = moment.utcoffset()
    return bool(offset and offset.seconds % 60)


def offset_error() -> ValueError:
    return ValueError("its offset from UTC has seconds, which JSON would lose. Convert it to UTC.")


def with_writable_offset(moment: datetime | time) -> datetime | time:
    """Return the same instant, in UTC if its own offset can't be written."""
    if not has_seconds_in_offset(moment):
        return moment
    if isinstance(moment, time):
        raise offset_error()
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise offset_error() from None
