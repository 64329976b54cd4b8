"""Each listener must get each number once and in order, or else Missed for a real loss."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tools.chaos.checker.verdict import Verdict


class Heard(NamedTuple):
    time: float
    number: int | None  # None stands for Missed.


def check(
    sent_at: Sequence[float], listeners: Mapping[str, Sequence[Heard]], losses: Sequence[float]
) -> Verdict:
    """`sent_at` has the time at which each number was first sent, and `losses` when each began."""
    events = [each for heard in listeners.values() for each in heard]
    missed = sum(each.number is None for each in events)
    figures: dict[str, int | float] = {
        "Messages": len(sent_at),
        "Losses of data": len(losses),
        "Heard": len(events) - missed,
        "Missed raised": missed,
    }
    problems = [
        f"{name} {problem}."
        for name, heard in listeners.items()
        for problem in (*_gaps(sent_at, heard), *_false_alarms(heard, losses))
    ]
    return Verdict(figures, problems)


def _gaps(sent_at: Sequence[float], heard: Sequence[Heard]) -> Iterator[str]:
    lowest = highest = 0  # The bounds of the next number.
    for time, number in heard:
        if number is None:
            # The last may be sent again, if Redis lost it before its publisher had the reply.
            lowest, highest = min(lowest, highest - 1), bisect(sent_at, time)
            continue
        if number < lowest:
            yield f"heard {number} again, or out of order"
        elif number > highest:
            yield f"heard {number}, and was not told that it had missed {highest}"
        lowest = highest = number + 1
    if highest < len(sent_at):
        yield f"never heard {highest}"


def _false_alarms(heard: Sequence[Heard], losses: Sequence[float]) -> Iterator[str]:
    unclaimed = sorted(losses)
    for time in (each.time for each in heard if each.number is None):
        if unclaimed and unclaimed[0] <= time:
            unclaimed = [each for each in unclaimed if each > time]
        else:
            yield f"got Missed at {time:.1f}, with no loss since its last one"
