"""Promise 8: once an outage has shown, a consumer calls the dead service 20 times a second."""

import math
from collections import Counter, defaultdict

from tools.chaos.checker.blame import Blame
from tools.chaos.checker.verdict import Verdict
from tools.chaos.history import Fault, History, Run

FAILURES_TO_NOTICE = 10
CALLS_PER_SECOND = 21.2  # First attempts, and the group's probe.
SPARE_CALLS = 4  # Other places may have been about to call.


def check_outages(history: History) -> Verdict:
    blame, problems = Blame(history), []
    firsts = _first_attempts(history)
    seconds, most, others = 0.0, 0, 0
    for outage in (fault for fault in history.faults if fault.kind == "outage"):
        during = [run for run in history.runs if run.start < outage.end and outage.start < run.end]
        channels: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in sorted(during, key=lambda run: run.start):
            if run.receiver == outage.target:
                channels[run.group, run.item.channel].append(run)

        for (group, channel), runs in channels.items():
            noticed = _noticed(outage, runs, firsts, blame)
            length = max(0, outage.end - noticed)
            calls = {r.call: r.process for r in runs if blame.must_know(r, noticed)}
            counts = Counter(calls.values())
            problems += [
                f"Hammered: {process} called {outage.target} on {channel} {count} times "
                f"in the {length:.1f} s from {noticed:.3f}."
                for process, count in counts.items()
                if count > SPARE_CALLS + CALLS_PER_SECOND * length
            ]
            seconds, most = seconds + length, max([most, *counts.values()])
            others += sum(
                run.succeeded and run.start > noticed
                for run in during
                if (run.group, run.item.channel) == (group, channel)
            )
    figures = {
        "outage seconds judged": round(seconds, 1),
        "  most calls by a consumer": most,
        "  runs of other receivers": others,
    }
    return Verdict(figures, problems)


def _first_attempts(history: History) -> set[Run]:
    """A message that comes back after `Pause` has spent no attempt, but has been tried."""
    latest_first = sorted(history.runs, key=lambda run: -run.start)
    return set({(r.group, r.item): r.first for r in latest_first if r.among == 1}.values())


def _noticed(outage: Fault, runs: list[Run], firsts: set[Run], blame: Blame) -> float:
    """When one consumer had seen enough messages fail their first attempt, and could say so."""
    # A slow call from before the outage can still succeed, which starts the count again.
    since = max((run.end for run in runs if run.succeeded), default=outage.start)
    failed: Counter[str] = Counter()
    for run in runs:
        if run.start >= since and run.first in firsts:
            failed[run.process] += 1
            if failed[run.process] >= FAILURES_TO_NOTICE and blame.reported_at_once(run):
                return run.last.end
    return math.inf
