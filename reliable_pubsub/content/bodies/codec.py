"""Turns data into a body and back, by the channel's FORMAT, SCHEMA and EVENTS."""

from functools import lru_cache, partial
from typing import Any

import msgspec

from ...conf import Channel
from ...exceptions import InvalidMessage
from ...message import Outgoing
from . import events, unreadable, writing
from .equality import comparison
from .reading import Reader, json_reader, typed_reader
from .structure import unwrap_lazy

read_json = json_reader(msgspec.json.Decoder().decode)


class Encoded(msgspec.Struct, gc=False):
    """JSON that a layer above has checked and written itself."""

    body: bytes


def _refuse_mistakes(data: Any) -> None:
    """JSON could hold these, but receivers would not get what was meant."""
    if isinstance(data, bytes | bytearray | memoryview):
        raise TypeError("its FORMAT is 'json', and this is bytes")
    if isinstance(data, Outgoing):
        raise TypeError("Outgoing is for publish_many(); publish() takes id= and headers=")


def encode(channel: Channel, data: Any) -> bytes:
    try:
        if channel.format != "json":
            return _encode_text_or_bytes(channel, unwrap_lazy(data))
        if type(data) is not dict:
            if type(data) is Encoded:
                return data.body
            data = unwrap_lazy(data)
            _refuse_mistakes(data)
        if channel.schema:
            body = writing.write(data, typed=True)
            comparison.check_body(body, data, channel.schema, decoder(channel))
            return body
        if channel.events:
            return events.of(channel).encode(data)
        return writing.write(data)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InvalidMessage(f"Channel {channel.name!r} can't take this data: {cause}") from error


def _encode_text_or_bytes(channel: Channel, data: Any) -> bytes:
    if channel.format == "text" and isinstance(data, str):
        return str.encode(data)
    if channel.format == "bytes" and isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"its FORMAT is {channel.format!r}, and this is a {type(data).__name__}")


@lru_cache(maxsize=4096)
def decoder(channel: Channel, from_hash: bool = False) -> Reader:
    """
    Return the function that reads the channel's bodies. Its errors name the cause and the spot.

    A content hash is stored as JSON whatever the FORMAT. Its values are all strings, so a
    class may convert them. An event of a type that isn't listed is read as an `Unlisted`.
    """
    if channel.events:
        return partial(events.of(channel).read, from_hash=from_hash)
    if channel.format == "json" or from_hash:
        return typed_reader(channel.schema, strict=not from_hash) if channel.schema else read_json
    if channel.format == "text":
        # Only outside publishers add a byte order mark. Text from publish() arrives unchanged.
        return _read_text_without_bom if channel.plain_pubsub else read_text
    return bytes


def read_text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        error.reason = unreadable.why_not_text(body, error)
        raise


def _read_text_without_bom(body: bytes) -> str:
    return read_text(body).removeprefix("\ufeff")
