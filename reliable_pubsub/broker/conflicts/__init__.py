"""Messages that were turned away for their id, though their body differs. admission/ keeps them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from time import monotonic, time
from weakref import WeakKeyDictionary

import msgspec

from ...conf import Channel
from ...content.records import NO_DETAILS, Details, Entry, moment
from ...content.timing import Delayed
from ...telemetry.log import about, logger
from ...transport.client import get_client
from ..scripts import Script

LOG_INTERVAL = 60.0

_READ = Script("conflicts/read")
_DISCARD = Script("conflicts/discard")
_quiet_until: WeakKeyDictionary[Channel, float] = WeakKeyDictionary()


class Conflict(msgspec.Struct):
    name: str  # Redis's name for it.
    number: int  # Later ones have higher numbers.
    id: str
    occurrence: str  # Tells it from other bodies with its id.
    at: int  # When it was turned away, in ms.
    details: Details = NO_DETAILS
    body: bytes = b""

    @property
    def turned_away_at(self) -> datetime:
        return moment(self.at)

    def as_entry(self) -> Entry:
        """Return an entry that is new to Redis and to the log, though it keeps its id."""
        published = self.details.published or self.at
        details = msgspec.structs.replace(
            self.details, occurrence=self.occurrence, published=published
        )
        is_delayed = details.due > time() * 1000
        return (Delayed if is_delayed else Entry)(self.id, self.body, details=details)


def read(channel: Channel) -> Iterator[Conflict]:
    """Yield the channel's conflicts, oldest first."""
    after = 0
    while rows := get_client().call(_READ.on(channel.name, after=after)):
        for fields, body in rows:
            conflict = msgspec.msgpack.decode(fields, type=Conflict)
            conflict.body, after = body, conflict.number
            yield conflict


def discard(channel: Channel, conflicts: Sequence[Conflict]) -> None:
    get_client().call(_DISCARD.on(channel.name, names=[each.name for each in conflicts]))


def log(channel: Channel, ids: Sequence[str]) -> None:
    """Warn of conflicts that a call has met, at most once a minute for each channel."""
    now = monotonic()
    if now < _quiet_until.get(channel, 0):
        return
    _quiet_until[channel] = now + LOG_INTERVAL
    logger.warning(
        "Message %r on %s was turned away: an earlier, different one has its id. "
        "`manage.py pubsub conflict list %s` shows it, and any that follow within a minute.",
        *(ids[0], channel.name, channel.name),
        extra=about(channel.name, ids[0]),
    )
