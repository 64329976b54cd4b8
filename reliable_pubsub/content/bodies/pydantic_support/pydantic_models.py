"""Writes and reads pydantic models by their own rules."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from msgspec import ValidationError

from ....conf import classes
from .. import advice


def dump(model: Any, fallback: Callable[[Any], Any], **options: Any) -> Any:
    """Return JSON's types, not its bytes: in those, pydantic would turn NaN into null."""
    try:
        # A warning would quote the value, which may be a secret.
        return model.model_dump(
            mode="json", by_alias=True, fallback=fallback, warnings=False, **options
        )
    except UnicodeDecodeError:
        raise ValueError(f"these bytes are not UTF-8. {advice.BYTES}") from None


def secret_error() -> TypeError:
    return TypeError(f"a secret is never sent by accident. {advice.SECRET}")


def field_names(cls: type) -> Collection[str]:
    """Return the fields of a model, or of a dataclass inside one."""
    return getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", ())


def attributes(record: Any) -> dict[str, Any]:
    """Return the values in a model, its extras included, or in a dataclass."""
    names = field_names(type(record))
    if not classes.is_model(type(record)):
        return {name: getattr(record, name, None) for name in names}
    # getattr() would warn of a deprecated field.
    return {name: vars(record).get(name) for name in names} | (record.model_extra or {})


@lru_cache(maxsize=1024)
def written_keys(cls: type) -> dict[str, str]:
    fields = getattr(cls, "__pydantic_fields__", {})
    computed = getattr(cls, "model_computed_fields", {})
    keys = {name: each.serialization_alias or name for name, each in fields.items()}
    return keys | {name: each.alias or name for name, each in computed.items()}


@lru_cache(maxsize=1024)
def excluded(cls: type) -> frozenset[str]:
    """Return the fields that have exclude=True."""
    fields = getattr(cls, "__pydantic_fields__", {})
    return frozenset(name for name, each in fields.items() if each.exclude)


def reads_by_name(model: type) -> bool:
    """A field that has only a validation_alias is written under its name."""
    return bool(classes.one_way_fields(model))


@lru_cache(maxsize=4096)
def reader(cls: Any, strict: bool) -> Callable[[bytes], Any]:
    from pydantic import ValidationError as PydanticError

    by_name = True if reads_by_name(cls) else None
    # None leaves it to the model. JSON mode, since a strict model takes dates from no other.
    strictness = None if strict else False
    validate = cls.model_validate_json

    def read(body: bytes) -> Any:
        try:
            return validate(body, strict=strictness, by_alias=True, by_name=by_name)
        except PydanticError as error:
            raise explained(error, "$") from None

    return read


def explained(error: Any, path: str) -> ValidationError:
    """Say what pydantic found first, as msgspec would."""
    first = error.errors()[0]
    path += "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    return ValidationError(f"{first['msg']} - at `{path}`")
