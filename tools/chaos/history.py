"""Everything that happened in a run, as the checker sees it."""

import enum
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tools.chaos import journal

REDIS, POSTGRES, SWEEPER = "redis", "postgres", "sweeper"
KEYS_PER_PUBLISHER = 20


class Item(NamedTuple):
    """One message. A publisher's numbers rise in the order that it publishes them."""

    channel: str
    publisher: str
    number: int

    @property
    def key(self) -> str:
        return f"{self.publisher}/{self.number % KEYS_PER_PUBLISHER}"

    def __str__(self) -> str:
        return f"{self.channel}/{self.publisher}/{self.number}"


class Receiver(NamedTuple):
    group: str
    name: str
    channels: tuple[str, ...]
    size: int = 0  # Of a batch receiver's batches.
    release: int = 0  # The first that has it.
    needs_service: bool = False  # One that has outages, and asks for pauses.


class Outcome(enum.StrEnum):
    OK = enum.auto()
    FAILURE = enum.auto()  # Of a bad message, on its first attempt only.
    OUTAGE = enum.auto()
    PAUSE = enum.auto()


@dataclass(slots=True, eq=False)
class Run:
    """One message in one call of a receiver. `end` stays infinite if the process died during it."""

    item: Item
    group: str
    process: str
    start: float
    end: float = math.inf
    start_cpu: float = 0
    end_cpu: float = math.inf
    thread: int = 0
    outcome: Outcome = Outcome.OK
    receiver: str = "handle"
    among: int = 1  # How many messages the call had.
    # The runs of its attempt, which are acknowledged together: its receivers', or its batch's.
    attempt: Sequence["Run"] = field(default=(), repr=False)

    @property
    def succeeded(self) -> bool:
        return self.end < math.inf and self.outcome is Outcome.OK

    @property
    def call(self) -> tuple[str, int, float]:
        return self.process, self.thread, self.start

    @property
    def first(self) -> "Run":
        return self.attempt[0] if self.attempt else self

    @property
    def last(self) -> "Run":
        return self.attempt[-1] if self.attempt else self

    def __str__(self) -> str:
        return f"{self.process} {self.start:.3f} to {self.end:.3f}"


@dataclass(frozen=True)
class Fault:
    """`target` is a server, a group, a receiver, or a life of a process, such as "billing-1.3".

    A fault on SWEEPER lasts until another process has taken its seat.
    """

    kind: str
    target: str
    start: float
    end: float
    channel: str = ""


class Life(NamedTuple):
    """A consumer, from one start to the next."""

    group: str
    release: int
    ready: float


@dataclass
class History:
    lease: float
    receivers: list[Receiver]
    offered: set[Item] = field(default_factory=set)
    accepted: set[Item] = field(default_factory=set)
    runs: list[Run] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    lives: dict[str, Life] = field(default_factory=dict)
    due: dict[Item, float] = field(default_factory=dict)  # Of those that were delayed.
    cancelled: set[Item] = field(default_factory=set)
    # For a group and a message, the receiver that its dead letter says is gone, or "".
    dead: dict[tuple[str, Item], str] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path, lease: float, receivers: list[Receiver]) -> "History":
        def load(name: str) -> Any:
            return json.loads((directory / f"{name}.json").read_text())

        return cls(
            lease,
            receivers,
            offered=read_items(directory, "offered"),
            accepted=read_items(directory, "accepted"),
            due=read_due(directory),
            cancelled=read_items(directory, "cancelled"),
            runs=[run for path in directory.glob("*.consumer") for run in _read_runs(path)],
            faults=[Fault(**fault) for fault in load("faults")],
            lives={process: Life(*life) for process, life in load("lives").items()},
            dead={(group, Item(*item)): receiver for group, item, receiver in load("dead")},
        )


def read_items(directory: Path, event: str) -> set[Item]:
    """The messages that publishers have marked "offered", "accepted" or "cancelled"."""
    return {
        Item(*item)
        for path in directory.glob("*.publisher")
        for name, _, _, *items in journal.read(path)
        if name == event
        for item in items
    }


def read_due(directory: Path) -> dict[Item, float]:
    return {
        Item(*item): fields[0]
        for path in directory.glob("*.publisher")
        for name, _, _, *fields in journal.read(path)
        if name == "due"
        for item in fields[1:]
    }


def _read_runs(path: Path) -> list[Run]:
    runs: list[Run] = []
    calls: dict[int, list[Run]] = {}
    attempts: dict[int, list[Run]] = {}
    process = path.stem
    for event, now, cpu, thread, *fields in journal.read(path):
        if event == "end":
            for run in calls[thread]:
                run.end, run.end_cpu = now, cpu
            continue
        group, receiver, items, outcome, goes_on = fields
        attempts[thread] = attempt = attempts[thread] if goes_on else []
        calls[thread] = [Run(Item(*item), group, process, now, start_cpu=cpu) for item in items]
        for run in calls[thread]:
            run.thread, run.outcome, run.receiver = thread, Outcome(outcome), receiver
            run.among, run.attempt = len(items), attempt
        attempt += calls[thread]
        runs += calls[thread]
    return runs
