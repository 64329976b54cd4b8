"""
Compares what was published with what a receiver would get, and raises the first difference.

An instance must arrive as the same class, with equal fields. A class's own __eq__ is not asked,
since it may skip fields.

A dict in place of an instance is *input* for the class. Its strings, numbers and arrays are read
as any other writer's would be, but a field must read each key, and a field that it leaves out
must have a constant default.

Two arguments go down with each pair of values. `is_input` says that the given value is such input.
`model` is the outermost pydantic model around it, if any, whose rules read all that is inside it.
"""

from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from .. import advice, schema, structure, writing
from ..pydantic_support import pydantic_models
from ..pydantic_support.core_schemas import Key, Path
from . import layouts
from .differences import Difference, changed, unread_key, unreadable_by, wrong_class

# Every publish to a class runs the loops below, so they compare these types without a call.
_SCALARS = frozenset({str, int, float, bool, type(None), Decimal, UUID, datetime, date})
_KEPT_TYPES = (Decimal, UUID, datetime, date)
_ARRAYS = (list, tuple, set, frozenset, deque)
_ABSENT = object()
_read_json = msgspec.json.Decoder(float_hook=float).decode


def check_body(
    body: bytes, data: Any, cls: type, read: Callable[[bytes], Any], type_field: str = ""
) -> None:
    """Raise unless the body gives back the data. An event's dict also has its `type_field`."""
    data_type: Any = type(data)
    try:
        fields = None if data_type is dict else layouts.fields_of(data_type)
        if fields and data_type is cls:
            _compare_instances(data, read(body), fields, None)
            return
        if fields and _origin(data_type) is not _origin(cls):
            raise wrong_class(data_type, cls)
        arrived = read(body)
        if data_type is dict and _has_just_these_values(arrived, data, type_field):
            return
        if data_type is msgspec.Raw:
            data = _read_json(body)
        if type_field:
            _compare_input(data, arrived, None, type_field)
        else:
            _compare(data, arrived, True, None)
        if schema.of(cls).runs_code:
            _check_repeatable(arrived, read(body))
    except msgspec.ValidationError as error:
        raise unreadable_by(cls, error) from None
    except InvalidOperation:
        raise ValueError("a signalling NaN can't be compared. Send Decimal('NaN')") from None


def _has_just_these_values(arrived: Any, data: dict[Any, Any], type_field: str) -> bool:
    """Check the usual dict quickly, in C: it gives every field, and no value needs converting."""
    try:
        values = msgspec.to_builtins(arrived, builtin_types=_KEPT_TYPES)
    except TypeError:
        return False  # It is a pydantic model, or holds one.
    if type_field:
        values[type_field] = data.get(type_field)
    return bool(values == data)


def _check_repeatable(first: Any, second: Any) -> None:
    try:
        _compare(first, second, False, None)
    except Difference as found:
        problem = "the class would make up another value at each attempt"
        raise Difference(problem, advice.MADE_UP, *found.steps) from None


def _compare(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    given_type: Any = type(given)
    arrived_type: Any = type(arrived)
    if given_type is list and arrived_type is list:
        return _compare_arrays(given, arrived, is_input, model)
    if given_type is dict and arrived_type is dict:
        return _compare_mappings(given, arrived, is_input, model)
    fields = layouts.fields_of(arrived_type)
    if fields and (given_type is arrived_type or _origin(given_type) is _origin(arrived_type)):
        return _compare_instances(given, arrived, fields, model)

    real = structure.unwrap_lazy(given)
    if real is not given:
        return _compare(real, arrived, is_input, model)
    if arrived_type is msgspec.Raw:
        return None  # The field asks for the JSON itself.
    if given_type is msgspec.Raw:
        return _compare(_read_json(given), arrived, True, model)
    if layouts.fields_of(given_type):
        raise changed(given, arrived)  # An instance has arrived as something else.
    if fields:
        return _compare_in_place_of_instance(given, arrived, model)
    return _compare_values(given, arrived, is_input, model)


def _compare_values(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    """Compare containers and scalars, whose types may have been converted."""
    if isinstance(given, Mapping) and isinstance(arrived, Mapping):
        _compare_mappings(structure.items(given), arrived, is_input, model)
    elif isinstance(given, _ARRAYS) and isinstance(arrived, _ARRAYS):
        if not (is_input or _array_kind(given) is _array_kind(arrived)):
            raise changed(given, arrived)
        compare = _compare_sets if isinstance(arrived, set | frozenset) else _compare_arrays
        compare(list(given), arrived, is_input, model)
    elif _is_equal(given, arrived) or (is_input and _is_spelling(given, arrived)):
        pass
    elif model or not _is_text_of(given, arrived):  # A model's union may mean a string as such.
        raise changed(given, arrived)


def _compare_at(step: Key, given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    try:
        _compare(given, arrived, is_input, model)
    except Difference as found:
        found.steps.insert(0, step)
        raise


def _origin(cls: Any) -> Any:
    """pydantic makes a subclass for Page[int], and calls its instances equal to a Page's."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _compare_instances(
    given: Any, arrived: Any, fields: layouts.Fields, model: type | None
) -> None:
    keys, value_of, is_model = fields
    if is_model:
        model = model or type(arrived)
    for name in keys:
        sent = value_of(given, name, None)
        got = value_of(arrived, name, None)
        kind = type(sent)
        if kind is type(got) and kind in _SCALARS and sent == got:
            continue
        try:
            _compare(sent, got, False, model)
        except Difference as found:
            cls: Any = type(given)
            if name in pydantic_models.excluded(cls):
                raise Difference("the value would not be sent", advice.EXCLUDED, name) from None
            found.steps.insert(0, keys[name])
            raise
    if is_model and given.__pydantic_extra__:
        _compare_mappings(given.__pydantic_extra__, arrived.__pydantic_extra__ or {}, False, model)


def _compare_arrays(given: list[Any], arrived: Any, is_input: bool, model: type | None) -> None:
    if len(given) != len(arrived):
        has_defaults = is_input and hasattr(arrived, "_fields")  # A NamedTuple fills in the rest.
        if not (has_defaults and len(given) < len(arrived)):
            raise Difference("the number of items would change", advice.CONVERSION)
    for index, got in enumerate(arrived):
        sent = given[index] if index < len(given) else got
        kind = type(sent)
        if not (kind is type(got) and kind in _SCALARS and sent == got):
            _compare_at(index, sent, got, is_input, model)


def _compare_sets(given: list[Any], arrived: Any, is_input: bool, model: type | None) -> None:
    if not is_input and len(given) != len(arrived):
        raise Difference("the number of items would change", advice.CONVERSION)
    by_value = {each: each for each in arrived}
    # Input such as UUIDs in strings equals no item. Its JSON finds the item without a search.
    by_json: dict[bytes, Any] = {}
    for item in given:
        try:
            likely = by_value[item]
        except (KeyError, TypeError):
            by_json = by_json or {_json_or_empty(each): each for each in arrived}
            likely = by_json.get(_json_or_empty(item), _ABSENT)
        if likely is not _ABSENT and _matches(item, likely, is_input, model):
            continue
        if not any(_matches(item, each, is_input, model) for each in arrived):
            raise changed(item, next(iter(arrived), None) if likely is _ABSENT else likely)


def _json_or_empty(value: Any) -> bytes:
    try:
        return writing.write(value)
    except (TypeError, ValueError):
        return b""


def _matches(given: Any, arrived: Any, is_input: bool, model: type | None) -> bool:
    try:
        _compare(given, arrived, is_input, model)
    except Difference:
        return False
    return True


def _compare_mappings(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    if given.keys() <= arrived.keys():
        if not is_input and len(given) != len(arrived):
            raise Difference("keys would be added", advice.CONVERSION)
        for key, sent in given.items():
            got = arrived[key]
            kind = type(sent)
            if not (kind is type(got) and kind in _SCALARS and sent == got):
                _compare_at(str(key), sent, got, is_input, model)
    elif len(given) == len(arrived):
        # Keys are converted as values are, and keep their order. JSON's own keys are strings.
        for (key, sent), (new_key, got) in zip(given.items(), arrived.items(), strict=True):
            _compare_at(str(key), key, new_key, is_input and isinstance(key, str), model)
            _compare_at(str(key), sent, got, is_input, model)
    else:
        lost = next(key for key in given if key not in arrived)
        way_out = "Correct its spelling, remove it, or declare it in the class."
        raise Difference("this key would be lost", way_out, str(lost))


def _compare_in_place_of_instance(given: Any, arrived: Any, model: type | None) -> None:
    cls: Any = type(arrived)
    if getattr(cls, "__pydantic_root_model__", False):
        _compare(given, arrived.root, True, model or cls)
    elif isinstance(given, Mapping):
        _compare_input(given, arrived, model)
    elif isinstance(given, list | tuple) and isinstance(arrived, msgspec.Struct):
        # The Struct is array_like: its tag comes first, and then its fields.
        tag_field = cls.__struct_config__.tag_field
        keys = [tag_field] if tag_field else []
        keys += cls.__struct_encode_fields__
        keys += map(str, range(len(keys), len(given)))  # No field reads these.
        _compare_input(dict(zip(keys, given, strict=False)), arrived, model)
    elif not _is_spelling(given, arrived):
        raise changed(given, arrived)


def _compare_input(given: Any, arrived: Any, model: type | None, type_field: str = "") -> None:
    """Compare a mapping with the instance that was built from it."""
    if type(given) is not dict:
        given = structure.items(given)
    cls: Any = type(arrived)
    layout = layouts.of(cls, model)
    if layout.fields.is_model:
        model = model or cls
    read_keys, made_up_key = _compare_fields(given, arrived, layout, model)
    if len(read_keys) < len(given):
        for key in given:
            if key not in read_keys and key != type_field and key != layout.tag_field:
                _compare_other_key(key, given[key], arrived, layout, model)
    if made_up_key is not None:  # Last, since a misspelt key is the likelier cause.
        problem = "the field's default_factory could make up another value at each attempt"
        raise Difference(problem, advice.MADE_UP, made_up_key)


def _compare_fields(
    given: dict[Any, Any], arrived: Any, layout: layouts.Layout, model: type | None
) -> tuple[set[Key], Key | None]:
    """Return the keys that fields have read, and a missing one whose default is not constant."""
    value_of = layout.fields.value_of
    read_keys = set()
    made_up_key = None
    for name, paths, _ in layout.slots:
        for path in paths:
            key = path[0]
            sent = given.get(key, _ABSENT) if len(path) == 1 else _follow(given, path)
            if sent is _ABSENT:
                continue
            read_keys.add(key)
            got = value_of(arrived, name, None)
            kind = type(sent)
            if not (kind is type(got) and kind in _SCALARS and sent == got):
                _compare_at(key, sent, got, True, model)
            break
        else:
            if name in layout.made_up:
                made_up_key = paths[0][0]
    return read_keys, made_up_key


def _compare_other_key(
    key: Any, sent: Any, arrived: Any, layout: layouts.Layout, model: type | None
) -> None:
    """A key that no field reads is lost, unless a model computes it or keeps it as an extra."""
    extras = arrived.__pydantic_extra__ if layout.fields.is_model else None
    if key in layout.computed:  # As in the dict that model_dump() returns.
        got = getattr(arrived, layout.computed[key])
        _compare_at(key, sent, got, type(sent) is not type(got), model)
    elif extras and key in extras and key not in layout.fields.keys:
        _compare_at(key, sent, extras[key], True, model)
    else:
        raise unread_key(type(arrived), key, [str(slot.paths[0][0]) for slot in layout.slots])


def _follow(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value


def _array_kind(value: Any) -> type:
    kind = next(each for each in _ARRAYS if isinstance(value, each))
    return set if kind is frozenset else kind


def _is_equal(given: Any, arrived: Any) -> bool:
    if isinstance(given, Enum) and isinstance(arrived, Enum):
        return given is arrived
    if given == arrived:
        return True
    if isinstance(given, datetime) and isinstance(arrived, datetime):
        # In the hour that a zone repeats, Python calls no time equal to one in another zone.
        is_aware = given.utcoffset() is not None and arrived.utcoffset() is not None
        return is_aware and not given - arrived
    return bool(given != given and arrived != arrived)  # NaN arrives as NaN.


def _is_text_of(given: Any, arrived: Any) -> bool:
    """A Django instance keeps the "19.90" or 19.9 that it was given, until it is loaded again."""
    if not (isinstance(given, str | float) and isinstance(arrived, Decimal | UUID | date | time)):
        return False
    try:
        return bool(msgspec.json.decode(writing.to_json(given), type=type(arrived)) == arrived)
    except msgspec.ValidationError:
        return False


def _is_spelling(given: Any, arrived: Any) -> bool:
    """Tell whether this is one of JSON's own values, which a class may read as it likes."""
    if isinstance(given, int) and isinstance(arrived, float):
        return abs(given) <= 2**53  # A larger one has been rounded.
    if isinstance(given, Enum) and isinstance(arrived, Enum):
        return False
    return given is None or isinstance(given, str | int | float)
