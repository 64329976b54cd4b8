"""A burst of edits makes one message, which has the last body and keeps the first edit's time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tools.chaos.checker.pauses import CLOCK_TOLERANCE
from tools.chaos.checker.verdict import Verdict


class Edit(NamedTuple):
    """A committed call of publish(), which returned the id `timer`."""

    id: str
    document: str  # Its debounce key.
    timer: str
    start: float
    end: float


@dataclass
class Edits:
    delay: float
    made: list[Edit] = field(default_factory=list)
    sent: list[tuple[str, float]] = field(default_factory=list)  # An edit's id, and when.

    @property
    def bursts(self) -> list[list[Edit]]:
        """The edits that joined each timer, in the order in which the timers began."""
        by_timer: dict[str, list[Edit]] = defaultdict(list)
        for edit in sorted(self.made, key=lambda edit: edit.end):
            by_timer[edit.timer].append(edit)
        return list(by_timer.values())

    def outstanding(self) -> dict[str, int]:
        missing = {burst[-1].id for burst in self.bursts} - {id for id, _ in self.sent}
        return {"missing edits": len(missing)} if missing else {}


def check_debouncing(edits: Edits) -> Verdict:
    bursts, counts = edits.bursts, Counter(id for id, _ in edits.sent)
    due = {burst[-1].id: burst[0].start + edits.delay for burst in bursts}
    problems = [
        f"Wrong edit: {id} was sent {counts[id]} times, not {int(id in due)}."
        for id in sorted(due.keys() | counts.keys())
        if counts[id] != int(id in due)
    ]
    problems += [
        f"Early edit: {id} was sent at {at:.3f}, and was due at {due[id]:.3f}."
        for id, at in edits.sent
        if at < due.get(id, 0)
    ]
    problems += [*_put_off(bursts, edits.delay), *_not_joined(bursts, edits.delay)]
    figures = {
        "debounced edits": len(edits.made),
        "  messages for them": len(bursts),
        "  wrong": len(problems),
    }
    return Verdict(dict(figures), problems)


def _put_off(bursts: list[list[Edit]], delay: float) -> Iterator[str]:
    """The first edit that finds a timer overdue is its last."""
    for first, *others in bursts:
        if sum(edit.start > first.end + delay + CLOCK_TOLERANCE for edit in others) > 1:
            yield f"Put off: the timer of {first.id} took edits until {others[-1].end:.3f}."


def _not_joined(bursts: list[list[Edit]], delay: float) -> Iterator[str]:
    firsts = sorted((burst[0] for burst in bursts), key=lambda edit: (edit.document, edit.end))
    for earlier, later in pairwise(firsts):
        if later.document == earlier.document and later.end < earlier.start + delay:
            yield f"Not debounced: {later.id} began a timer while that of {earlier.id} waited."
