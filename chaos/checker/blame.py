"""Which fault, if any, allows a receiver's run to be repeated."""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from chaos.history import REDIS, Fault, History, Run

# "The last few milliseconds" are counted in the process's own CPU time, because a busy machine
# may keep it waiting for far longer. The wall limit catches an ack held by a process that idles.
CPU_TOLERANCE = 0.010
WALL_TOLERANCE = 0.250
# How long a consumer may take to notice that Redis is back.
RECONNECT = 1.0

FAILOVERS = {"failover", "switchover"}
_SILENCES = {"silence", "silence-existing"}
# While one of these lasts, no ack can be delivered.
_BLOCKS = {"drop", "freeze", "crash", "hang", *_SILENCES, *FAILOVERS}


class Excuse(NamedTuple):
    """`wall` and `cpu` say how long before the fault the run had finished."""

    cause: str
    wall: float
    cpu: float


class Blame:
    def __init__(self, history: History) -> None:
        self._lease = history.lease
        self._faults: dict[str, list[Fault]] = defaultdict(list)
        for fault in history.faults:
            self._faults[fault.target].append(fault)
        self._clocks: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._starts: dict[tuple[str, int], list[float]] = defaultdict(list)
        for run in history.runs:
            self._clocks[run.process] += [(run.start, run.start_cpu), (run.end, run.end_cpu)]
            self._starts[run.process, run.thread].append(run.start)
        for readings in (*self._clocks.values(), *self._starts.values()):
            readings.sort()

    def excuse(self, run: Run) -> Excuse | None:
        """Why this run's ack may never have taken effect."""
        for fault in self._faults[run.process]:
            since = self._cut_off_since(run.process, fault)
            if not self._costs_acks(fault, since) or run.start > self._last_start(fault):
                continue
            wall = max(0, since - run.end)
            cpu = max(0, self._cpu_at(run.process, since) - run.end_cpu)
            if wall <= WALL_TOLERANCE and cpu <= CPU_TOLERANCE:
                cause = "silence" if fault.kind in _SILENCES else fault.kind
                if since < fault.start and run.end < fault.start:
                    cause = "two faults at once"
                return Excuse(cause, wall, cpu)
        return Excuse("failover", 0, 0) if self.in_failover(run) else None

    def in_failover(self, run: Run) -> bool:
        """Whether this run's fetch or ack may have reached the old primary alone."""
        return any(
            fault.start - WALL_TOLERANCE <= run.end and run.start <= fault.end
            for fault in self._faults[REDIS]
            if fault.kind in FAILOVERS
        )

    def began_frozen(self, run: Run) -> bool:
        """Whether the freeze fell between the consumer's lease check and the receiver's first line.

        Only a thread's first run after waking can claim that.
        """
        starts = self._starts[run.process, run.thread]
        return any(
            fault.end <= run.start <= fault.end + WALL_TOLERANCE
            and starts[bisect_right(starts, fault.end)] == run.start
            and self._costs_acks(fault, self._cut_off_since(run.process, fault))
            for fault in self._faults[run.process]
            if fault.kind == "freeze"
        )

    def _costs_acks(self, fault: Fault, since: float) -> bool:
        if fault.kind == "freeze" or fault.kind in _SILENCES:
            # A lease is renewed ahead of time, so part of it is always spent already.
            return fault.end - since > self._lease / 2
        if fault.kind == "stop":
            return since < fault.start or any(
                fault.start <= block.start <= fault.end for block in self._blocks(fault.target)
            )
        return fault.kind == "kill"

    def _last_start(self, fault: Fault) -> float:
        if fault.kind in _SILENCES:  # Once its lease is over, a consumer must start nothing.
            return min(fault.end, fault.start + self._lease + WALL_TOLERANCE)
        return fault.end

    def _blocks(self, process: str) -> list[Fault]:
        return [f for f in self._faults[process] + self._faults[REDIS] if f.kind in _BLOCKS]

    def _cut_off_since(self, process: str, fault: Fault) -> float:
        """When the fault began, or the outage that had already kept the process from Redis."""
        since = fault.start
        for block in sorted(self._blocks(process), key=lambda block: -block.start):
            recovery = WALL_TOLERANCE if block.kind in ("freeze", "drop") else RECONNECT
            if block.start < since <= block.end + recovery:
                since = block.start
        return since

    def _cpu_at(self, process: str, moment: float) -> float:
        readings = self._clocks[process]
        index = bisect_right(readings, (moment, math.inf))
        return readings[index - 1][1] if index else 0
