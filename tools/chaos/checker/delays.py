"""A delayed message is never early, and a cancelled one never runs."""

from collections import Counter
from dataclasses import dataclass, field

from tools.chaos.checker.verdict import Verdict
from tools.chaos.history import History


def check_delays(history: History) -> Verdict:
    """That none is lost is checked with all the other messages."""
    early = [
        f"Early: {run.item} ran in {run}, and was due at {history.due[run.item]:.3f}."
        for run in history.runs
        if run.start < history.due.get(run.item, 0)
    ]
    ran = sorted({run.item for run in history.runs} & history.cancelled)
    figures = {
        "delayed": len(history.due.keys() & history.accepted),
        "  early": len(early),
        "cancelled": len(history.cancelled),
        "  ran all the same": len(ran),
    }
    return Verdict(dict(figures), early + [f"Cancelled: {item} ran." for item in ran])


@dataclass
class Reminders:
    """The bank's delayed messages, as its tables have them. Each move makes a new one."""

    due: dict[str, float] = field(default_factory=dict)  # All that were committed.
    cancelled: set[str] = field(default_factory=set)
    sent: list[tuple[str, float]] = field(default_factory=list)
    moved: int = 0

    @property
    def owed(self) -> set[str]:
        return self.due.keys() - self.cancelled

    def outstanding(self, now: float) -> dict[str, int]:
        left = {
            "missing reminders": len(self.owed - {id for id, _ in self.sent}),
            # A cancelled one has proved nothing before its time.
            "reminders not yet due": sum(due > now for due in self.due.values()),
        }
        return {name: count for name, count in left.items() if count}


def check_reminders(reminders: Reminders) -> Verdict:
    counts, owed, due = Counter(id for id, _ in reminders.sent), reminders.owed, reminders.due
    wrong = [
        f"{'Cancelled' if id in reminders.cancelled else 'Wrong'} reminder: {id} was sent "
        f"{counts[id]} times, not {int(id in owed)}."
        for id in sorted(owed | set(counts))
        if counts[id] != int(id in owed)
    ]
    early = [
        f"Early reminder: {id} was sent at {at:.3f}, and was due at {due[id]:.3f}."
        for id, at in reminders.sent
        if at < due.get(id, 0)
    ]
    figures = {
        "reminders": len(owed),
        "cancelled reminders": len(reminders.cancelled),
        "moved reminders": reminders.moved,
        "wrong reminders": len(wrong),
        "early reminders": len(early),
    }
    return Verdict(dict(figures), wrong + early)
