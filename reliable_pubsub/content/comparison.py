"""
Compares what was published with what a receiver would get, and explains the first difference.

An instance must arrive as the same class, with equal fields. A dict in place of an instance is
*input* for the class: its strings, numbers and arrays are read as any other writer's would be, but
each key must be read, and what is left out must have a constant default.

Classes' own __eq__ is not asked, since it may skip fields. No error shows a value, which may be
a secret.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from ..conf import classes
from ..conf.values import nearest
from . import advice, layouts, plain, pydantic_models, schema
from .core_schemas import Key, Path

_SCALARS = frozenset({str, int, float, bool, type(None), UUID, datetime, date})
_ARRAYS = (list, tuple, set, frozenset, deque)
_ABSENT = object()
_read_json = msgspec.json.Decoder(float_hook=float).decode


class Difference(ValueError):
    def __init__(self, problem: str, way_out: str, *steps: Key) -> None:
        self.problem, self.way_out, self.steps = problem, way_out, list(steps)

    def __str__(self) -> str:
        return f"{self.problem} - at `{plain.spelt(self.steps)}`. {self.way_out}"


def check_body(
    body: bytes, data: Any, cls: type, read: Callable[[bytes], Any], type_field: str = ""
) -> None:
    """Raise unless the body gives back the data. An event's dict also has its `type_field`."""
    given: Any = type(data)
    if given is not cls and _attributes(given) is not None and _origin(given) is not _origin(cls):
        raise _wrong_class(given, cls)
    arrived = read(body)
    if given is msgspec.Raw:
        data = _read_json(body)
    if type_field and isinstance(data, dict):
        _input(data if given is dict else plain.items(data), arrived, None, type_field)
    else:
        _compare(data, arrived, isinstance(data, dict | list), None)
    if given is not cls and schema.of(cls).runs_code:
        _check_repeatable(arrived, read(body))


def _check_repeatable(first: Any, second: Any) -> None:
    try:
        _compare(first, second, False, None)
    except Difference as found:
        problem = "the class would make up another value at each attempt"
        raise Difference(problem, advice.MADE_UP, *found.steps) from None


def _compare(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    """`model` is the outermost pydantic model so far, whose rules read all that is inside it."""
    cls: Any = type(given)
    if cls is type(arrived):
        if cls is list:
            return _arrays(given, arrived, is_input, model)
        if cls is dict:
            return _mappings(given, arrived, is_input, model)
        if (names := _attributes(cls)) is not None:
            return _instances(given, arrived, names, model)
    if (real := plain.forced(given)) is not given:
        return _compare(real, arrived, is_input, model)
    if type(arrived) is msgspec.Raw:
        return None
    if cls is msgspec.Raw:
        return _compare(_read_json(given), arrived, True, model)
    if (names := _attributes(cls)) is not None:
        if _origin(cls) is not _origin(type(arrived)):
            raise _changed(given, arrived)
        return _instances(given, arrived, names, model)
    if _attributes(type(arrived)) is not None:
        return _in_place_of_instance(given, arrived, model)
    if isinstance(given, Mapping) and isinstance(arrived, Mapping):
        return _mappings(plain.items(given), arrived, is_input, model)
    if isinstance(given, _ARRAYS) and isinstance(arrived, _ARRAYS):
        if not (is_input or _array_kind(given) is _array_kind(arrived)):
            raise _changed(given, arrived)
        return _arrays(given, arrived, is_input, model)
    if not (_is_equal(given, arrived) or (is_input and _is_spelling(given, arrived))):
        raise _changed(given, arrived)
    return None


@lru_cache(maxsize=1024)
def _attributes(cls: Any) -> tuple[str, ...] | None:
    names = cls.__pydantic_fields__ if classes.is_model(cls) else plain.field_names(cls)
    return None if names is None else tuple(names)


def _origin(cls: Any) -> Any:
    """pydantic makes a subclass for Page[int], and calls its instances equal to a Page's."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


_is_model: Callable[[Any], bool] = lru_cache(maxsize=1024)(classes.is_model)


def _instances(given: Any, arrived: Any, names: Iterable[str], model: type | None) -> None:
    cls: Any = type(arrived)
    if is_model := _is_model(cls):
        model = model or cls
        sent, received = given.__dict__, arrived.__dict__  # getattr() warns of deprecated fields.
    for name in names:
        if is_model:
            one, other = sent.get(name), received.get(name)
        else:
            one, other = getattr(given, name, None), getattr(arrived, name, None)
        # Every publish runs this loop, so the usual case makes no call.
        if type(one) in _SCALARS and type(one) is type(other) and one == other:
            continue
        try:
            _compare(one, other, False, model)
        except Difference as found:
            if name in pydantic_models.excluded(cls):
                raise Difference("the value would not be sent", advice.EXCLUDED, name) from None
            found.steps.insert(0, _key_of(cls, name))
            raise
    if is_model and (extras := given.__pydantic_extra__):
        _mappings(extras, arrived.__pydantic_extra__ or {}, False, model)


def _key_of(cls: Any, name: str) -> str:
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_encode_fields__[cls.__struct_fields__.index(name)]
    return name


def _part(step: Key, given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    if type(given) in _SCALARS and type(given) is type(arrived) and given == arrived:
        return
    try:
        _compare(given, arrived, is_input, model)
    except Difference as found:
        found.steps.insert(0, step)
        raise


def _arrays(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    if isinstance(arrived, set | frozenset):
        return _sets(given, arrived, is_input, model)
    given = given if type(given) is list else list(given)
    has_defaults = is_input and hasattr(arrived, "_fields")  # A NamedTuple fills in the rest.
    if len(given) != len(arrived) and not (has_defaults and len(given) < len(arrived)):
        raise Difference("the number of items would change", advice.CONVERSION)
    for index, (one, other) in enumerate(zip(given, arrived, strict=False)):
        _part(index, one, other, is_input, model)
    return None


def _sets(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    if not is_input and len(given) != len(arrived):
        raise Difference("the number of items would change", advice.CONVERSION)
    by_value = {each: each for each in arrived}
    for item in given:
        try:
            candidates = [by_value[item]]
        except (KeyError, TypeError):
            candidates = arrived
        if not any(_matches(item, each, is_input, model) for each in candidates):
            raise Difference("an item of the set would change", advice.CONVERSION)


def _matches(given: Any, arrived: Any, is_input: bool, model: type | None) -> bool:
    try:
        _compare(given, arrived, is_input, model)
    except Difference:
        return False
    return True


def _mappings(given: Any, arrived: Any, is_input: bool, model: type | None) -> None:
    if given.keys() <= arrived.keys():
        if not is_input and len(given) != len(arrived):
            raise Difference("keys would be added", advice.CONVERSION)
        for key, part in given.items():
            _part(str(key) if type(key) is not str else key, part, arrived[key], is_input, model)
    elif len(given) == len(arrived):
        # Keys are converted as values are, and keep their order.
        for (key, part), (new_key, new_part) in zip(given.items(), arrived.items(), strict=True):
            _part(str(key), key, new_key, is_input and isinstance(key, str), model)
            _part(str(key), part, new_part, is_input, model)
    else:
        lost = next(key for key in given if key not in arrived)
        way_out = "Correct its spelling, remove it, or declare it in the class."
        raise Difference("this key would be lost", way_out, str(lost))


def _in_place_of_instance(given: Any, arrived: Any, model: type | None) -> None:
    cls: Any = type(arrived)
    if getattr(cls, "__pydantic_root_model__", False):
        _compare(given, arrived.root, True, model or cls)
    elif isinstance(given, Mapping):
        _input(given if type(given) is dict else plain.items(given), arrived, model)
    elif isinstance(given, list | tuple) and isinstance(arrived, msgspec.Struct):
        config = cls.__struct_config__  # It is array_like.
        keys = [*([config.tag_field] if config.tag_field else []), *cls.__struct_encode_fields__]
        keys += map(str, range(len(keys), len(given)))
        _input(dict(zip(keys, given, strict=False)), arrived, model)
    elif not _is_spelling(given, arrived):
        raise _changed(given, arrived)


def _input(given: dict[Any, Any], arrived: Any, model: type | None, type_field: str = "") -> None:
    cls: Any = type(arrived)
    if is_model := _is_model(cls):
        model = model or cls
    layout = layouts.of(cls, model)
    read, left_out = set(), None
    for name, paths, _ in layout.slots:
        for path in paths:
            one = given.get(path[0], _ABSENT) if len(path) == 1 else _follow(given, path)
            if one is not _ABSENT:
                read.add(path[0])
                other = arrived.__dict__.get(name) if is_model else getattr(arrived, name, None)
                _part(path[0], one, other, True, model)
                break
        else:
            if name in layout.made_up:
                left_out = paths[0][0]
    if len(read) < len(given):
        extras = (is_model and arrived.__pydantic_extra__) or {}
        for key in given:
            if key in read or key == type_field or key in layout.implied:
                continue
            if key not in extras or key in cls.__pydantic_fields__:
                keys = [str(slot.paths[0][0]) for slot in layout.slots]
                problem = f"{classes.label(cls)} would not read this key"
                raise Difference(problem, nearest(key, keys), str(key))
            _part(key, given[key], extras[key], True, model)
    if left_out is not None:
        problem = "the field's default_factory could make up another value at each attempt"
        raise Difference(problem, advice.MADE_UP, left_out)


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
    if isinstance(given, Decimal) and given.is_nan():  # Comparing a signalling NaN would raise.
        return isinstance(arrived, Decimal) and arrived.is_nan()
    if given == arrived:
        return True
    if isinstance(given, datetime) and isinstance(arrived, datetime):
        # In the hour that a zone repeats, Python calls no time equal to one in another zone.
        is_aware = given.utcoffset() is not None and arrived.utcoffset() is not None
        return is_aware and not given - arrived
    return isinstance(given, float) and given != given and arrived != arrived


def _is_spelling(given: Any, arrived: Any) -> bool:
    """Tell whether this is one of JSON's own values, which a class may read as it likes."""
    if isinstance(given, int) and isinstance(arrived, float):
        return abs(given) <= 2**53  # A larger one has been rounded.
    if isinstance(given, Enum) and isinstance(arrived, Enum):
        return False
    return given is None or isinstance(given, str | int | float)


def _wrong_class(given: type, declared: type) -> Difference:
    problem = f"Expected `{classes.label(declared)}`, got `{classes.label(given)}`"
    way_out = f"Declare the class that you send, or send the declared one. {advice.TAG}"
    return Difference(problem, way_out)


def _changed(given: Any, arrived: Any) -> Difference:
    cls, new = type(given), type(arrived)
    if classes.is_secret(cls):
        return Difference("a secret would arrive as asterisks", advice.SECRET)
    if isinstance(given, bytes | bytearray) and isinstance(arrived, bytes):
        return Difference("the bytes would arrive still encoded", advice.BYTES)
    if cls is new:
        return Difference("the value would change on the way", advice.CONVERSION)
    if plain.is_record(cls) and plain.is_record(new):
        return _wrong_class(cls, new)
    return Difference(
        f"a value of type {cls.__name__} would arrive as an unequal {new.__name__}",
        "Declare the field with the type that you send, or convert the value first.",
    )
