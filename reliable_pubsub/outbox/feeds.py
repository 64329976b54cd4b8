"""
Lets a layer above give the sweeper further messages to publish, from a table of its own.

The sweeper reads a feed's portion, and then writes it to the outbox in one of its transactions. So
each portion is published once, and after all that were read before it.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ..conf import Channel
from ..content.records import Entry


class Portion(NamedTuple):
    entries: list[Entry]
    # Takes the portion out of the feed's table, in the transaction that publishes it.
    settle: Callable[[], None]
    has_more: bool
    errors: Sequence[Exception] = ()  # Why some of it is left for later.


class Feed(Protocol):
    def serves(self, channel: Channel) -> bool: ...

    def due_query(self, connection: Any) -> str | None:
        """
        Return a SELECT of the time, in ms, at which the channel `seat.channel` next has work.

        It becomes part of the one statement that an idle sweeper runs. None means that the feed
        has nothing in this database.
        """

    def read(self, connection: Any, channel: Channel, serial: int) -> Portion:
        """Change nothing. `serial` is higher than for any earlier portion of the channel."""


FEEDS: list[Feed] = []


def serving(channel: Channel) -> list[Feed]:
    return [feed for feed in FEEDS if feed.serves(channel)]


def next_serial(last: int) -> int:
    """It follows the clock, in µs, so that it still rises after a backup has been restored."""
    return max(last + 1, time.time_ns() // 1000)
