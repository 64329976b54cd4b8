"""Looks inside any value that may be published: a lazy one, a container, or a class with fields."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from django.utils.functional import LazyObject, Promise

from ...conf.classes import is_model
from ...runtime import private
from .pydantic_support import pydantic_models
from .pydantic_support.core_schemas import Key


def unwrap_lazy(value: Any) -> Any:
    """Return what a lazy value stands for, and any other value as it is."""
    kind = type(value)  # A LazyObject answers isinstance() for what it wraps.
    if issubclass(kind, LazyObject):
        return unwrap_lazy(private.wrapped(value))
    if issubclass(kind, Promise):
        return unwrap_lazy(private.evaluated(value))
    return value


def spelt(steps: Iterable[Key]) -> str:
    """Name a place in a body as msgspec's errors do: `$.lines[0].price`."""
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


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


def items(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a plain dict of all that a mapping holds, wherever its class keeps that."""
    kind: Any = type(mapping)
    if hasattr(kind, "getlist") and hasattr(kind, "lists"):
        return dict(kind.lists(mapping))  # A QueryDict's items() has one value for each key.
    if kind.items is dict.items and kind.__iter__ is not dict.__iter__:
        return {key: mapping[key] for key in mapping}
    return dict(mapping.items())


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
    """Tell whether this is a class with fields, which is written as a JSON object."""
    return field_names(kind) is not None or is_model(kind)
