"""Hears plain Pub/Sub, and keeps the live bodies waiting until they are admitted."""

import contextlib
import re
from collections import Counter, deque
from collections.abc import Collection, Sequence
from itertools import islice
from time import monotonic

from ..broker import admission, backup
from ..broker.scripts import FORMAT_VERSION
from ..conf import Channel, get_config
from ..exceptions import BrokerError, Refused
from ..telemetry.log import Outage, about, logger
from ..transport.subscription import Subscription
from . import intake

MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_WAITING_BODIES = 100_000
LIVE_BATCH = 2000
CLOSING_PATIENCE = 5.0


class Listener:
    """Used by the recovery thread."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = {each.name.encode(): each for each in channels if each.plain_pubsub}
        self.subscription = Subscription(each.name for each in self._channels.values())
        self._own_keys = _own_keys()
        self._waiting: dict[Channel, deque[bytes]] = {}
        self._bytes = Counter[Channel]()
        self._stalled: set[Channel] = set()  # Tried again after the next recovery pass.
        self._dropped = Counter[Channel]()
        self._outage = Outage("Live messages are waiting")

    @property
    def has_work(self) -> bool:
        return any(channel not in self._stalled for channel in self._waiting)

    def listen(self) -> None:
        """Queue the bodies that have arrived, and drop those for which there is no room."""
        total_bytes = self._bytes.total()
        total_bodies = sum(map(len, self._waiting.values()))
        for name, body in self.subscription.read():
            channel = self._channels[name]
            if name.startswith(b"__keyevent@") and self._own_keys.fullmatch(body):
                continue  # An event about our own key: admitting it would write another.
            waiting = self._waiting.setdefault(channel, deque())
            if channel.backup_holds == "ids":
                continue  # The message is on the backup list, which admit() now sweeps.
            crowded = total_bytes >= MAX_WAITING_BYTES or total_bodies >= MAX_WAITING_BODIES
            # A channel that works keeps room for one batch, even if a stalled one took the rest.
            is_small = self._bytes[channel] < admission.CHUNK_BYTES and len(waiting) < LIVE_BATCH
            if crowded and (channel in self._stalled or not is_small):
                self._dropped[channel] += 1
                continue
            waiting.append(body)
            self._bytes[channel] += len(body)
            total_bytes += len(body)
            total_bodies += 1

    def admit(self, besides: Collection[Channel] = ()) -> Counter[str]:
        """Admit a batch for each channel with live bodies. Count what backup lists gave."""
        swept = Counter[str]()
        for channel in self._waiting.keys() - self._stalled - set(besides):
            try:
                self._admit(channel, swept)
            except BrokerError as error:
                self._stall(channel, error)
        return swept

    def resume(self) -> None:
        """Try the stalled channels again, and report what was dropped meanwhile."""
        self._stalled.clear()
        for channel, count in list(self._dropped.items()):
            text = "Dropped %d live messages of %s. Those with a backup will be recovered."
            logger.error(text, count, channel.name, extra=about(channel.name))
            del self._dropped[channel]
            with contextlib.suppress(BrokerError):
                backup.count_dropped(channel, count)

    def close(self) -> None:
        """Admit what we have heard, since it may have no backup."""
        self.listen()
        self.subscription.close()
        self._stalled.clear()
        deadline = monotonic() + CLOSING_PATIENCE
        while self.has_work and monotonic() < deadline:
            self.admit()
        self._dropped += Counter({channel: len(each) for channel, each in self._waiting.items()})
        self.resume()

    def _admit(self, channel: Channel, counts: Counter[str]) -> None:
        waiting = self._waiting[channel]
        try:
            swept = intake.sweep_batch(channel)  # First, so that no live body overtakes the list.
        except Refused:
            swept = intake.Swept()  # The recovery pass reports a list that can't be read.
        counts[channel.name] += swept.new
        if swept.full:
            return self._stall(channel, "the backlog is full")
        if swept.left:
            return
        bodies = list(islice(waiting, LIVE_BATCH))
        accepted = intake.admit_live(channel, bodies)
        for _ in range(accepted):
            waiting.popleft()
        self._bytes[channel] -= sum(map(len, bodies[:accepted]))
        if accepted < len(bodies):
            return self._stall(channel, "the backlog is full")
        self._outage.ended(channel)
        if not waiting:
            del self._waiting[channel], self._bytes[channel]

    def _stall(self, channel: Channel, reason: object) -> None:
        self._stalled.add(channel)
        self._outage.failed(f"on {channel.name}: {reason}", channel)


def _own_keys() -> re.Pattern[bytes]:
    """Match the names of the keys that the app writes, unless every name would."""
    config = get_config()
    names = [f"{config.prefix}:{FORMAT_VERSION}:{{<id>"]
    for channel in config.channels.values():
        if channel.plain_pubsub and channel.processed_key != "<id>":
            names += channel.keys(channel.processed_key, ["<id>"])
    patterns = [re.escape(name).replace("<id>", ".+") for name in names]
    return re.compile("|".join(patterns).encode(), re.DOTALL)
