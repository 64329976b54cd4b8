"""
A broadcast channel in Redis: a stream that waits for nobody, and is trimmed as it grows.

A mark names a place in it. Positions are used again after Redis has lost data, so a mark also has
the time at which its entry was admitted, and the channel's era.

Redis can't know what it has lost. So each process brings, with every call, the furthest mark that
it has seen confirmed. If Redis lacks that, a new era begins, and no earlier mark holds any more.
Marks that come from outside, as cursors, are only checked, and never begin an era.

Since all those processes may have ended, a restart of Redis begins an era too. See restarts.lua.
"""

from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...conf import Channel
from ...content.records import Delivery
from ...exceptions import BrokerError
from ...transport.client import get_client
from .. import inspection
from ..scripts import Script, base_key, milliseconds

WITNESS_PATIENCE = 0.5

_READ = Script("broadcast/read")


class Mark(NamedTuple):
    era: int  # When it began, in µs.
    position: int
    stamp: int  # When the entry at that position was admitted, in ms.


class Reading(NamedTuple):
    now: int  # On the channel's clock.
    next_due: int | None  # Of the first timer that waits in Redis.
    end: Mark  # Of the whole stream.
    start: Mark | None  # Just before the deliveries. None if some that were asked for are gone.
    deliveries: list[Delivery]


_confirmed: WeakKeyDictionary[Channel, Mark] = WeakKeyDictionary()
_published: WeakKeyDictionary[Channel, Mark] = WeakKeyDictionary()


def wake_up_name(channel: Channel) -> str:
    return f"{base_key(channel.name)}:listeners"


def read(
    channel: Channel,
    *,
    after: Mark | None = None,
    since: int | None = None,
    last: int | None = None,
    deadline: float = 0,
) -> Reading:
    """
    Read a page `after` a mark or `since` a time, up to position `last`. With neither, read none.

    It returns only what a replica has too, so that a failover takes nothing back.
    """
    seen = _confirmed.get(channel)
    command = _READ.on(channel.name, seen=seen, after=after, since=since, last=last)
    now, next_due, end, start, entries = get_client().call(command, durable=True, deadline=deadline)
    _advance(_confirmed, channel, Mark(*end))
    deliveries = [inspection.delivery(channel, entry) for entry in entries]
    return Reading(now, next_due, Mark(*end), start and Mark(*start), deliveries)


def witness(channel: Channel) -> None:
    """Tell Redis what this process has seen, and see what has come since."""
    with suppress(BrokerError):  # The caller comes again.
        read(channel, deadline=monotonic() + WITNESS_PATIENCE)


def last_published(channel: Channel) -> Mark | None:
    """Return the stream's end as of this process's last admission."""
    return _published.get(channel)


def admitting(script: Script, channel: Channel, arguments: dict[str, Any]) -> Script:
    """Return the script to run in place of one of admission's, and add its arguments."""
    arguments["history"] = channel.history
    arguments["history_ttl"] = milliseconds(channel.history_ttl)
    arguments["seen"] = _confirmed.get(channel)
    return script.within("broadcast/admit")


def admitted(channel: Channel, reply: Any, is_confirmed: bool) -> Any:
    """Take that script's reply, and return the part that admission's own has given."""
    end, own_reply = reply
    _advance(_published, channel, Mark(*end))
    if is_confirmed:
        _advance(_confirmed, channel, Mark(*end))
    return own_reply


def _advance(marks: WeakKeyDictionary[Channel, Mark], channel: Channel, mark: Mark) -> None:
    marks[channel] = max(mark, marks.get(channel, mark))  # Threads' replies come in any order.
