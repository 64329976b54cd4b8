"""Finds messages by what they hold, for an operator who knows the order but not the id."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ..broker import whereabouts
from ..conf import Channel
from ..content.records import Delivery, Details

_FIELD_AND_VALUE = re.compile(r"([\w.-]+) ?= ?(.+)")
_read_json = msgspec.json.Decoder(float_hook=str).decode  # A number keeps its spelling.


class Wanted(NamedTuple):
    value: str
    field: str = ""  # Such as "order_id" or "customer.id", at any depth.
    is_key: bool = False  # The value may be the ordering key instead.

    @property
    def part_of_body(self) -> str | None:
        """Return what every match's body holds, however its writer has escaped the value."""
        return max(re.findall(r"\w*", self.value, re.ASCII), key=len) if self.field else None

    def is_in(self, details: Details, body: bytes) -> bool:
        if self.is_key and details.key == self.value:
            return True
        if not self.field:
            return False
        try:
            path = self.field.split(".")
            return self.value in _values_at(_read_json(body.removeprefix(BOM_UTF8)), path, path)
        except (msgspec.DecodeError, ValueError, RecursionError):  # It is not JSON.
            return False


def parse(text: str) -> Wanted | None:
    """Read "field=value". The field "key" stands for the ordering key too."""
    found = _FIELD_AND_VALUE.fullmatch(text.strip())
    if not found or not text.isprintable():
        return None
    return Wanted(found[2], found[1], is_key=found[1] == "key")


def ordering_key(text: str) -> Wanted | None:
    return Wanted(text, is_key=True) if text.isprintable() else None


def in_redis(channel: Channel, groups: Iterable[str], wanted: Wanted) -> Iterator[Delivery]:
    """Look in the stream, and then at what has left it. Several groups may yield one message."""
    key = wanted.value if wanted.is_key else None
    for group in (None, *groups):
        for message in whereabouts.sift(channel, group, wanted.part_of_body, key):
            if wanted.is_in(message.details, message.body):
                yield message


def _values_at(data: Any, rest: Sequence[str], path: Sequence[str]) -> Iterator[str]:
    """`rest` is what is left of the path. A new match of the whole may start at any depth."""
    if isinstance(data, list):
        for item in data:
            yield from _values_at(item, rest, path)
    elif isinstance(data, dict):
        if rest and rest[0] in data:
            yield from _values_at(data[rest[0]], rest[1:], ())
        for value in data.values() if path else ():
            yield from _values_at(value, path, path)
    elif not rest:
        is_constant = data is None or isinstance(data, bool)
        yield msgspec.json.encode(data).decode() if is_constant else str(data)
