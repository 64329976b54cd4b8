"""
Finds what a pydantic model's dump has lost, where no class will read the dump back.

pydantic writes asterisks for a secret, None for NaN in a field of no type, and only the declared
class's fields for a subclass. It also rounds a time's offset. It says nothing of any of them.
"""

from collections import deque
from collections.abc import Container
from datetime import datetime, time
from math import isfinite
from typing import Any

from ....conf import classes
from .. import advice, scalars
from . import core_schemas, pydantic_models

_MASK = "**********"


def refuse_losses(model: Any, dumped: Any) -> None:
    cls: Any = type(model)
    schema = core_schemas.of(cls)
    if schema.has_times or not schema.is_flat_and_typed:
        _check(model, dumped, schema.classes)


def _check(value: Any, dumped: Any, declared: Container[type]) -> None:
    cls: Any = type(value)
    if cls is str or cls is int or value is None:
        return
    if isinstance(value, float):
        if dumped is None and not isfinite(value):
            raise ValueError(f"Out of range float: JSON has no {value}")
    elif isinstance(value, datetime | time):
        if scalars.has_seconds_in_offset(value):
            raise scalars.offset_error()
    elif classes.is_secret(cls):
        if dumped in (_MASK, str(value)) and dumped != value.get_secret_value():
            raise pydantic_models.secret_error()
    elif getattr(cls, "__pydantic_root_model__", False):
        _check(value.root, dumped, declared)
    else:
        _check_parts(value, dumped, declared)


def _check_parts(value: Any, dumped: Any, declared: Container[type]) -> None:
    if isinstance(dumped, list) and isinstance(value, list | tuple | set | frozenset | deque):
        for part, written in zip(value, dumped, strict=False):
            _check(part, written, declared)
    elif isinstance(dumped, dict) and isinstance(value, dict):
        for pair, written_pair in zip(value.items(), dumped.items(), strict=False):
            _check(pair, list(written_pair), declared)
    elif isinstance(dumped, dict):
        _check_record(value, dumped, declared)


def _check_record(record: Any, dumped: dict[str, Any], declared: Container[type]) -> None:
    cls: Any = type(record)
    keys = pydantic_models.written_keys(cls)
    for name, part in pydantic_models.attributes(record).items():
        key = keys.get(name, name)
        if key in dumped:
            _check(part, dumped[key], declared)
        elif _is_dropped(cls, name, declared):
            raise ValueError(f"{cls.__name__}.{name} would be left out. {advice.SUBCLASS}")
    for name in getattr(cls, "model_computed_fields", ()):
        if dumped.get(keys[name]) == _MASK:  # Only then, since computing it may be costly.
            _check(getattr(record, name), _MASK, declared)


def _is_dropped(cls: Any, name: str, declared: Container[type]) -> bool:
    """Tell whether a field is missing because a base class's serializer doesn't know it."""
    if cls in declared or name in pydantic_models.excluded(cls):
        return False
    base = next((each for each in cls.__mro__ if each in declared), None)
    return base is not None and name not in pydantic_models.field_names(base)
