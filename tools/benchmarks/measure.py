"""What a measure is: a trial, who runs it, and the targets that its figures should meet."""

import operator
import statistics
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from tools.benchmarks.contenders import ENTRIES

Figures = dict[str, float]  # By name, with the unit. The first is the headline.
# A trial that yields between its turns. All contenders' trials are then under way at once.
Turns = Generator[None, None, Figures]

RATE = "Messages/s"
MESSAGES = "Messages"
LONGEST_SCRIPT = "Longest script, ms"

_RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "≥": operator.ge,
    ">": operator.gt,
    "≤": operator.le,
    "<": operator.lt,
}


@dataclass(frozen=True)
class Case:
    """One contender's turn in one round."""

    contender: str
    round: int
    scale: float

    def scaled(self, messages: float) -> int:
        return max(10, round(messages * self.scale))

    def share(self, messages: int, at_least: int = 0) -> int:
        """Like `scaled`, but fewer for a slow contender."""
        return self.scaled(max(at_least, messages * ENTRIES[self.contender].share))


@dataclass(frozen=True)
class Target:
    """A bound on one of our figures or, with `against`, on its ratio to the best of theirs."""

    text: str
    figure: str
    relation: str
    bound: float
    against: tuple[str, ...] = ()

    def value(self, result: "Result") -> float | None:
        """Return `None` if someone it needs was not measured."""
        if not {"ours", *self.against} <= result.trials.keys():
            return None
        best = max if self.relation in "≥>" else min
        theirs = best((result.median(name, self.figure) for name in self.against), default=1)
        return result.median("ours", self.figure) / theirs

    def met_by(self, value: float) -> bool:
        return _RELATIONS[self.relation](value, self.bound)


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    trial: Callable[[Case], Figures | Turns]
    contenders: tuple[str, ...] = ("ours",)
    targets: tuple[Target, ...] = ()
    once: bool = False  # For sizes, which don't vary as timings do, and for long trials.

    def turns(self, case: Case) -> Turns:
        """A trial that doesn't yield takes one turn."""
        outcome = self.trial(case)
        return outcome if isinstance(outcome, dict) else (yield from outcome)


@dataclass
class Result:
    measure: Measure
    trials: dict[str, list[Figures]] = field(default_factory=lambda: defaultdict(list))
    failed: list[str] = field(default_factory=list)

    def values(self, contender: str, figure: str) -> list[float]:
        return [trial[figure] for trial in self.trials[contender] if figure in trial]

    def median(self, contender: str, figure: str) -> float:
        return statistics.median(self.values(contender, figure))

    def figures(self) -> list[str]:
        return list({name: None for trials in self.trials.values() for name in trials[0]})


def script_target(figure: str = LONGEST_SCRIPT) -> Target:
    return Target(figure, figure, "≤", 10)
