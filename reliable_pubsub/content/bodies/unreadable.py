"""Says why a body can't be read, and quotes the spot."""

import re

from ...telemetry.log import printable

REACH = 24  # Characters quoted on each side of the spot.

_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"\xac\xed\x00\x05": "it is a serialized Java object; in Spring, use StringRedisTemplate",
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16, not UTF-8",
    b"\x1f\x8b": "it is compressed with gzip",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "it is a Python pickle",
}
_NOT_A_NUMBER = re.compile(rb"-?(?:NaN|Infinity)")
# Whole pairs and other escapes are matched too, so that the group finds only a lone half.
_ESCAPE = re.compile(rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.")
_PAIR_LENGTH = 12


def why_not_text(body: bytes, error: UnicodeDecodeError) -> str:
    for start, cause in _OTHER_FORMATS.items():
        if body.startswith(start):
            return _at(cause, body, 0)
    return _at("it is not UTF-8", body, error.start)


def why_not_json(body: bytes, error: Exception) -> str:
    """msgspec calls most faults an invalid character, and half an emoji a truncated body."""
    try:
        body.decode()
    except UnicodeDecodeError as not_text:
        return why_not_text(body, not_text)
    if found := re.fullmatch(r"(.*) \(byte (\d+)\)", str(error)):
        cause, spot = found[1], int(found[2])
    else:
        cause, spot = str(error), len(body)

    start = spot - 1 if body.endswith(b"-", 0, spot) else spot
    if word := _NOT_A_NUMBER.match(body, start):
        return _at(f"JSON has no {word[0].decode()}", body, start)
    if re.search("surrogate|escape|truncated", cause):
        half = _lone_surrogate(body, spot)
        if half:
            cause = f"{half[1].decode()} is half of a character, such as an emoji cut in two"
            return _at(cause, body, half.start())
    return _at(cause, body, spot)


def _lone_surrogate(body: bytes, spot: int) -> re.Match[bytes] | None:
    for escape in _ESCAPE.finditer(body):
        is_at_spot = escape.start() >= spot - _PAIR_LENGTH
        # With no closing quote, the body really was cut short.
        if escape[1] and is_at_spot and b'"' in body[escape.end() :]:
            return escape
    return None


def quote(body: bytes, spot: int = 0) -> str:
    """Return the text around a byte, fit for a terminal."""
    width = 4 * REACH + 3  # Enough that a character cut at the far end is out of reach.
    before = body[max(spot - width, 0) : spot].decode(errors="surrogateescape")[-REACH:]
    after = body[spot : spot + width].decode(errors="surrogateescape")[:REACH]
    excerpt = (before + after).encode(errors="surrogateescape")
    return f"`{printable(excerpt.decode(errors='backslashreplace'))}`"


def _at(cause: str, body: bytes, spot: int) -> str:
    return f"{cause}, at byte {spot}: {quote(body, spot)}"
