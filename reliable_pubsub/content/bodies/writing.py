"""
Writes data as JSON.

Lazy values and subclasses of containers are first replaced with their content. msgspec reads a
dict's or a list's own storage, which a subclass such as Django's ErrorList leaves empty. It would
also silently write NaN and infinity as null.
"""

import copy
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

import msgspec

from ...conf.classes import is_model, is_secret
from . import advice, scalars
from .pydantic_support import dumps, pydantic_models
from .pydantic_support.core_schemas import Key
from .structure import field_names, items, parts, spelt, unwrap_lazy

_SCALARS = frozenset({str, int, bool, type(None), Decimal, UUID, date})
_MOMENTS = (datetime, time)


def _as_scalar(value: Any) -> Any:
    """msgspec and pydantic ask this for subclasses, lazy keys and whatever they don't know."""
    value = unwrap_lazy(value)
    if is_secret(type(value)):
        raise pydantic_models.secret_error()
    return _writable(scalars.as_base(value))


to_json = msgspec.json.Encoder(enc_hook=_as_scalar).encode


def write(data: Any, typed: bool = False) -> bytes:
    """Return a body. Errors name the spot. `typed` means that the data's class will read it."""
    try:
        return to_json(_writable(data, typed))
    except (TypeError, ValueError) as error:
        steps = _steps_to(str(error), data, typed)
        if not steps:
            raise
        cause, _, way_out = str(error).partition(". ")
        raise ValueError(f"{cause} - at `{spelt(steps)}`. {way_out or advice.CONVERT}") from None


def _steps_to(cause: str, value: Any, typed: bool) -> list[Key]:
    """Find the innermost part that raises this error, so that writing need not track its place."""
    value = unwrap_lazy(value)
    candidates = list(parts(value))
    candidates += [(name, None) for name in getattr(type(value), "model_computed_fields", ())]
    for key, part in candidates:
        try:
            if is_model(type(value)):
                to_json(_writable_model(value, typed, include={key}))
            else:
                to_json(_writable(part, typed))
        except (TypeError, ValueError) as error:
            if str(error) == cause:
                return [key, *_steps_to(cause, part, typed)]
    return []


def _writable(value: Any, typed: bool = False) -> Any:
    """Return the value itself if msgspec writes it rightly, and else a copy that it does."""
    kind: Any = type(value)
    if kind is dict or kind is list or kind is tuple:
        return _writable_container(value, typed)
    if isinstance(value, _MOMENTS):
        return scalars.with_writable_offset(value)
    if kind is float and not isfinite(value):
        raise ValueError(f"Out of range float: JSON has no {value}")
    names = field_names(kind)
    if names is not None and not issubclass(kind, dict | list):
        return _writable_record(value, names, typed)
    if issubclass(kind, Enum):
        inner = _writable(value.value, typed)
        return value if inner is value.value else inner
    if issubclass(kind, dict | list | tuple | set | frozenset):
        inside = items(value) if issubclass(kind, dict) else list(value)
        if not inside and (len(value) or names):
            raise TypeError(f"this {kind.__name__} hides its content, and would arrive empty")
        return _writable_container(inside, typed)
    if is_model(kind):
        return _writable_model(value, typed)
    real = unwrap_lazy(value)
    return value if real is value else _writable(real, typed)


def _writable_model(model: Any, typed: bool, **options: Any) -> Any:
    """For a class that will read it back, a model leaves out its computed fields."""
    dumped = pydantic_models.dump(model, _as_scalar, round_trip=typed, **options)
    if not typed:
        dumps.refuse_losses(model, dumped)
    return _writable(dumped)


def _writable_container(container: Any, typed: bool) -> Any:
    """Every publish runs this loop, so it copies nothing until it has to."""
    changed: dict[int, Any] | None = None  # The replacements, by the id() of what they replace.
    is_dict = type(container) is dict
    if is_dict:
        for key in container:
            if type(key) is not str:
                _refuse_lossy_keys(container)
                break
    for item in container.values() if is_dict else container:
        kind = type(item)
        if kind in _SCALARS or (kind is float and isfinite(item)):
            continue
        new = (
            _writable_container(item, typed)
            if kind is dict or kind is list
            else _writable(item, typed)
        )
        if new is not item:
            changed = changed or {}
            changed[id(item)] = new
    if changed is None:
        return container
    if is_dict:
        return {key: changed.get(id(item), item) for key, item in container.items()}
    return [changed.get(id(item), item) for item in container]


def _refuse_lossy_keys(mapping: dict[Any, Any]) -> None:
    """JSON's keys are strings, so of 1 and "1" only the last would arrive."""
    if len(msgspec.json.decode(to_json(dict.fromkeys(mapping)))) < len(mapping):
        raise ValueError("two keys are the same in JSON. Give all the keys one type.")
    if any(isinstance(key, _MOMENTS) and scalars.has_seconds_in_offset(key) for key in mapping):
        raise scalars.offset_error()


def _writable_record(record: Any, names: Sequence[str], typed: bool) -> Any:
    """Change a copy rather than make a dict, so that a Struct keeps its tag and renamed fields."""
    cls: Any = type(record)
    # msgspec writes a pydantic dataclass, and leaves out only what is UNSET.
    excluded = pydantic_models.excluded(cls)
    result = record
    for name in names:
        item = getattr(record, name, None)
        if name in excluded:
            new = msgspec.UNSET
        elif type(item) in _SCALARS:
            continue
        else:
            new = _writable(item, typed)
            if new is item:
                continue
        if result is record:
            result = copy.copy(record)
        _set_even_if_frozen(result, name, new)
    return result


def _set_even_if_frozen(record: Any, name: str, value: Any) -> None:
    if isinstance(record, msgspec.Struct):
        msgspec.structs.force_setattr(record, name, value)
    else:
        object.__setattr__(record, name, value)
