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

from .. import advice, plain, pydantic_models, schema
from ..core_schemas import Key, Path
from . import layouts
from .differences import Difference, changed, unread_key, unreadable_by, wrong_class

# Every publish to a class runs the loops below, so they settle these types without a call.
_SCALARS = frozenset({str, int, float, bool, type(None), Decimal, UUID, datetime, date})
_KEPT_TYPES = (Decimal, UUID, datetime, date)
_ARRAYS = (list, tuple, set, frozenset, deque)
_ABSENT = object()
_read_json = msgspec.json.Decoder(float_hook=float).decode


def check_body(
    body: bytes, data: Any, cls: type, read: Callable[[bytes], Any], type_field: str = ""
) -> None:
    """Raise unless the body gives back the data. An event's dict also has its `type_field`."""
    given: Any = type(data)
    try:
        if given is cls and (record := layouts.record(given)):
            _compare_instances(data, read(body), record, None)
            return
        if given is not dict and layouts.record(given) and _origin(given) is not _origin(cls):
            raise wrong_class(given, cls)
        arrived = read(body)
        if given is dict and _has_just_these_values(arrived, data, type_field):
            return
        if given is msgspec.Raw:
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
    """Settle the usual dict in C: it gives every field, and no value needs converting."""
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
    old: Any = type(given)
    new: Any = type(arrived)
    if old is list and new is list:
        _compare_arrays(given, arrived, is_input, model)
    elif old is dict and new is dict:
        _compare_mappings(given, arrived, is_input, model)
    elif (record := layouts.record(new)) and (old is new or _origin(old) is _origin(new)):
        _compare_instances(given, arrived, record, model)
    elif (real := plain.forced(given)) is not given:
        _compare(real, arrived, is_input, model)
    elif new is msgspec.Raw:
        pass  # The field asks for the JSON itself.
    elif old is msgspec.Raw:
        _compare(_read_json(given), arrived, True, model)
    elif layouts.record(old):
        raise changed(given, arrived)
    elif record:
        _compare_in_place_of_instance(given, arrived, model)
    elif isinstance(given, Mapping) and isinstance(arrived, Mapping):
        _compare_mappings(plain.items(given), arrived, is_input, model)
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
    given: Any, arrived: Any, record: layouts.Record, model: type | None
) -> None:
    keys, value_of, is_model = record
    if is_model:
        model = model or type(arrived)
    for name in keys:
        one, other = value_of(given, name, None), value_of(arrived, name, None)
        if (kind := type(one)) is type(other) and kind in _SCALARS and one == other:
            continue
        try:
            _compare(one, other, False, model)
        except Difference as found:
            cls: Any = type(given)
            if name in pydantic_models.excluded(cls):
                raise Difference("the value would not be sent", advice.EXCLUDED, name) from None
            found.steps.insert(0, keys[name])
            raise
    if is_model and (extras := given.__pydantic_extra__):
        _compare_mappings(extras, arrived.__pydantic_extra__ or {}, False, model)


def _compare_arrays(given: list[Any], arrived: Any, is_input: bool, model: type | None) -> None:
    if len(given) != len(arrived):
        has_defaults = is_input and hasattr(arrived, "_fields")  # A NamedTuple fills in the rest.
        if not (has_defaults and len(given) < len(arrived)):
            raise Difference("the number of items would change", advice.CONVERSION)
    for index, other in enumerate(arrived):
        one = given[index] if index < len(given) else other
        if not ((kind := type(one)) is type(other) and kind in _SCALARS and one == other):
            _compare_at(index, one, other, is_input, model)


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
        return plain.write(value)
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
        for key, one in given.items():
            other = arrived[key]
            if not ((kind := type(one)) is type(other) and kind in _SCALARS and one == other):
                _compare_at(str(key), one, other, is_input, model)
    elif len(given) == len(arrived):
        # Keys are converted as values are, and keep their order. JSON's own keys are strings.
        for (key, one), (new_key, other) in zip(given.items(), arrived.items(), strict=True):
            _compare_at(str(key), key, new_key, is_input and isinstance(key, str), model)
            _compare_at(str(key), one, other, is_input, model)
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
        config = cls.__struct_config__  # It is array_like.
        keys = [*([config.tag_field] if config.tag_field else []), *cls.__struct_encode_fields__]
        keys += map(str, range(len(keys), len(given)))
        _compare_input(dict(zip(keys, given, strict=False)), arrived, model)
    elif not _is_spelling(given, arrived):
        raise changed(given, arrived)


def _compare_input(given: Any, arrived: Any, model: type | None, type_field: str = "") -> None:
    if type(given) is not dict:
        given = plain.items(given)
    cls: Any = type(arrived)
    layout = layouts.of(cls, model)
    _, value_of, is_model = layout.record
    if is_model:
        model = model or cls
    read, made_up = set(), None
    for name, paths, _ in layout.slots:
        for path in paths:
            one = given.get(path[0], _ABSENT) if len(path) == 1 else _follow(given, path)
            if one is not _ABSENT:
                read.add(path[0])
                other = value_of(arrived, name, None)
                if not ((kind := type(one)) is type(other) and kind in _SCALARS and one == other):
                    _compare_at(path[0], one, other, True, model)
                break
        else:
            if name in layout.made_up:
                made_up = paths[0][0]
    if len(read) < len(given):
        extras = (is_model and arrived.__pydantic_extra__) or {}
        for key in given:
            if key in read or key == type_field or key == layout.tag_field:
                continue
            if key in layout.computed:  # As in the dict that model_dump() returns.
                one, other = given[key], getattr(arrived, layout.computed[key])
                _compare_at(key, one, other, type(one) is not type(other), model)
            elif key in extras and key not in layout.record.keys:
                _compare_at(key, given[key], extras[key], True, model)
            else:
                raise unread_key(cls, key, [str(slot.paths[0][0]) for slot in layout.slots])
    if made_up is not None:  # Last, since a misspelt key is the likelier cause.
        problem = "the field's default_factory could make up another value at each attempt"
        raise Difference(problem, advice.MADE_UP, made_up)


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
        return bool(msgspec.json.decode(plain.to_json(given), type=type(arrived)) == arrived)
    except msgspec.ValidationError:
        return False


def _is_spelling(given: Any, arrived: Any) -> bool:
    """Tell whether this is one of JSON's own values, which a class may read as it likes."""
    if isinstance(given, int) and isinstance(arrived, float):
        return abs(given) <= 2**53  # A larger one has been rounded.
    if isinstance(given, Enum) and isinstance(arrived, Enum):
        return False
    return given is None or isinstance(given, str | int | float)
