"""An object's key, as the JSON array that a trigger writes, and as the values that Django uses."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone

Key = tuple[Any, ...]

# Every database writes these into JSON exactly.
_SUPPORTED = (
    *("AutoField", "IntegerField", "CharField", "SlugField", "TextField", "UUIDField"),
    *("DateField", "DateTimeField", "BooleanField"),
)
_PLAIN = (str, int, float, type(None), Decimal, UUID, date, time, timedelta, bytes, list, dict)


def fields_of(model: Any, via: str = "") -> list[Any]:
    return list(model._meta.pk_fields) if via in ("", "pk") else [model._meta.get_field(via)]


def require_supported(fields: Iterable[Any]) -> None:
    for field in fields:
        while field.is_relation:
            field = field.target_field
        if not field.get_internal_type().endswith(_SUPPORTED):
            raise ValueError(
                f"has a {field.get_internal_type()} in its key, {field.name!r}. A key must be made "
                "of whole numbers, text, UUIDs, booleans, dates or datetimes."
            )


def read(connection: Any, fields: Sequence[Any], text: str) -> Key | None:
    """Return None if it names no object: a column was empty, or a migration changed the key."""
    values = json.loads(text)
    try:
        is_whole = len(values) == len(fields) and None not in values
        return of(connection, fields, values) if is_whole else None
    except ValidationError:
        return None


def of(connection: Any, fields: Sequence[Any], values: Iterable[Any]) -> Key:
    """Two keys of one object are equal, whether they come from a trigger or from a query."""
    pairs = zip(fields, values, strict=True)
    return tuple([_in_utc(connection, field.to_python(value)) for field, value in pairs])


def _in_utc(connection: Any, value: Any) -> Any:
    if not isinstance(value, datetime):
        return value
    if not settings.USE_TZ:
        is_naive = timezone.is_naive(value)
        return value if is_naive else timezone.make_naive(value, timezone.get_default_timezone())
    return value.replace(tzinfo=value.tzinfo or connection.timezone).astimezone(UTC)


def write(fields: Sequence[Any], values: Iterable[Any]) -> str:
    return msgspec.json.encode(list(map(plain, fields, values))).decode()


def as_pk(key: Sequence[Any]) -> Any:
    return key[0] if len(key) == 1 else key


def plain(field: Any, value: Any) -> Any:
    """A field's own type of value, such as a phone number, is sent as the field would store it."""
    if isinstance(value, _PLAIN):
        return value
    return bytes(value) if isinstance(value, memoryview) else field.get_prep_value(value)
