"""
What this process knows of each channel's groups, so that it can tell a Redis that has forgotten.

Replies bring the roster's version, which changes with the groups and is lost with them.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from ...conf import Channel
from ...exceptions import BrokerError, OperationError
from ...telemetry.log import about, logger
from ...transport.client import get_client
from .. import groups
from ..inspection import Paused
from ..scripts import Script
from . import losses

_MERGE = Script("roster/merge")


class _Roster(NamedTuple):
    version: str | None
    groups: list[str]
    removed: dict[str, int]  # With the time, in ms.
    pauses: list[tuple[str, Paused]]


class _Merged(msgspec.Struct):
    version: str
    groups: list[str]
    removed: list[tuple[str, int]]  # Each with the time, in ms.
    registered: list[tuple[str, int]]  # By this call, each with the messages that it has missed.
    unwanted: list[str]  # Back though they were removed, and not wanted since.
    pauses: list[tuple[str, Paused]]  # Those of operators, each with its group.


_UNKNOWN = _Roster(None, [], {}, [])
_rosters: WeakKeyDictionary[Channel, _Roster] = WeakKeyDictionary()


def merge_if_changed(channel: Channel, version: str) -> bool:
    """Tell Redis what we know, unless its roster is as we last saw it. Return whether we did."""
    if _rosters.get(channel, _UNKNOWN).version == version:
        return False
    _merge(channel, deadline=0)
    return True


def keep_up(channel: Channel, version: str, deadline: float = 0) -> None:
    """Call this with the version in each reply. If it fails, the next call tries again."""
    if _rosters.get(channel, _UNKNOWN).version != version:
        with suppress(BrokerError):
            _merge(channel, deadline)


def register(channel: Channel, addressees: Collection[str] = (), deadline: float = 0) -> None:
    """
    Register the channel's GROUPS, and those that a message is addressed to.

    Call this before admitting: with START "new", a group misses what comes before it.
    """
    known = _rosters.get(channel)
    if known is None or set(addressees).difference(known.groups, known.removed):
        _merge(channel, deadline, addressees)


def log_registration(channel: Channel, group: str, missed: int) -> None:
    text = "Registered group %s on %s. Earlier messages that it has missed: %d."
    log = logger.warning if missed else logger.info
    log(text, group, channel.name, missed, extra=about(channel.name))


def _merge(channel: Channel, deadline: float, addressees: Collection[str] = ()) -> None:
    known = _rosters.get(channel, _UNKNOWN)
    command = _MERGE.on(
        channel.name,
        known=known.groups,
        known_removed=known.removed,
        known_pauses=known.pauses,
        listed=[*channel.groups, *addressees],
        start=channel.start,
    )
    merged = msgspec.msgpack.decode(get_client().call(command, deadline=deadline), type=_Merged)
    for name, missed in merged.registered:
        log_registration(channel, name, missed)
    if known.groups and {name for name, _ in merged.registered} >= set(known.groups):
        losses.note(channel, deadline)

    removed = dict(merged.removed)
    for name in set(channel.groups) & set(removed) - set(known.removed):
        text = "Group %s was removed from %s, so it gets no messages, though GROUPS lists it."
        logger.warning(text, name, channel.name, extra=about(channel.name))
    for name in merged.unwanted:
        with suppress(OperationError):  # It has a live consumer after all.
            _remove(channel, name)
            merged.groups.remove(name)
            removed[name] = known.removed[name]
    _rosters[channel] = _Roster(merged.version, merged.groups, removed, merged.pauses)


def _remove(channel: Channel, group: str) -> None:
    is_gone = False
    while not is_gone:
        is_gone, _ = groups.remove_batch(channel, group)
