"""What Redis keeps of a service's releases on a channel. consumer/deploys/ gives it a meaning."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ...conf import Channel
from ...transport.client import get_client
from ..scripts import Script

_REVISE = Script("releases/revise")


class Stint(msgspec.Struct):
    """The positions for which one group runs a receiver."""

    group: str
    after: int = 0
    until: int | None = None

    def covers(self, position: int) -> bool:
        return self.after < position and (self.until is None or position <= self.until)


class Duty(msgspec.Struct):
    """One receiver, whatever the releases call it and wherever they connect it."""

    number: int
    names: list[str]  # The latest is last.
    stints: list[Stint]  # In order. Only the last has no end.


class Post(msgspec.Struct):
    """A receiver as one release connects it."""

    name: str
    group: str
    events: list[str]  # The types that it takes. On a channel without EVENTS, that is "".
    duty: int = 0  # Its Duty's number, once it is registered.


class Release(msgspec.Struct):
    digest: str
    posts: list[Post]


class Succession(msgspec.Struct):
    """Duties that went as others came, with no telling which has become which."""

    old: list[int]
    new: list[int]


class Register(msgspec.Struct):
    releases: list[Release] = []  # In the order in which they first appeared.
    duties: list[Duty] = []
    successions: list[Succession] = []
    current: str = ""  # The newest release that had a consumer, when there last was one.
    vacated: list[str] = []  # Groups that a receiver has moved out of.


class Deployment(msgspec.Struct):
    """The register, and the facts that scripts keep beside it. Any change gives a new version."""

    version: str = ""
    register: Register = msgspec.field(default_factory=Register)
    # These three have releases' digests.
    serving: list[str] = []  # With a live consumer.
    bursting: list[str] = []  # With a live burst.
    awaited: list[str] = []  # A consumer has died or is being replaced, within the last minute.
    stalled: list[str] = []  # They have lost the lead of the group that asked.
    # Those of the service's groups that exist, each with a position up to which all is finished.
    groups: list[tuple[str, int]] = []

    @property
    def alive(self) -> set[str]:
        """The releases that are running and have a say. A burst has none beside live consumers."""
        return set(self.serving or self.bursting)

    @property
    def present(self) -> set[str]:
        """All the releases that have a say."""
        return self.alive.union(self.awaited)


class Move(NamedTuple):
    duty: int
    group: str


def revise(
    channel: Channel,
    service: str,
    version: str,
    register: Register,
    moves: Sequence[Move],
    deadline: float,
) -> bool:
    """Store the register and make the moves. Return False if `version` is out of date."""
    command = _REVISE.on(
        channel.name,
        service=service,
        version=version,
        register=register,
        moves=dict(moves),
        start=channel.start,
    )
    return bool(get_client().call(command, deadline=deadline))
