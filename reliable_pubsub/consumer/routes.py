"""Which receivers get a channel's messages, in which group."""

import hashlib
from collections.abc import Iterable
from typing import Protocol

import msgspec

from ..broker.releases import Post, Release
from ..conf import Channel
from ..content.bodies import events
from ..content.records import Delivery
from ..content.results import Result
from ..signals import Batching, ChannelSignal, Receiver, batch_received, message_received

SIGNALS = (message_received, batch_received)

ByEvent = dict[str, list[Receiver]]  # By the type's name, which is "" without EVENTS.


class Functions(Protocol):
    """
    What a channel has in place of receivers, if each of its messages names the function to run.

    Each function then counts as a receiver of its own. They are found as messages name them, so
    no release can list them.
    """

    stand_in: Receiver  # It is registered for them all, and is never called.

    def receiver_of(self, channel: Channel, delivery: Delivery) -> Receiver | None:
        """Set the delivery's `function`. Return None if this release lacks that."""

    def name_in(self, body: bytes) -> str:
        """Return the function that a body names, or "" if it can't be read."""

    def is_missing(self, name: str) -> bool:
        """Tell, without looking for it, whether a function has been looked for in vain."""

    def died(self, id: str, result: Result, exception: BaseException) -> None:
        """Hear that a message has become a dead letter. It must not raise."""


class Route:
    """A channel and one of this service's groups. It follows receivers as they come and go."""

    def __init__(self, channel: Channel, service: str, own_group: str = "") -> None:
        self.channel = channel
        self.service = service
        self.group = f"{service}.{own_group}" if own_group else service
        self._own_group = own_group
        self._changes = -1  # The signals' count of changes when the receivers were looked up.
        self._all: list[Receiver] = []
        self._by_event: dict[type, list[Receiver]] = {}

    def receivers(self) -> list[Receiver]:
        if self._changes != ChannelSignal.changes:
            self._look_up_receivers()
        return self._all

    def receivers_of(self, event: type | None) -> list[Receiver]:
        """Call receivers() first."""
        return self._by_event.get(event, []) if event else []

    @property
    def batching(self) -> Batching | None:
        return next((each.batching for each in self.receivers() if each.batching), None)

    def sibling(self, group: str) -> "Route":
        """Return the route of another of the service's groups on this channel."""
        return Route(self.channel, self.service, group[len(self.service) + 1 :])

    def release(self) -> tuple[Release, list[ByEvent]]:
        """Describe the channel's receivers in all of the service's groups, and give each post's."""
        posts, connected = [], []
        for route in of([self.channel], self.service):
            for name, by_event in route._by_name().items():
                posts.append(Post(name, route.group, sorted(by_event)))
                connected.append(by_event)
        digest = hashlib.blake2b(msgspec.json.encode(posts), digest_size=8).hexdigest()
        return Release(digest, posts), connected

    def _by_name(self) -> dict[str, ByEvent]:
        classes = events.of(self.channel).by_name if self.channel.events else {"": None}
        found: dict[str, ByEvent] = {}
        for each in self.receivers():
            for event, cls in classes.items():
                if each.sender in (self.channel.name, cls):
                    found.setdefault(each.name, {}).setdefault(event, []).append(each)
        return found

    def problem(self) -> str | None:
        """Return why no consumer can serve this route, if so."""
        receivers = self.receivers()
        where = f"group {self.group!r} on {self.channel.name!r}"
        names = list(dict.fromkeys(each.name for each in receivers))
        # A batch is fetched, retried and committed as one, which no other receiver could share.
        if self.batching and len(names) > 1:
            return (
                f"A batch receiver must be alone in its group, but {where} has "
                f"{' and '.join(names)}. Connect it with a group= of its own."
            )
        if len({each.batching for each in receivers}) > 1:
            return f"{names[0]} is connected to {where} with different sizes or waits."
        if len(self.group) > 100:
            return f"The name of {where} has more than 100 characters."
        return None

    def _look_up_receivers(self) -> None:
        changes = ChannelSignal.changes  # First, so that a change meanwhile is not missed.
        name, classes = self.channel.name, self.channel.events
        found: list[Receiver] = []
        if self.channel.functions:
            found.append(msgspec.structs.replace(self.channel.functions.stand_in, sender=name))
        else:
            for signal in SIGNALS:
                found += signal.receivers_of(name, classes, self._own_group)
        self._by_event = {
            cls: [each for each in found if each.sender in (name, cls)] for cls in classes
        }
        self._all = found
        self._changes = changes


def of(channels: Iterable[Channel], service: str) -> list[Route]:
    """Return the routes that have a receiver."""
    return [
        Route(channel, service, own_group)
        for channel in channels
        if not channel.broadcast
        for own_group in sorted(_own_groups(channel))
    ]


def _own_groups(channel: Channel) -> set[str]:
    """Return each receiver's `group=`, which is "" for those in the service's group."""
    if channel.functions:
        return {""}
    return {
        connection.group
        for signal in SIGNALS
        for connection in signal.connected_to(channel.name, channel.events)
    }
