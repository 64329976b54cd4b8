"""Admits what outside publishers send: live bodies, and the backup list."""

import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ..broker import admission, backup
from ..conf import Channel
from ..content import identity
from ..content.entries import too_large
from ..content.records import Details, Entry
from ..telemetry.log import about, brief, describe, logger

HASHES_PER_BATCH = 32  # They are read whole, and are meant for large messages.
HASH_WAIT = 2.0  # A publisher may push the id just before it writes the hash.
LOOK_AHEAD = 2000
SEEN_FOR = 10.0  # After this many seconds, the same id may have been pushed anew.

_seen: dict[Channel, dict[str, float]] = {}  # When each id was first seen on the backup list.


class Swept(NamedTuple):
    new: int = 0
    taken: int = 0
    left: int = 0
    full: bool = False


def sweep_batch(channel: Channel) -> Swept:
    """Admit the oldest entries of the backup list, and only then remove them."""
    by_id = channel.backup_holds == "ids"
    length, items = backup.read(channel, HASHES_PER_BATCH if by_id else admission.CHUNK_ENTRIES)
    if not items:
        return Swept()
    entries = _from_hashes(channel, items) if by_id else [_from_body(channel, i) for i in items]
    if not entries:
        time.sleep(0.02)  # The first id waits for its hash, and callers would otherwise spin.
    # Even when Redis is full: moving entries takes little memory, and nothing else frees the list.
    accepted, new = _admit(channel, entries, despite_memory=True)
    if accepted:
        if by_id:
            backup.expire_contents(channel, [entry.id for entry in entries[:accepted]])
        backup.remove(channel, items[:accepted])
    return Swept(new, accepted, length - accepted, accepted < len(entries))


def admit_live(channel: Channel, bodies: Sequence[bytes]) -> int:
    """Return how many were accepted. The rest found the backlog full."""
    return _admit(channel, [_from_body(channel, body) for body in bodies])[0]


def _admit(channel: Channel, entries: list[Entry], despite_memory: bool = False) -> tuple[int, int]:
    accepted = new = 0
    for run in admission.chunks(entries):
        result = admission.admit(channel, run, despite_memory=despite_memory)
        count, duplicates = result.accepted, result.duplicates
        accepted, new = accepted + count, new + count - len(duplicates)
        if logger.isEnabledFor(logging.DEBUG):
            for message_id in (run[index].id for index in duplicates):
                fields = about(channel.name, message_id)
                logger.debug("Skipped duplicate %r on %s.", message_id, channel.name, extra=fields)
        if count < len(run):
            break
    return accepted, new


def _from_body(channel: Channel, body: bytes) -> Entry:
    try:
        return _entry(channel, identity.message_id(channel, body), body)
    except Exception as error:
        # Outside publishers can't be refused, so each group gets it as a dead letter.
        problem = f"its id can't be worked out: {describe(error)}"
        return Entry(identity.content_id(body), body, details=Details(problem=brief(problem)))


def _entry(channel: Channel, message_id: str, body: bytes, from_hash: bool = False) -> Entry:
    key, problem = None, too_large(channel, body) if len(body) > channel.max_size else ""
    if not (from_hash or channel.ordering_key or problem):
        return Entry(message_id, body)
    try:
        key = identity.ordering_key(channel, body, from_hash) if channel.ordering_key else None
    except Exception as error:
        problem = brief(f"its ordering key can't be worked out: {describe(error)}")
    return Entry(message_id, body, details=Details(key=key, from_hash=from_hash, problem=problem))


def _from_hashes(channel: Channel, items: list[bytes]) -> list[Entry]:
    """Return the items' entries, up to the first whose hash may yet be written."""
    ids = {item: message_id for item in items if (message_id := _as_id(item))}
    # An older consumer may have handled the message, and deleted its hash.
    wanted = list(set(ids.values()) - backup.processed(channel, list(ids.values()))) if ids else []
    hashes = dict(zip(wanted, backup.contents(channel, wanted), strict=True))
    entries = []
    for item in items:
        if (message_id := ids.get(item)) is None:
            unusable = Details(missing="the backup list's entry is not a valid id")
            entries.append(Entry(identity.content_id(item), item, details=unusable))
        elif hashes.get(message_id) == {} and _may_yet_come(channel, message_id):
            break
        else:
            entries.append(_from_hash(channel, message_id, hashes.get(message_id, {})))
    for entry in entries:
        _seen.get(channel, {}).pop(entry.id, None)
    return entries


def _may_yet_come(channel: Channel, message_id: str) -> bool:
    """Wait HASH_WAIT for a missing hash. The ids behind it on the list share that one wait."""
    now, seen = time.monotonic(), _seen.get(channel, {})
    if seen.get(message_id, -math.inf) < now - SEEN_FOR:
        ahead = filter(None, map(_as_id, backup.read(channel, LOOK_AHEAD)[1]))
        seen = _seen[channel] = dict.fromkeys([message_id, *ahead], now)
    return now < seen.get(message_id, now) + HASH_WAIT


def _as_id(item: bytes) -> str | None:
    try:
        return identity.checked_id(item.decode())
    except ValueError:
        return None


def _from_hash(channel: Channel, message_id: str, fields: dict[bytes, bytes]) -> Entry:
    if not fields:
        [key] = channel.keys(channel.content_key, [message_id])
        return Entry(message_id, b"", details=Details(missing=f"its content hash {key} is missing"))
    if b"body" in fields:
        return _entry(channel, message_id, fields[b"body"])
    try:
        body = msgspec.json.encode({key.decode(): value.decode() for key, value in fields.items()})
    except UnicodeDecodeError:
        problem = "its content hash has no body field, and isn't UTF-8"
        return Entry(
            message_id, repr(fields).encode(), details=Details(from_hash=True, problem=problem)
        )
    return _entry(channel, message_id, body, from_hash=True)
