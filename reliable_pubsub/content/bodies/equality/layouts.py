"""The fields that a class has, and how a reader fills them from the keys of a JSON object."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from ....conf import classes
from ..pydantic_support import core_schemas, pydantic_models
from ..pydantic_support.core_schemas import Slot
from ..structure import field_names, is_record

_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str, bytes, bytearray, int, float, Decimal)


class Fields(NamedTuple):
    keys: dict[str, str]  # For each attribute, what errors call it.
    value_of: Callable[[Any, str, Any], Any]  # As getattr().
    is_model: bool


@lru_cache(maxsize=4096)
def fields_of(cls: Any) -> Fields | None:
    """Return None for a class whose instances have no fields."""
    if classes.is_model(cls):
        return Fields({name: name for name in cls.__pydantic_fields__}, _stored_value, True)
    names = field_names(cls)
    if names is None:
        return None
    keys = getattr(cls, "__struct_encode_fields__", names)
    return Fields(dict(zip(names, keys, strict=True)), getattr, False)


def _stored_value(model: Any, name: str, default: Any) -> Any:
    return model.__dict__.get(name, default)  # getattr() would warn of a deprecated field.


class Layout(NamedTuple):
    fields: Fields
    slots: list[Slot]
    made_up: frozenset[str]  # The fields whose defaults may differ from one reading to the next.
    computed: dict[str, str]  # A model's computed fields, by their keys.
    tag_field: str | None


@lru_cache(maxsize=4096)
def of(cls: Any, model: type | None) -> Layout:
    """`model` is the outermost pydantic model around the class. Without one, msgspec reads it."""
    fields = fields_of(cls)
    assert fields is not None
    slots = None
    if model is None and fields.is_model:
        model = cls
    if model:
        slots = core_schemas.of(model).slots(cls, pydantic_models.reads_by_name(model))
    if slots is None:
        slots = _own_slots(cls)
    made_up = [each.attribute for each in slots if not _is_constant(each.factory)]
    computed = getattr(cls, "model_computed_fields", {})
    by_key = {each.alias or name: name for name, each in computed.items()}
    tag_field = cls.__struct_config__.tag_field if issubclass(cls, msgspec.Struct) else None
    return Layout(fields, slots, frozenset(made_up), by_key, tag_field)


def _own_slots(cls: Any) -> list[Slot]:
    rules = getattr(cls, "__pydantic_fields__", {})
    if classes.is_model(cls):
        return [Slot(name, ((name,),), each.default_factory) for name, each in rules.items()]
    slots = []
    for each in getattr(msgspec.inspect.type_info(cls), "fields", ()):
        factory = rules.get(each.name, each).default_factory
        if factory is msgspec.NODEFAULT:
            factory = None
        slots.append(Slot(each.name, ((each.encode_name,),), factory))
    return slots


def _is_constant(factory: Callable[..., Any] | None) -> bool:
    """Judge a default_factory by its code. Two calls prove nothing, as date.today shows."""
    if factory is None or (getattr(factory, "__origin__", factory) in _EMPTY_FACTORIES):
        return True
    if isinstance(factory, type) and is_record(factory):
        return not of(factory, None).made_up
    # A function that names nothing outside itself, such as `lambda: ["a"]`, is a literal.
    code = getattr(factory, "__code__", None)
    if code is None or code.co_names or code.co_freevars or getattr(factory, "__defaults__", None):
        return False
    return not any(isinstance(each, type(code)) for each in code.co_consts)
