"""
Lets a layer above do work by the clock, wherever a service's messages are worked on.

That is in `run_consumer` and `pubsub relay`, and in a test's `drain(advance=...)`.
"""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol


class Step(NamedTuple):
    due: float  # In seconds since the epoch.
    take: Callable[[], None]


class Chore(Protocol):
    def start(self) -> None:
        """Begin to work on a thread of its own, in a process that lasts."""

    def stop(self) -> None:
        """End that thread, if there is one."""

    def catch_up(self) -> None:
        """Do what is due on this thread, for a command that is about to end."""

    def foresee(self, start: float) -> Iterator[Step]:
        """Yield, in order, what would be done after that time if the process began then."""


CHORES: list[Chore] = []


def start() -> None:
    for chore in CHORES:
        chore.start()


def stop() -> None:
    for chore in CHORES:
        chore.stop()


def catch_up() -> None:
    for chore in CHORES:
        chore.catch_up()


def foresee(start: float) -> Iterator[Step]:
    yield from heapq.merge(*(chore.foresee(start) for chore in CHORES), key=lambda step: step.due)
