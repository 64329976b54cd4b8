"""Readers of single setting values. Each raises ValueError, saying what the value must be."""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from django.utils.module_loading import import_string

from ..exceptions import LONGEST_DURATION
from . import classes

Reader = Callable[[Any], Any]
_PERIODS = {"s": 1, "m": 60, "h": 3600}


class Rate(NamedTuple):
    most: int
    period: int  # Seconds.


def nearest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest spelling, or else all the choices."""
    known = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(str(word).strip().lower(), known, n=1):
        return f"Did you mean {known[close[0]]!r}?"
    return f"The choices are: {', '.join(map(repr, known.values())) or 'none'}."


def _require(holds: object, expected: str, value: Any) -> Any:
    """Return the value, or raise unless the condition holds."""
    if not holds:
        raise ValueError(f"must be {expected}, not {value!r}.")
    return value


def flag(value: Any) -> Any:
    return _require(isinstance(value, bool), "True or False", value)


def flag_or(word: str) -> Reader:
    return lambda value: _require(
        isinstance(value, bool) or value == word, f"True, False or {word!r}", value
    )


def text(value: Any) -> Any:
    # The value is not shown, since it may hold a password.
    if not isinstance(value, str):
        raise ValueError(f"must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise ValueError("can't be empty.")
    return value.strip()


def mapping(example: str) -> Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(f"must be a dict such as {example}, not {type(value).__name__}.")
        return value

    return read


def name(value: Any) -> Any:
    # Braces would move the hash tag that keeps a channel's keys on one shard.
    valid = isinstance(value, str) and value.isprintable() and re.fullmatch(r"[^{}]{1,200}", value)
    _require(valid, "1 to 200 printable characters without braces", value)
    _require(value == value.strip(), "free of leading and trailing spaces", value)
    return str.__str__(value)


def group_name(value: Any) -> Any:
    valid = isinstance(value, str) and re.fullmatch(r"[\w.-]{1,100}", value)
    _require(valid, "1 to 100 letters, digits, dots, hyphens or underscores", value)
    return str.__str__(value)


def group_names(value: Any) -> Any:
    _require(isinstance(value, list | tuple | set | frozenset), "a list of groups' names", value)
    return tuple(sorted(set(map(group_name, value))))


def optional(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def integer(least: int, most: int = 10**12) -> Reader:
    return lambda value: _require(
        type(value) is int and least <= value <= most,
        f"a whole number from {least} to {most:,}",
        value,
    )


def duration(least: float) -> Reader:
    def read(value: Any) -> float:
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        valid = type(seconds) in (int, float) and least <= seconds <= LONGEST_DURATION
        _require(valid, f"seconds or a timedelta, from {least:g} s to ten years", value)
        return float(seconds)

    return read


def rate(value: Any) -> Rate:
    units = r"s(?:ec(?:ond)?)?|m(?:in(?:ute)?)?|h(?:r|our)?"
    spelt = value.strip().lower() if isinstance(value, str) else ""
    found = re.fullmatch(rf"([1-9][0-9]{{0,6}}) */ *({units})", spelt)
    _require(found, "a rate such as '50/s', '600/m' or '1000/h', below ten million", value)
    assert found
    most, unit = found.groups()
    return Rate(int(most), _PERIODS[unit[0]])


def one_of(*choices: str) -> Reader:
    def read(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"can't be {value!r}. {nearest(value, choices)}")
        return value

    return read


def key_pattern(*, with_id: bool) -> Reader:
    def read(value: Any) -> str:
        pattern = re.sub(r"\{(channel|id)\}", r"<\1>", text(value))
        placeholders = ("<channel>", "<id>")
        for found in re.findall(r"<\w+>", pattern):
            if found not in placeholders:
                raise ValueError(f"can't contain {found!r}. {nearest(found, placeholders)}")
        expected = "a key name that contains <id>" if with_id else "a key name without <id>"
        _require(("<id>" in pattern) == with_id, expected, value)
        return pattern

    return read


def field_name(value: Any) -> Any:
    # msgspec can't look for a key that JSON has to escape.
    valid = isinstance(value, str) and value.isprintable() and re.fullmatch(r'[^"\\]+', value)
    return str.__str__(_require(valid, "a field's name, without quotes or backslashes", value))


def listed(value: Any) -> Any:
    return _require(isinstance(value, list | tuple), "a list of classes' dotted paths", value)


def imported(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return import_string(value)
    except Exception as error:  # Importing runs the module, which may raise anything.
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise ValueError(f"names {value!r}, which can't be imported: {cause}.") from error


def schema(value: Any) -> Any:
    found = imported(value)
    valid = _has_fields(found)
    _require(valid, "a dataclass, TypedDict or Struct, or a pydantic 2 model", value)
    return found


def events(value: Any) -> tuple[type, ...]:
    found = [] if value is None else [imported(each) for each in listed(value)]
    for each in found:
        try:
            _check_event(each)
        except ValueError as error:
            name = classes.label(each) if isinstance(each, type) else repr(each)
            raise ValueError(f"lists {name}, which {error}") from error
    return tuple(dict.fromkeys(found))


def _check_event(cls: Any) -> None:
    # A TypedDict's instances are plain dicts, and a NamedTuple's are written as arrays.
    if not _has_fields(cls) or issubclass(cls, dict | tuple):
        raise ValueError("is not a dataclass, a Struct or a pydantic 2 model.")
    if issubclass(cls, msgspec.Struct) and cls.__struct_config__.array_like:
        raise ValueError("is array_like, so its body has no field to name its type.")
    if getattr(cls, "__pydantic_root_model__", False):
        raise ValueError("is a RootModel, so its body has no field to name its type.")


def _has_fields(cls: Any) -> bool:
    """Raise ValueError for a class that has fields, but can't be read from JSON."""
    if not isinstance(cls, type):
        return False
    try:
        models = classes.models_in(cls)
        for model in models:
            model.model_rebuild()
    except (NameError, TypeError) as error:
        advice = " Import it outside TYPE_CHECKING." if isinstance(error, NameError) else ""
        cause = str(error).partition("\n")[0]
        raise ValueError(f"has a field that can't be read from JSON: {cause}.{advice}") from error
    for owner, field in chain.from_iterable(map(classes.one_way_fields, models)):
        if field.written_as != field.attribute:
            raise ValueError(
                f"writes {owner.__name__}.{field.attribute} as {field.written_as!r}, but doesn't "
                f"read it from there. Give the field alias={field.written_as!r}."
            )
    return classes.is_model(cls) or hasattr(msgspec.inspect.type_info(cls), "fields")


def rule(*keywords: str) -> Reader:
    """Read field names as a tuple, a dotted path as its function, and a keyword as itself."""

    def read(value: Any) -> Any:
        if value in keywords:
            return value
        if isinstance(value, list | tuple):
            valid = value and all(isinstance(field, str) and field for field in value)
            return tuple(_require(valid, "a list of one or more field names", value))
        if isinstance(value, str) and "." not in value:
            keyword = f" {nearest(value, keywords)}" if keywords else ""
            raise ValueError(f"can't be {value!r}. For a field, write [{value!r}].{keyword}")
        found = imported(value)
        _require(callable(found), "a list of field names or the dotted path of a function", value)
        is_plain = accepts(found, 1) and not inspect.iscoroutinefunction(found)
        _require(is_plain, "a plain function of one argument, the data", value)
        return found

    return read


def models(value: Any) -> dict[str, Any]:
    """Read only the shape. The models may not be loaded yet, so changes/ looks them up later."""
    found = {}
    for label, sent in mapping("{'shop.Product': ['title']}")(value).items():
        _require(isinstance(label, str), "a dict whose keys are labels like 'shop.Product'", label)
        is_list = isinstance(sent, list | tuple) and all(isinstance(each, str) for each in sent)
        is_function = callable(sent) or (isinstance(sent, str) and "." in sent)
        expected = f"a dict that gives {label!r} a list of field names or a function's dotted path"
        _require(is_list or is_function, expected, sent)
        found[label] = tuple(sent) if is_list else sent
    return found


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the outermost wrapper's signature, since a decorator may supply arguments itself."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name what is imported only under TYPE_CHECKING.
        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, follow_wrapped=False, **options)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Tell whether a call may have this many positional arguments."""
    try:
        signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-ins have no signature.
    return True
