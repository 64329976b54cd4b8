"""Turns a body into a value that every database's JSON column takes."""

import base64
import json
from codecs import BOM_UTF8
from typing import Any

import msgspec

from ..conf import Channel
from ..content.bodies import codec
from ..content.records import Delivery
from .tables import statement_limit

MAX_DEPTH = 30  # MariaDB takes deeper JSON for invalid.
OTHER_COLUMNS = 8192  # Bytes of the statement.


def of(channel: Channel, delivery: Delivery) -> Any:
    """Return JSON as it is, if a column can hold it; else text; and bytes as base64."""
    body = delivery.body
    if channel.format == "json" or delivery.details.from_hash:
        try:
            data = codec.read_json(body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass  # A SCHEMA may have skipped that part.
        else:
            if b"\\u0000" not in body and not _deeper_than(data, MAX_DEPTH):
                return data
    elif channel.format == "bytes":
        return base64.b64encode(body).decode()
    elif channel.plain_pubsub:
        body = body.removeprefix(BOM_UTF8)  # As the receivers had it.
    return body.decode(errors="backslashreplace").replace("\0", "\\x00")  # For PostgreSQL.


def fits(payload: Any, connection: Any) -> bool:
    """Tell whether a statement with this payload is short enough for the database."""
    limit = statement_limit(connection)
    if limit is None:
        return True
    text = json.dumps(payload)
    escapes = sum(text.count(char) for char in "\\'\"")
    return len(text) + escapes + OTHER_COLUMNS < limit


def _deeper_than(data: Any, limit: int) -> bool:
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return limit == 0 or any(_deeper_than(item, limit - 1) for item in items)
