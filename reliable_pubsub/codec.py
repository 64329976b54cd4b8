"""Turns data into a body and back, by the channel's FORMAT and SCHEMA."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from django.utils.functional import Promise

from .conf import Channel
from .exceptions import InvalidMessage
from .message import Outgoing


def _as_text(value: Any) -> str:
    if isinstance(value, Promise | str):  # Lazy translations, and safe strings.
        return str.__str__(value) if isinstance(value, str) else str.__str__(str(value))
    raise TypeError(f"JSON can't hold a {type(value).__name__}")


_to_json = msgspec.json.Encoder(enc_hook=_as_text).encode


def _refuse_mistakes(data: Any) -> None:
    """JSON could hold these, but receivers would not get what was meant."""
    if isinstance(data, bytes | bytearray | memoryview):
        raise TypeError("its FORMAT is 'json', and this is bytes")
    if isinstance(data, Outgoing):
        raise TypeError("Outgoing is for publish_many(); publish() takes id= and headers=")


def encode(channel: Channel, data: Any) -> bytes:
    try:
        if channel.format == "json":
            if type(data) is not dict:
                _refuse_mistakes(data)
            body = _to_json(data)
            # msgspec writes NaN and infinity as null, without a word.
            if b"null" in body and not isinstance(data, msgspec.Raw):
                json.dumps(msgspec.to_builtins(data, enc_hook=_as_text), allow_nan=False)
            if channel.schema:
                decoder(channel)(body)
            return body
        if channel.format == "text" and isinstance(data, str | Promise):
            return _as_text(data).encode()
        if channel.format == "bytes" and isinstance(data, bytes | bytearray | memoryview):
            return bytes(data)
        raise TypeError(f"its FORMAT is {channel.format!r}, and this is a {type(data).__name__}")
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidMessage(f"Channel {channel.name!r} can't take this data: {error}.") from error


@lru_cache(maxsize=4096)
def decoder(channel: Channel, from_hash: bool = False) -> Callable[[bytes], Any]:
    """
    Return the function that reads the channel's bodies.

    A content hash is stored as JSON whatever the FORMAT. Its values are all strings, so a
    SCHEMA may convert them.
    """
    if channel.format == "json" or from_hash:
        return msgspec.json.Decoder(channel.schema or Any, strict=not from_hash).decode
    return bytes.decode if channel.format == "text" else bytes
