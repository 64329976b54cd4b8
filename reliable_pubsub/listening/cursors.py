"""A mark as text, fit for a URL or a Last-Event-ID header."""

import re
import reprlib
from zlib import crc32

from ..broker.broadcast import Mark
from ..exceptions import InvalidCursor

# Lua counts exactly up to 2**53, which is thirteen hexadecimal digits.
_FORM = re.compile(r"([0-9a-f]{1,13})-([0-9a-f]{1,13})-([0-9a-f]{1,13})-[0-9a-f]{8}")


def write(channel: str, mark: tuple[int, int, int]) -> str:
    """The checksum tells another channel's cursor, or a damaged one. It is no signature."""
    era, position, stamp = mark
    text = f"{era:x}-{position:x}-{stamp:x}"
    return f"{text}-{crc32(f'{text} {channel}'.encode()):08x}"


def read(channel: str, cursor: object) -> Mark:
    found = _FORM.fullmatch(cursor) if isinstance(cursor, str) else None
    if found:
        mark = Mark(*(int(part, 16) for part in found.groups()))
        if write(channel, mark) == cursor:
            return mark
    raise InvalidCursor(
        f"{reprlib.repr(cursor)} is not a cursor of channel {channel!r}. `after` takes the "
        "`cursor` of one of its messages, unchanged."
    )
