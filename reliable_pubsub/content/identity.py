"""Works out a message's id and ordering key from its body."""

import hashlib
import os
import uuid
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from ..conf import Channel, get_config
from ..conf.options import Rule
from ..telemetry.log import about, describe, logger
from .bodies import codec
from .bodies.reading import json_reader
from .bodies.structure import unwrap_lazy
from .bodies.unlisted import Unlisted

MAX_ID_LENGTH = 255
GENERATED_ID_LENGTH = 32

# Through floats, two long numbers that differ could give one id.
_from_json = json_reader(msgspec.json.Decoder(float_hook=Decimal).decode)
_to_json = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
_failed_on_unlisted: set[Channel] = set()  # Each is warned about once.


def new_id() -> str:
    return os.urandom(GENERATED_ID_LENGTH // 2).hex()


def content_id(body: bytes) -> str:
    """Return what Java's UUID.nameUUIDFromBytes() gives for the body."""
    return str(uuid.UUID(bytes=hashlib.md5(body, usedforsecurity=False).digest(), version=3))


def checked_id(value: Any) -> str:
    if type(value) is not str:
        value = unwrap_lazy(value)
    if isinstance(value, bool) or not isinstance(value, str | int | uuid.UUID):
        raise ValueError(f"an id must be a str, int or UUID, not {type(value).__name__}")
    text = str.__str__(value) if isinstance(value, str) else str(value)
    if not 0 < len(text) <= MAX_ID_LENGTH:
        raise ValueError(f"an id must have 1 to {MAX_ID_LENGTH} characters, not {len(text)}")
    if "\0" in text:  # PostgreSQL can't store it.
        raise ValueError("an id can't contain a NUL character")
    text.encode()  # Raises for half of a surrogate pair, which can't be stored.
    return text


def current_scope(channel: Channel) -> str:
    """Ask SCOPE for the tenant. Outside publishers know of none, so PLAIN_PUBSUB has none."""
    function = get_config().scope
    tenant = function() if function and not channel.plain_pubsub else None
    if tenant is None or tenant == "":
        return ""
    try:
        return checked_id(tenant)
    except ValueError as error:
        raise ValueError(f"SCOPE must return None or what could be an id, and {error}") from None


def message_id(channel: Channel, body: bytes) -> str:
    """Apply the channel's ID rule. A rule's own function may raise anything."""
    found = _apply_rule(channel, channel.id_rule, body, from_hash=False)
    if len(found) > MAX_ID_LENGTH:
        return _digest(found)
    return checked_id(found) if found else content_id(body)


def ordering_key(channel: Channel, body: bytes, from_hash: bool = False) -> str:
    """Apply the channel's ORDERING_KEY. Messages that lack one share the empty key."""
    key = _apply_rule(channel, channel.ordering_key, body, from_hash)
    # The key becomes part of a Redis key's name, so it has to be short.
    return key if len(key.encode()) <= MAX_ID_LENGTH else _digest(key)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _apply_rule(channel: Channel, rule: Rule | None, body: bytes, from_hash: bool) -> str:
    if callable(rule):
        data = codec.decoder(channel, from_hash)(body)
        if channel.events and isinstance(data, Unlisted):
            return _apply_to_unlisted(channel, rule, data)
        return _as_text(rule(data))
    if not isinstance(rule, tuple):
        return ""
    is_json = channel.format == "json" or from_hash
    fields = _from_json(body) if is_json else _pairs(codec.decoder(channel)(body))
    if not isinstance(fields, dict):
        fields = {}
    values = [_as_text(fields.get(name)) for name in rule]
    if not all(values):
        _warn_once_of_missing_field(channel, rule[values.index("")])
        return ""
    if len(values) == 1:
        return values[0]
    return ":".join([value.replace("\\", "\\\\").replace(":", "\\:") for value in values])


def _apply_to_unlisted(channel: Channel, rule: Callable[[Any], Any], event: Unlisted) -> str:
    """The function was written for other types. If it fails, the message is not at fault."""
    try:
        return _as_text(rule(event))
    except Exception as error:
        if channel not in _failed_on_unlisted:
            _failed_on_unlisted.add(channel)
            logger.warning(
                "A rule of %s fails on the unlisted event type %r: %s. Without an ID, a hash of "
                "the body is the id; without an ORDERING_KEY, such messages share one key.",
                channel.name,
                type(event).__name__,
                describe(error),
                extra=about(channel.name),
            )
        return ""


@lru_cache(maxsize=4096)
def _warn_once_of_missing_field(channel: Channel, field: str) -> None:
    """The fallback is by design, but a misspelt field would otherwise never show."""
    logger.warning(
        "A message on %s lacks the field %r. Without an ID field, a hash of the body is the id; "
        "without an ORDERING_KEY field, it shares one key with all such messages.",
        channel.name,
        field,
        extra=about(channel.name),
    )


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return ""
    return str(value) if isinstance(value, uuid.UUID) else _to_json(value).decode()


def _pairs(text: str) -> dict[str, str]:
    """Read `key:value,key:value`. A key that is given two values counts as missing."""
    pairs: list[tuple[str, list[str]]] = []
    for part in text.split(","):
        key, colon, value = part.partition(":")
        if colon:
            pairs.append((key.strip(), [value]))
        elif pairs and part.strip():
            pairs[-1][1].append(part)  # The comma was inside a value.
    fields: dict[str, str] = {}
    for key, pieces in pairs:
        value = ",".join(pieces).strip()
        if fields.setdefault(key, value) != value:
            fields[key] = ""
    return fields
