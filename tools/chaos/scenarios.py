"""What each run consists of, and its seeded plan of faults."""

import math
import random
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

from tools.chaos.history import Receiver

# A fifth of the default, so that a run has time for many expiries.
LEASE = 2.0
# A slow message's time: twice the checker's wall tolerance.
STALL = 0.5
# How long a service is down, and how long a pause is.
OUTAGE = 6.0
PAUSE = 1.5
# The delay of the bank's debounced edits.
DEBOUNCE = 0.7

_PLAIN = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": ["id"]}
_ORDERED = {"ORDERING_KEY": ["key"]}
CHANNELS: dict[str, dict[str, Any]] = {
    "events": {},
    "ordered": _ORDERED,
    "plain": _PLAIN,
    "plain_ordered": _PLAIN | _ORDERED,
}
BANK_CHANNELS: dict[str, dict[str, Any]] = {
    "transfers": {"DB_LOG": True},
    "receipts": {"DB_LOG": True},
    "reminders": {"DB_LOG": True},
}

# One group has several receivers, and one has a single one and a batch receiver beside it.
RECEIVERS = (
    Receiver("billing", "handle", tuple(CHANNELS)),
    Receiver("billing", "mail", tuple(CHANNELS), needs_service=True),
    Receiver("shipping", "handle", tuple(CHANNELS)),
    Receiver("shipping.search", "index", ("events", "ordered"), size=25, needs_service=True),
)
BANK_RECEIVERS = (
    Receiver("bank", "handle", tuple(BANK_CHANNELS)),
    Receiver("audit", "handle", ("transfers", "receipts")),
    Receiver("audit.archive", "archive", ("transfers",), size=30),
)
# The group that each release gives one more receiver.
DEPLOYED = "billing"

# Each consumer's --concurrency, in every group.
CONCURRENCY = (1, 1, 4)


class Step(NamedTuple):
    kind: str
    target: str
    duration: float
    gap: float  # Until the next step begins, whether or not this one is over.
    mid_handler: bool
    absent_group: str | None = None  # Its consumers are all down from before the fault to after it.
    channel: str = ""  # To pause.


@dataclass(frozen=True)
class Scenario:
    """`deck` holds "kind target" pairs, dealt in rounds so that a short run has them all.

    A third word names a group that is down across the fault.
    """

    name: str
    messages: int
    faults: int
    gap: float
    deck: tuple[str, ...]
    groups: tuple[str, ...] = ("billing", "shipping")
    publishers: tuple[str, ...] = ("django-0", "django-1", "plain-0", "plain-1", "timer-0")

    @property
    def is_bank(self) -> bool:
        return self.name.startswith("bank")

    @property
    def channels(self) -> dict[str, dict[str, Any]]:
        return BANK_CHANNELS if self.is_bank else CHANNELS

    @property
    def consumers(self) -> list[str]:
        return [f"{group}-{n}" for group in self.groups for n in range(len(CONCURRENCY))]

    @property
    def receivers(self) -> list[Receiver]:
        """With those of every release that the run may come to."""
        upgrades = math.ceil(self.faults / len(self.deck)) * self.deck.count("upgrade consumer")
        return [
            *(BANK_RECEIVERS if self.is_bank else RECEIVERS),
            *(
                Receiver(DEPLOYED, f"added-{n}", tuple(CHANNELS), release=n)
                for n in range(1, math.ceil(upgrades / len(CONCURRENCY)) + 1)
            ),
        ]

    def plan(self, seed: int) -> list[Step]:
        rng = random.Random(f"{self.name}/{seed}")
        choices = {"consumer": self.consumers, "publisher": list(self.publishers)}
        to_upgrade = cycle(name for name in self.consumers if name.startswith(DEPLOYED))
        steps: list[Step] = []
        while len(steps) < self.faults:
            for card in rng.sample(self.deck, len(self.deck)):
                kind, role, *absent_group = card.split()
                targets = [next(to_upgrade)] if kind == "upgrade" else choices.get(role, [role])
                # A target takes one fault at a time, so a busy one would hold up the plan.
                recent = {step.target for step in steps[-3:]}
                target = rng.choice([t for t in targets if t not in recent] or targets)
                # Well inside the lease or well past it: the checker must know which.
                share = rng.choice([rng.uniform(0.05, 0.2), rng.uniform(1.3, 1.8)])
                gap = rng.uniform(0, 2 * self.gap)
                mid_handler = role == "consumer" and rng.random() < 0.5
                step = Step(kind, target, share * LEASE, gap, mid_handler, *absent_group)
                if kind.startswith("pause"):
                    step = step._replace(channel=rng.choice(["events", "ordered"]))
                steps.append(step)
        return steps[: self.faults]


_PROCESSES = ("kill consumer", "kill consumer", "freeze consumer", "kill publisher")
_FAILOVERS = ("freeze consumer", "stop consumer", "failover redis", "switchover redis")
_ONE_SERVER = (
    *("freeze consumer", "stop consumer", "freeze publisher", "crash redis", "hang redis"),
    *("drop consumer", "silence consumer", "silence-existing consumer", "lose-reply consumer"),
    *("drop publisher", "silence publisher", "lose-reply publisher"),
)
# Each round of the deck is one rolling deploy.
BAD_DAY = (
    *("outage mail", "outage index", "pause billing", "pause-for shipping.search"),
    *("ask-pause billing", "ask-pause shipping.search", *["upgrade consumer"] * len(CONCURRENCY)),
)
_BESIDE_IT = ("freeze consumer", "silence consumer", "lose-reply consumer", "crash redis")
_BANK = (
    *(*_PROCESSES, "freeze publisher", "kill sweeper", "freeze sweeper"),
    *("crash postgres", "flush redis", "flush redis audit"),
)
_BANK_ONE_SERVER = (
    *("freeze consumer", "kill publisher", "crash redis"),
    *("wipe redis", "wipe redis audit", "restore redis", "restore redis audit"),
    *("restore-oldest redis", "silence consumer", "silence publisher", "partition redis"),
)
_BANK_FAILOVERS = (
    *("failover redis", "switchover redis", "failover-frozen redis"),
    *("failover-cut-off redis", "failover-cut-off redis audit"),
)
_BANK_GROUPS = ("bank", "audit")
_TELLERS = ("teller-0", "teller-1", "clerk-0", "editor-0")

SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("single", 100_000, 112, 0.8, _PROCESSES + _ONE_SERVER),
        Scenario("bad-day", 15_000, 51, 1.1, _PROCESSES + _BESIDE_IT + BAD_DAY),
        Scenario("bank", 3_500, 42, 1.2, _BANK + _BANK_ONE_SERVER, _BANK_GROUPS, _TELLERS),
        Scenario("bank-sentinel", 3_500, 30, 2, _BANK + _BANK_FAILOVERS, _BANK_GROUPS, _TELLERS),
        Scenario("sentinel", 20_000, 24, 1.5, _PROCESSES + _FAILOVERS),
        Scenario("cluster", 20_000, 27, 1.3, _PROCESSES + _FAILOVERS + ("migrate redis",)),
    )
}
