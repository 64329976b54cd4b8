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
LOOK_AHEAD = 2000  # How many ids of the list share one wait for their hashes.
SEEN_FOR = 10.0  # After this many seconds, the same id may have been pushed anew.

_seen: dict[Channel, dict[str, float]] = {}  # When each id was first seen on the backup list.


class Swept(NamedTuple):
    """What one batch did to a backup list."""

    new: int = 0  # Messages that were admitted, and were no duplicates.
    taken: int = 0  # Entries that were removed from the list.
    left: int = 0  # Entries that are still on it.
    full: bool = False  # Whether a full backlog cut the batch short.


def sweep_batch(channel: Channel) -> Swept:
    """Admit the oldest entries of the backup list, and only then remove them."""
    by_id = channel.backup_holds == "ids"
    length, items = backup.read(channel, HASHES_PER_BATCH if by_id else admission.CHUNK_ENTRIES)
    if not items:
        return Swept()
    if by_id:
        entries = _from_hashes(channel, items)
    else:
        entries = [_from_body(channel, item) for item in items]
    if not entries:
        time.sleep(0.02)  # The first id waits for its hash, and callers would otherwise spin.
    # Even when Redis is full: moving entries takes little memory, and nothing else frees the list.
    accepted, new = _admit(channel, entries, despite_memory=True)
    if accepted:
        if by_id:
            backup.expire_contents(channel, [entry.id for entry in entries[:accepted]])
        backup.remove(channel, items[:accepted])
    return Swept(new, taken=accepted, left=length - accepted, full=accepted < len(entries))


def admit_live(channel: Channel, bodies: Sequence[bytes]) -> int:
    """Return how many were accepted. The rest found the backlog full."""
    accepted, _ = _admit(channel, [_from_body(channel, body) for body in bodies])
    return accepted


def _admit(channel: Channel, entries: list[Entry], despite_memory: bool = False) -> tuple[int, int]:
    """Return how many were accepted, and how many of those were no duplicates."""
    accepted = new = 0
    for chunk in admission.chunks(entries):
        result = admission.admit(channel, chunk, despite_memory=despite_memory)
        accepted += result.accepted
        new += result.accepted - len(result.duplicates)
        if logger.isEnabledFor(logging.DEBUG):
            for index in result.duplicates:
                message_id = chunk[index].id
                fields = about(channel.name, message_id)
                logger.debug("Skipped duplicate %r on %s.", message_id, channel.name, extra=fields)
        if result.accepted < len(chunk):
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
    key = None
    problem = too_large(channel, body) if len(body) > channel.max_size else ""
    if not (from_hash or channel.ordering_key or problem):
        return Entry(message_id, body)
    try:
        key = identity.ordering_key(channel, body, from_hash) if channel.ordering_key else None
    except Exception as error:
        problem = brief(f"its ordering key can't be worked out: {describe(error)}")
    return Entry(message_id, body, details=Details(key=key, from_hash=from_hash, problem=problem))


def _from_hashes(channel: Channel, items: list[bytes]) -> list[Entry]:
    """Return the items' entries, up to the first whose hash may yet be written."""
    ids = [_as_id(item) for item in items]
    hashes = _read_hashes(channel, {each for each in ids if each is not None})
    entries = []
    for item, message_id in zip(items, ids, strict=True):
        if message_id is None:
            unusable = Details(missing="the backup list's entry is not a valid id")
            entries.append(Entry(identity.content_id(item), item, details=unusable))
        elif hashes.get(message_id) == {} and _may_yet_come(channel, message_id):
            break
        else:
            entries.append(_from_hash(channel, message_id, hashes.get(message_id, {})))
    for entry in entries:
        _seen.get(channel, {}).pop(entry.id, None)
    return entries


def _read_hashes(channel: Channel, ids: set[str]) -> dict[str, dict[bytes, bytes]]:
    """Return each id's content hash, empty if it is missing. Processed ids are left out."""
    # An older consumer may have handled the message, and deleted its hash.
    wanted = list(ids - backup.processed(channel, list(ids))) if ids else []
    return dict(zip(wanted, backup.contents(channel, wanted), strict=True))


def _may_yet_come(channel: Channel, message_id: str) -> bool:
    """Wait HASH_WAIT for a missing hash. The ids behind it on the list share that one wait."""
    now = time.monotonic()
    seen = _seen.get(channel, {})
    if seen.get(message_id, -math.inf) < now - SEEN_FOR:
        _, items = backup.read(channel, LOOK_AHEAD)
        listed_ids = filter(None, map(_as_id, items))
        seen = dict.fromkeys([message_id, *listed_ids], now)
        _seen[channel] = seen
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
