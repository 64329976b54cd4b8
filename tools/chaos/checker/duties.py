"""Which messages a receiver must have handled. One that a deploy adds can't have had them all."""

import math
from collections import defaultdict

from tools.chaos.checker.blame import Blame
from tools.chaos.history import History, Item, Receiver, Run


class Duties:
    def __init__(self, history: History) -> None:
        self._history, self._blame = history, Blame(history)
        self._runs: dict[tuple[str, Item], list[Run]] = defaultdict(list)
        for run in history.runs:
            self._runs[run.group, run.item].append(run)
        # For each added receiver, the stretches in which a consumer with it was surely alive.
        self._alive = {
            receiver: [
                stretch
                for process, life in history.lives.items()
                if life.group == receiver.group and life.release >= receiver.release
                for stretch in self._blame.in_touch(process, life.ready)
            ]
            for receiver in history.receivers
            if receiver.release
        }

    def of(self, receiver: Receiver) -> set[Item]:
        items = {item for item in self._history.accepted if item.channel in receiver.channels}
        if not receiver.release:
            return items
        return {i for i in items if self._owes(receiver, i) and not self.is_orphan(receiver, i)}

    def is_orphan(self, receiver: Receiver, item: Item) -> bool:
        """Whether it is a dead letter by right: it failed, and then nobody had its receiver."""
        if self._history.dead.get((receiver.group, item)) != receiver.name or not receiver.release:
            return False
        own = [run for run in self._runs[receiver.group, item] if run.receiver == receiver.name]
        failed_at, alive = max((run.start for run in own), default=math.inf), self._alive[receiver]
        # The end of one stretch that no other covers is the start of a gap.
        moments = [failed_at, *(end for _, end in alive if end > failed_at)]
        return any(
            moment < math.inf and not any(start <= moment < end for start, end in alive)
            for moment in moments
        )

    def _owes(self, receiver: Receiver, item: Item) -> bool:
        runs = self._runs[receiver.group, item]
        # Whatever was called is owed, unless a fault let an old consumer start it afresh.
        if any(run.receiver == receiver.name and not self._was_void(run) for run in runs):
            return True
        # A retry runs only those that the message was owed to at its first attempt.
        first = min(runs, key=lambda run: run.start, default=None)
        if first is None or self._was_void(first):
            return False
        return any(
            self._blame.must_know(first, start) and first.start < end
            for start, end in self._alive[receiver]
        )

    def _was_void(self, run: Run) -> bool:
        """Whether a fault may have cost this attempt its lease, and another took its place."""
        runs = self._runs[run.group, run.item]
        is_replaced = any(other.process != run.process for other in runs)
        return is_replaced and bool(self._blame.excuse(run) or self._blame.began_frozen(run))
