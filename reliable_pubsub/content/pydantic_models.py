"""Writes and reads pydantic models by their own rules. pydantic is imported only if one is used."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import Any

from msgspec import ValidationError

from ..conf import classes
from . import advice


def dump(model: Any, fallback: Callable[[Any], Any], **options: Any) -> Any:
    """Return JSON's types, not its bytes: in those, pydantic would turn NaN into null."""
    try:
        # A warning would quote the value, which may be a secret.
        return model.model_dump(
            mode="json", by_alias=True, fallback=fallback, warnings=False, **options
        )
    except UnicodeDecodeError:
        raise ValueError(f"these bytes are not UTF-8. {advice.BYTES}") from None


def refuse_stand_ins(value: Any, dumped: Any) -> None:
    """pydantic writes asterisks for a secret, and None for NaN in a field of no type."""
    cls: Any = type(value)
    if cls is str or cls is int or value is None:
        return
    if isinstance(value, float):
        if dumped is None and not isfinite(value):
            raise ValueError(f"Out of range float: JSON has no {value}")
    elif classes.is_secret(cls):
        if dumped == str(value) != value.get_secret_value():
            raise secret_error()
    elif getattr(cls, "__pydantic_root_model__", False):
        refuse_stand_ins(value.root, dumped)
    elif isinstance(dumped, list) and isinstance(value, list | tuple | set | frozenset | deque):
        for part, written in zip(value, dumped, strict=False):
            refuse_stand_ins(part, written)
    elif isinstance(dumped, dict) and isinstance(value, dict):
        for part, written in zip(value.values(), dumped.values(), strict=False):
            refuse_stand_ins(part, written)
    elif isinstance(dumped, dict):
        keys = _written_keys(cls)
        for name, part in attributes(value).items():
            if (key := keys.get(name, name)) in dumped:
                refuse_stand_ins(part, dumped[key])


def secret_error() -> TypeError:
    return TypeError(f"a secret is never sent by accident. {advice.SECRET}")


def attributes(record: Any) -> dict[str, Any]:
    """Return the values in a model, its extras included, or in a dataclass."""
    if classes.is_model(type(record)):
        return {**vars(record), **(record.model_extra or {})}
    names = getattr(record, "__dataclass_fields__", ())
    return {name: getattr(record, name, None) for name in names}


@lru_cache(maxsize=1024)
def _written_keys(cls: type) -> dict[str, str]:
    fields = getattr(cls, "__pydantic_fields__", {})
    return {name: each.serialization_alias or name for name, each in fields.items()}


@lru_cache(maxsize=1024)
def excluded(cls: type) -> dict[str, Any]:
    """Return the fields that have exclude=True, by name."""
    fields = getattr(cls, "__pydantic_fields__", {})
    return {name: each for name, each in fields.items() if each.exclude}


def reads_by_name(model: type) -> bool:
    """A field that has only a validation_alias is written under its name."""
    return any(each.written_as == each.attribute for _, each in classes.one_way_fields(model))


@lru_cache(maxsize=4096)
def reader(cls: Any, strict: bool) -> Callable[[bytes], Any]:
    from pydantic import ValidationError as PydanticError

    by_name = True if reads_by_name(cls) else None
    # None leaves it to the model. JSON mode, since a strict model takes dates from no other.
    mode, validate = None if strict else False, cls.model_validate_json

    def read(body: bytes) -> Any:
        try:
            return validate(body, strict=mode, by_alias=True, by_name=by_name)
        except PydanticError as error:
            raise explained(error, "$") from None

    return read


def explained(error: Any, path: str) -> ValidationError:
    """Say what pydantic found first, as msgspec would."""
    first = error.errors()[0]
    path += "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    return ValidationError(f"{first['msg']} - at `{path}`")
