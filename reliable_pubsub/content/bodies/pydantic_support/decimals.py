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

# Every body is searched, and a search for fixed text is the fastest. So all digits become 0.
_TO_ZEROS = bytes.maketrans(b"123456789.E", b"0000000000e")
_MANY_DIGITS = b"0" * 16
_LARGE_EXPONENT = re.compile(rb"0e[-+]?000+\s*(?:[,\]}]|$)")
_FRACTION = re.compile(rb"-?[0-9]+[.eE]")
_read_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


def may_be_long(body: bytes) -> bool:
    """Look for a number that a float may not hold. A match inside a string costs only time."""
    shape = body.translate(_TO_ZEROS)
    return _MANY_DIGITS in shape or _LARGE_EXPONENT.search(shape) is not None


def quoted(raw: Raw, wants_decimal: Callable[[Path], bool], path: Path = ()) -> Raw:
    """Quote the numbers in valid JSON that a float would round. All else keeps its bytes."""
    text = bytes(raw)
    if _FRACTION.match(text):
        if _is_rounded(text.decode()) and wants_decimal(path):
            return Raw(b'"%b"' % text)
        return raw
    if not (text.startswith((b"{", b"[")) and may_be_long(text)):
        return raw
    try:
        value = _read_one_level(raw)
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
