"""What the releases that are present make of one group: what is owed, and who leads."""

import enum
from collections.abc import Iterable

from ...broker.releases import Deployment, Release

Charge = tuple[int, str]  # A duty's number, and an event type that it takes.


class Whereabouts(enum.Enum):
    """Of a receiver that this consumer lacks."""

    PEER = enum.auto()  # A working consumer has it.
    AWAITED = enum.auto()  # Its consumer has died, and may be back at any moment.
    AWAY = enum.auto()  # Its release was stopped or rolled back, and no later one has decided.
    REMOVED = enum.auto()  # A later release has done without it.


class Lineup:
    """`needs_all` means that a message's receivers must all run in one consumer."""

    def __init__(self, deployment: Deployment, group: str, *, needs_all: bool) -> None:
        self._register = register = deployment.register
        self._duties = {
            duty.number for duty in register.duties if any(s.group == group for s in duty.stints)
        }
        self._present = [each for each in register.releases if each.digest in deployment.present]
        self._alive = [each for each in self._present if each.digest in deployment.alive]
        sound = [each for each in self._present if each.digest not in deployment.stalled]
        deciding = sound or self._present

        # These don't run beside their successors, since one of those may be the same code.
        self.superseded = {
            number
            for each in register.successions
            for number in each.old
            if any(_has_only(release, each.new, each.old) for release in deciding)
        }
        self.lead = self._choose_lead(deciding) if needs_all and deciding else None
        self.owed = self._charges([self.lead] if self.lead else deciding)
        self._working = [r for r in self._alive if not self.lead or self._charges([r]) >= self.owed]

    @property
    def has_several_releases(self) -> bool:
        return len(self._present) > 1

    def is_at_work(self, name: str) -> bool:
        """Tell whether a working consumer has a receiver of this very name."""
        return any(post.name == name for release in self._working for post in release.posts)

    def whereabouts(self, charge: Charge) -> Whereabouts:
        def have(releases: Iterable[Release]) -> list[Release]:
            number, event = charge
            return [
                r for r in releases if any(p.duty == number and event in p.events for p in r.posts)
            ]

        if have(self._working):
            return Whereabouts.PEER
        if have(self._present) and not have(self._alive):
            return Whereabouts.AWAITED
        releases = self._register.releases
        later = releases[releases.index(self._present[-1]) :] if self._present else releases
        return Whereabouts.AWAY if have(later) else Whereabouts.REMOVED

    def _choose_lead(self, releases: list[Release]) -> Release:
        """The newest leads, unless an older one has all that it has and more."""
        newest = releases[-1]
        wanted = self._charges([newest, *(each for each in releases if each in self._alive)])
        return next(
            (each for each in reversed(releases) if self._charges([each]) >= wanted), newest
        )

    def _charges(self, releases: Iterable[Release]) -> set[Charge]:
        return {
            (post.duty, event)
            for release in releases
            for post in release.posts
            if post.duty in self._duties and post.duty not in self.superseded
            for event in post.events
        }


def _has_only(release: Release, wanted: list[int], unwanted: list[int]) -> bool:
    numbers = {post.duty for post in release.posts}
    return numbers.issuperset(wanted) and numbers.isdisjoint(unwanted)
