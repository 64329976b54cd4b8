"""
Replaces lazy values and subclasses of containers with their content, ahead of msgspec.

msgspec reads a dict's or a list's own storage, which a subclass such as Django's ErrorList leaves
empty. It also writes NaN and infinity as null, without a word.
"""

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from math import isfinite
from typing import Any
from uuid import UUID

import msgspec
from django.utils.functional import LazyObject, Promise

from ..conf.classes import is_model, is_secret
from ..runtime import private
from . import advice, dumps, pydantic_models, scalars
from .core_schemas import Key

_SCALARS = frozenset({str, int, bool, type(None), Decimal, UUID, datetime, date})


def forced(value: Any) -> Any:
    """Return what a lazy value stands for, and any other value as it is."""
    kind = type(value)  # A LazyObject answers isinstance() for what it wraps.
    if issubclass(kind, LazyObject):
        return forced(private.wrapped(value))
    return forced(private.evaluated(value)) if issubclass(kind, Promise) else value


def _as_scalar(value: Any) -> Any:
    """msgspec and pydantic ask this for subclasses, lazy keys and whatever they don't know."""
    if is_secret(type(value := forced(value))):
        raise pydantic_models.secret_error()
    return content(scalars.as_base(value))


to_json = msgspec.json.Encoder(enc_hook=_as_scalar).encode


def write(data: Any, typed: bool = False) -> bytes:
    """Return a body. Errors name the spot. `typed` means that the data's class will read it."""
    try:
        return to_json(content(data, typed))
    except (TypeError, ValueError) as error:
        if not (steps := _steps_to(str(error), data, typed)):
            raise
        cause, _, way_out = str(error).partition(". ")
        raise ValueError(f"{cause} - at `{spelt(steps)}`. {way_out or advice.CONVERT}") from None


def spelt(steps: Iterable[Key]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def _steps_to(cause: str, value: Any, typed: bool) -> list[Key]:
    """Find the innermost part that fails alike, so that writing need not keep track of it."""
    value = forced(value)
    computed = dict.fromkeys(getattr(type(value), "model_computed_fields", ()))
    for key, part in (*parts(value), *computed.items()):
        try:
            if is_model(type(value)):
                to_json(_of_model(value, typed, include={key}))
            else:
                to_json(content(part, typed))
        except (TypeError, ValueError) as error:
            if str(error) == cause:
                return [key, *_steps_to(cause, part, typed)]
    return []


def parts(value: Any) -> Iterable[tuple[Key, Any]]:
    """Return what a value contains, each part with its key or index."""
    if isinstance(value, dict):
        return [(str(key), part) for key, part in items(value).items()]
    if isinstance(value, list | tuple | set | frozenset):
        return enumerate(value)
    cls: Any = type(value)
    if is_model(cls):
        return pydantic_models.attributes(value).items()
    names = field_names(cls) or ()
    keys = getattr(cls, "__struct_encode_fields__", names)
    return zip(keys, [getattr(value, name, None) for name in names], strict=True)


@lru_cache(maxsize=1024)
def field_names(kind: type) -> Sequence[str] | None:
    """Return the attributes of a Struct, a dataclass or an attrs class; for any other, None."""
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind)]
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return [each.name for each in attributes if not each.name.startswith("_")]
    return None


def is_record(kind: type) -> bool:
    return field_names(kind) is not None or is_model(kind)


def content(value: Any, typed: bool = False) -> Any:
    """Return the value itself if msgspec writes it rightly, and else a copy that it does."""
    kind: Any = type(value)
    if kind is dict or kind is list or kind is tuple:
        return _of_container(value, typed)
    if kind is float and not isfinite(value):
        raise ValueError(f"Out of range float: JSON has no {value}")
    if (names := field_names(kind)) is not None and not issubclass(kind, dict | list):
        return _of_record(value, names, typed)
    if issubclass(kind, Enum):
        return value if (real := content(value.value, typed)) is value.value else real
    if issubclass(kind, dict | list | tuple | set | frozenset):
        inside = items(value) if issubclass(kind, dict) else list(value)
        if not inside and (len(value) or names):
            raise TypeError(f"this {kind.__name__} hides its content, and would arrive empty")
        return _of_container(inside, typed)
    if is_model(kind):
        return _of_model(value, typed)
    return value if (real := forced(value)) is value else content(real, typed)


def _of_model(model: Any, typed: bool, **options: Any) -> Any:
    """For a class that will read it back, a model leaves out its computed fields."""
    dumped = pydantic_models.dump(model, _as_scalar, round_trip=typed, **options)
    if not typed:
        dumps.refuse_losses(model, dumped)
    return content(dumped)


def _of_container(container: Any, typed: bool) -> Any:
    """Every publish runs this loop, so it copies nothing until it has to."""
    changed: dict[int, Any] | None = None
    if is_dict := type(container) is dict:
        for key in container:
            if type(key) is not str:
                _refuse_keys_spelt_alike(container)
                break
    for item in container.values() if is_dict else container:
        if (kind := type(item)) in _SCALARS or (kind is float and isfinite(item)):
            continue
        new = _of_container(item, typed) if kind is dict or kind is list else content(item, typed)
        if new is not item:
            changed = changed or {}
            changed[id(item)] = new
    if changed is None:
        return container
    if is_dict:
        return {key: changed.get(id(item), item) for key, item in container.items()}
    return [changed.get(id(item), item) for item in container]


def _refuse_keys_spelt_alike(mapping: dict[Any, Any]) -> None:
    """JSON's keys are strings, so of 1 and "1" only the last would arrive."""
    if len(msgspec.json.decode(to_json(dict.fromkeys(mapping)))) < len(mapping):
        raise ValueError("two keys are the same in JSON. Give all the keys one type.")


def _of_record(record: Any, names: Sequence[str], typed: bool) -> Any:
    """Change a copy rather than make a dict, so that a Struct keeps its tag and renamed fields."""
    cls: Any = type(record)
    # msgspec writes a pydantic dataclass, and leaves out only what is UNSET.
    excluded = pydantic_models.excluded(cls)
    result = record
    for name in names:
        item = getattr(record, name, None)
        if name in excluded:
            new = msgspec.UNSET
        elif type(item) in _SCALARS or (new := content(item, typed)) is item:
            continue
        if result is record:
            result = copy.copy(record)
        is_struct = isinstance(record, msgspec.Struct)  # Either kind may be frozen.
        (msgspec.structs.force_setattr if is_struct else object.__setattr__)(result, name, new)
    return result


def items(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    kind: Any = type(mapping)
    if hasattr(kind, "getlist") and hasattr(kind, "lists"):
        return dict(kind.lists(mapping))  # A QueryDict's items() has one value for each key.
    if kind.items is dict.items and kind.__iter__ is not dict.__iter__:
        return {key: mapping[key] for key in mapping}
    return dict(mapping.items())
