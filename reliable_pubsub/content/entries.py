"""Checks and encodes what is published."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from ..conf import Channel, get_config, values
from ..exceptions import InvalidMessage
from ..telemetry.log import describe
from . import identity
from .bodies import codec
from .bodies.structure import unwrap_lazy
from .records import Details, Entry

MAX_HEADERS_SIZE = 16 * 1024


def prepare(
    channel: Channel,
    data: Any,
    id: Any = None,
    headers: Mapping[str, str] | None = None,
    trace: Mapping[str, str] | None = None,
    is_scoped: bool = False,
) -> Entry:
    """Return the entry for a message. If its id is to be generated, that is still empty."""
    body = codec.encode(channel, data)
    if len(body) > channel.max_size:
        raise refusal(channel, too_large(channel, body))
    has_details = headers or trace or is_scoped or channel.ordering_key
    # A consumer holds an event of a type that it doesn't list, if its own service has sent it.
    service = (get_config().group or "") if channel.events else ""
    if id is None and not has_details and not channel.id_rule:
        return Entry("", body, True, _from_service(service)) if service else Entry("", body, True)
    try:
        message_id = _id(channel, body, id)
        details = Details(
            headers=_headers(headers or {}, trace or {}) if headers or trace else "",
            key=identity.ordering_key(channel, body) if channel.ordering_key else None,
            scope=identity.current_scope(channel) if is_scoped else "",
            service=service,
        )
    except Exception as error:  # A rule's own function may raise anything.
        cause = error if type(error) is ValueError else describe(error)
        raise refusal(channel, cause) from error
    return Entry(message_id, body, not message_id, details)


@cache
def _from_service(service: str) -> Details:
    return Details(service=service)


def address(channel: Channel, entry: Entry, group: Any) -> None:
    """Make the entry one for that group alone."""
    if channel.broadcast:
        raise refusal(channel, "it has BROADCAST, and so no group for `to` to name")
    if channel.plain_pubsub:
        raise refusal(channel, "it has PLAIN_PUBSUB, whose subscribers get every message")
    try:
        entry.details = msgspec.structs.replace(entry.details, to=values.group_name(group))
    except ValueError as error:
        raise refusal(channel, f"`to` {str(error).rstrip('.')}") from None


def refusal(channel: Channel, cause: object, more: str = "") -> InvalidMessage:
    return InvalidMessage(f"Channel {channel.name!r} refuses it: {cause}.{more}")


def too_large(channel: Channel, body: bytes) -> str:
    return f"the body has {len(body):,} bytes, and MAX_SIZE is {channel.max_size:,}"


def _id(channel: Channel, body: bytes, given: Any) -> str:
    if given is None:
        return identity.message_id(channel, body) if channel.id_rule else ""
    message_id = identity.checked_id(given)
    # Listeners work the id out from the echoed body, and would take it for a second message.
    if channel.plain_pubsub and channel.id_rule:
        by_rule = identity.message_id(channel, body)
        if by_rule != message_id:
            raise ValueError(f"its ID rule gives {by_rule!r}, so the id can't be {message_id!r}")
    return message_id


def plain_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return a new dict of plain strings, or raise ValueError."""
    if type(headers) is dict and {*map(type, headers), *map(type, headers.values())} == {str}:
        return headers.copy()
    if not isinstance(headers, Mapping):
        kind = type(headers).__name__
        raise ValueError(f"headers must be a dict of strings to strings, not {kind}")
    return {
        _text(name, name, "name"): _text(value, name, "value") for name, value in headers.items()
    }


def _headers(headers: Mapping[str, str], trace: Mapping[str, str]) -> str:
    """Return them as JSON. The trace's own don't count toward the limit."""
    own = plain_headers(headers)
    encoded = msgspec.json.encode(own)
    size = len(encoded)
    if size > MAX_HEADERS_SIZE:
        raise ValueError(f"the headers have {size:,} bytes, and the limit is {MAX_HEADERS_SIZE:,}")
    if trace:
        encoded = msgspec.json.encode(own | dict(trace))
    return encoded.decode()


def _text(value: Any, header: Any, part: str) -> str:
    if type(value) is not str:
        value = unwrap_lazy(value)
    if not isinstance(value, str):
        kind = type(value).__name__
        raise ValueError(f"the {part} of the header {header!r} must be a string, not {kind}")
    return str.__str__(value)
