"""A sweeper that is dead or frozen is replaced within LEASE."""

from tools.chaos.checker.blame import RECONNECT, WALL_TOLERANCE
from tools.chaos.checker.verdict import Verdict
from tools.chaos.history import POSTGRES, REDIS, SWEEPER, History


def check_takeovers(history: History, *, share_an_address: bool) -> Verdict:
    """
    Taking a seat needs both servers, so a takeover isn't timed if one of those was struck.

    A process that reaches Redis by another address must wait one LEASE more.
    """
    limit = history.lease * (1 if share_an_address else 2) + 2 * WALL_TOLERANCE
    takeovers = [fault for fault in history.faults if fault.target == SWEEPER]
    outages = [fault for fault in history.faults if fault.target in (REDIS, POSTGRES)]
    timed = [
        each
        for each in takeovers
        if not any(
            fault.start < each.end and each.start < fault.end + RECONNECT for fault in outages
        )
    ]
    problems = [
        f"Not replaced: the sweeper was out from {each.start:.3f} to {each.end:.3f}."
        for each in timed
        if each.end - each.start > limit
    ]
    figures = {
        "sweepers killed or frozen": len(takeovers),
        "  takeovers timed": len(timed),
        "  the slowest, s": round(max((each.end - each.start for each in timed), default=0), 2),
    }
    return Verdict(figures, problems)
