"""Builds readers of JSON bodies. Their errors name the cause and the spot."""

from codecs import BOM_UTF8
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...conf.classes import is_model
from . import scalars, schema, unreadable
from .pydantic_support import decimals, pydantic_models

Reader = Callable[[bytes], Any]


def json_reader(decode: Reader) -> Reader:
    """Make a msgspec decoder skip a byte order mark, and explain a body that isn't JSON."""

    def read(body: bytes) -> Any:
        try:
            return decode(body)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if not body.startswith(BOM_UTF8) or body.startswith(BOM_UTF8 * 2):
                raise msgspec.DecodeError(unreadable.why_not_json(body, error)) from None
        return read(body.removeprefix(BOM_UTF8))

    return read


_read_raw = json_reader(msgspec.json.Decoder(msgspec.Raw).decode)


def typed_reader(cls: type, strict: bool) -> Reader:
    """Return a reader of bodies as instances. Unless `strict`, it converts strings to numbers."""
    read = _class_reader(cls, strict)
    rules = schema.of(cls)

    def read_every_digit(body: bytes) -> Any:
        if decimals.may_be_long(body):
            body = bytes(decimals.quoted(_read_raw(body), rules.wants_decimal))
        return read(body)

    return read_every_digit if rules.has_model_decimals else read


def _class_reader(cls: type, strict: bool) -> Reader:
    if is_model(cls):
        validate = pydantic_models.reader(cls, strict)
        # msgspec looks first, so that every channel takes the same JSON and explains it alike.
        return lambda body: validate(bytes(_read_raw(body)))
    rules = schema.of(cls)
    hook = partial(_custom_value, strict)
    read = json_reader(msgspec.json.Decoder(cls, strict=strict, dec_hook=hook).decode)

    def read_fully(body: bytes) -> Any:
        try:
            data = read(body)
        except msgspec.ValidationError:
            if not rules.has_times:
                raise
            data = read(rules.with_standard_times(_read_raw(body), strict))
        if rules.has_pydantic:
            schema.run_pydantic(data)
        return data

    return read_fully if rules.has_times or rules.has_pydantic else read


def _custom_value(strict: bool, cls: type, value: Any) -> Any:
    """msgspec asks this for each class that it doesn't know, and refuses a value of another."""
    if not is_model(cls):
        # Under freezegun a field's type may be its own datetime, which accepts a real one.
        base = scalars.base_of(cls)
        return msgspec.convert(value, base, strict=strict) if base else value
    try:
        return pydantic_models.reader(cls, strict)(msgspec.json.encode(value))
    except msgspec.ValidationError as error:
        # msgspec adds the model's own place to a ValueError.
        raise ValueError(f"{error} of {cls.__name__}") from None
