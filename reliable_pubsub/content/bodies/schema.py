"""What a SCHEMA needs beyond msgspec: Django's times, and pydantic's rules and decimals."""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any

import msgspec
from django.utils.dateparse import parse_datetime
from msgspec import Raw, ValidationError
from msgspec import inspect as types

from ...conf.classes import is_model, models_in, types_within
from .pydantic_support import core_schemas
from .pydantic_support.core_schemas import Key, Path
from .pydantic_support.pydantic_models import explained
from .scalars import has_seconds_in_offset
from .structure import parts
from .unreadable import quote

_TIMES = (types.DateTimeType, types.TimeType)
_read_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str).decode


class Schema:
    def __init__(self, cls: type) -> None:
        self._kinds = _choices(types.type_info(cls))
        every = [*self._kinds, *types_within(self._kinds[0], {})]
        self.has_times = any(isinstance(kind, _TIMES) for kind in every)
        records = [_class(kind) for kind in _records(every)]
        models = [core_schemas.of(each) for each in models_in(cls)]
        dataclass_rules = [core_schemas.of(each) for each in records if _is_pydantic(each)]
        self.has_pydantic = bool(dataclass_rules)
        self.has_model_decimals = any(each.has_decimals for each in models)
        has_validators = any(each.runs_code for each in models + dataclass_rules)
        has_post_init = any(hasattr(each, "__post_init__") for each in records)
        self.runs_code = has_validators or has_post_init  # The project's own, as a body is read.

    def wants_decimal(self, path: Path) -> bool:
        """Tell whether a model reads a Decimal at this place in a body."""
        kinds = self._kinds
        for depth, key in enumerate(path):
            if _model_wants_decimal(kinds, path[depth:]):
                return True
            kinds = _inside(kinds, key)
        return _model_wants_decimal(kinds, ())

    def with_standard_times(self, body: Raw, strict: bool) -> bytes:
        """Respell the times that msgspec can't read. Other values keep their bytes."""
        return bytes(_respelt(body, self._kinds, strict, "$"))


of = lru_cache(maxsize=4096)(Schema)


def _model_wants_decimal(kinds: list[Any], path: Path) -> bool:
    customs = [kind.cls for kind in kinds if isinstance(kind, types.CustomType)]
    return any(core_schemas.of(cls).wants_decimal(path) for cls in customs if is_model(cls))


def _records(kinds: Iterable[Any]) -> list[Any]:
    return [kind for kind in kinds if hasattr(kind, "fields")]


def _choices(kind: types.Type) -> list[Any]:
    """Return a union's members, or else the type alone, without their annotations."""
    if isinstance(kind, types.UnionType):
        return [choice for member in kind.types for choice in _choices(member)]
    return _choices(kind.type) if isinstance(kind, types.Metadata) else [kind]


def _class(kind: Any) -> Any:
    return getattr(kind.cls, "__origin__", kind.cls)  # Page[int] is a Page.


def _inside(kinds: list[Any], key: Key) -> list[Any]:
    """Return the types that the value at a JSON key or index may have."""
    found = []
    for kind in kinds:
        fields = getattr(kind, "fields", ())
        if isinstance(key, str):
            if hasattr(kind, "value_type"):
                found.append(kind.value_type)
            found += [each.type for each in fields if each.encode_name == key]
        elif isinstance(kind, types.CollectionType):
            found.append(kind.item_type)
        else:  # A tuple, or a class that is written as an array, with any tag first.
            tag = [types.AnyType()] if getattr(kind, "tag", None) is not None else []
            row = getattr(kind, "item_types", None) or [*tag, *(each.type for each in fields)]
            found += row[key : key + 1]
    return [choice for kind in found for choice in _choices(kind)]


def _path(path: str, key: Key) -> str:
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}"


def _respelt(raw: Raw, kinds: list[Any], strict: bool, path: str) -> Raw:
    """Return a JSON value with its times in standard form. `kinds` are the types it may have."""
    if not kinds:
        return raw
    try:
        value = _read_one_level(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return raw  # A number, a boolean or null; or a fault, which the next reading reports.
    new: object
    if isinstance(value, str):
        new = _standard_time(value, kinds, strict, path)
    elif isinstance(value, list):
        new = _respelt_array(value, kinds, strict, path)
    else:
        new = _respelt_object(value, kinds, strict, path)
    return raw if new == value else Raw(msgspec.json.encode(new))


def _respelt_array(items: list[Raw], kinds: list[Any], strict: bool, path: str) -> list[Raw]:
    tag = items[0] if items else None
    kinds = [kind for kind in kinds if _has_tag(kind, tag)]
    return [
        _respelt(item, _inside(kinds, index), strict, _path(path, index))
        for index, item in enumerate(items)
    ]


def _respelt_object(
    members: dict[str, Raw], kinds: list[Any], strict: bool, path: str
) -> dict[str, Raw]:
    kinds = [kind for kind in kinds if _has_tag(kind, members.get(getattr(kind, "tag_field", "")))]
    key_kinds = []
    for kind in kinds:
        if hasattr(kind, "key_type"):
            key_kinds += _choices(kind.key_type)
    respelt = {}
    for key, member in members.items():
        value = _respelt(member, _inside(kinds, key), strict, _path(path, key))
        respelt[_standard_time(key, key_kinds, strict, path)] = value
    return respelt


def _has_tag(kind: Any, found: Raw | None) -> bool:
    tag = getattr(kind, "tag", None)
    return tag is None or found is None or msgspec.json.decode(found) == tag


def _standard_time(text: str, kinds: list[Any], strict: bool, path: str) -> str:
    kind = next((kind for kind in kinds if isinstance(kind, _TIMES)), None)
    if kind is None:
        return text
    cls = datetime if isinstance(kind, types.DateTimeType) else time
    try:
        msgspec.convert(text, cls, strict=strict)
        return text
    except ValidationError:
        pass
    try:
        # Django's parse_time() would drop an offset.
        moment = parse_datetime(text) if cls is datetime else time.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None:
        raise ValidationError(f"{quote(text.encode())} is not a valid {cls.__name__} - at `{path}`")
    if isinstance(moment, datetime) and has_seconds_in_offset(moment):
        moment = moment.astimezone(UTC)  # RFC 3339 has no seconds in an offset.
    return moment.isoformat()


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_validator__") and dataclasses.is_dataclass(cls)


def run_pydantic(value: Any, path: str = "$") -> None:
    """Validate the pydantic dataclasses in decoded data: msgspec doesn't call their __init__()."""
    if is_model(type(value)):
        return  # It has validated all that is inside it.
    for key, part in parts(value):
        if not isinstance(part, str | int | float):
            run_pydantic(part, _path(path, key))
    if _is_pydantic(type(value)):
        _validate_in_place(value, path)


def _validate_in_place(record: Any, path: str) -> None:
    from pydantic import ValidationError as PydanticError
    from pydantic.fields import FieldInfo
    from pydantic_core import ArgsKwargs

    # For a field that the body lacks, msgspec takes the Field(...) itself for the default.
    given = {str(key): part for key, part in parts(record) if not isinstance(part, FieldInfo)}
    rules = record.__pydantic_fields__
    # Fields that __init__() doesn't take skip the validation, and are put back after it.
    skipped = [key for key in given if key not in rules or rules[key].init is False]
    kept = {key: given.pop(key) for key in skipped}
    # Bodies have the fields' own names. Only pydantic 2.11 and later can be told so.
    aliased = any(each.validation_alias for each in rules.values())
    options = {"by_name": True, "by_alias": False} if aliased else {}
    try:
        validate = record.__pydantic_validator__.validate_python
        validate(ArgsKwargs((), given), self_instance=record, **options)
    except PydanticError as error:
        raise explained(error, path) from None
    for key, part in kept.items():
        object.__setattr__(record, key, part)
