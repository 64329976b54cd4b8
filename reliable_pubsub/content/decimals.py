"""
Quotes the long numbers that are meant for a pydantic model's Decimal fields.

pydantic reads a JSON number through a float, which has about 16 digits, but a string exactly.
"""

import re
from collections.abc import Callable
from decimal import Decimal

import msgspec
from msgspec import Raw

from .core_schemas import Path

# What a float may not hold. This can match inside a string too, which costs only time.
_LONG = re.compile(rb"[0-9](?:[0-9.]{15}|[eE][-+]?[0-9]{3,}\s*[,\]}])")
_FRACTION = re.compile(rb"-?[0-9]+[.eE]")
_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


def may_be_long(body: bytes) -> bool:
    return _LONG.search(body) is not None


def quoted(raw: Raw, wants_decimal: Callable[[Path], bool], path: Path = ()) -> Raw:
    """Take valid JSON. Every other value keeps its bytes."""
    text = bytes(raw)
    if _FRACTION.match(text):
        return Raw(b'"%b"' % text) if wants_decimal(path) and _is_rounded(text.decode()) else raw
    if not (text.startswith((b"{", b"[")) and may_be_long(text)):
        return raw
    try:
        value = _one_level(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return raw  # A fault in a key, which the next reading reports.
    new: object
    if isinstance(value, dict):
        new = {key: quoted(part, wants_decimal, (*path, key)) for key, part in value.items()}
    else:
        new = [quoted(part, wants_decimal, (*path, index)) for index, part in enumerate(value)]
    return raw if new == value else Raw(msgspec.json.encode(new))


def _is_rounded(number: str) -> bool:
    try:
        return Decimal(repr(float(number))) != Decimal(number)
    except ArithmeticError:
        return True  # Its exponent is too large even for a Decimal, as pydantic will say.
