"""When each message arrived, and how often, in memory shared between processes."""

import mmap
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from tools.benchmarks.workload import Data

Record = Callable[[Data], None]

_TIME_BYTES = 8


class Ledger:
    """A count for each message, then a time for each. `monotonic` is one clock for all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self.bytes = len(self._memory)
        self._slots = self.bytes // (1 + _TIME_BYTES)
        self._counts = memoryview(self._memory)[: self._slots]
        self.times = memoryview(self._memory)[self._slots :].cast("d")
        # Touch every page now, so that filling the ledger doesn't look like a leak.
        self._memory[:: mmap.PAGESIZE]

    @classmethod
    def create(cls, path: Path, messages: int) -> "Ledger":
        slots = messages + -messages % _TIME_BYTES  # Keeps the times aligned.
        path.write_bytes(bytes(slots * (1 + _TIME_BYTES)))
        return cls(path)

    def recorder(self) -> Record:
        """Return the handler that every contender calls."""
        counts, times = self._counts, self.times

        def record(data: Data) -> None:
            n = data["n"]
            times[n] = monotonic()
            counts[n] += 1

        return record

    def first_missing(self, start: int, stop: int) -> int:
        """Return the lowest number in the range that has not arrived, or `stop`."""
        found = self._memory.find(b"\0", start, stop)
        return stop if found < 0 else found

    def check(self, expected: int) -> None:
        """Raise unless the first `expected` messages arrived once each, and no others."""
        counts = self._counts.tobytes()
        missing = counts.count(0, 0, expected)
        repeated = expected - missing - counts.count(1, 0, expected)
        stray = self._slots - expected - counts.count(0, expected)
        if missing or repeated or stray:
            raise RuntimeError(
                f"Of {expected:,} messages, {missing:,} are missing and {repeated:,} were "
                f"repeated; {stray:,} others should not have arrived."
            )

    def span(self, start: int, stop: int) -> tuple[float, float]:
        """Return the earliest and the latest arrival in the range."""
        times = self.times[start:stop]
        return min(times), max(times)

    def rate(self, count: int) -> float:
        """Return messages a second, from the first arrival on, which leaves out start-up."""
        earliest, latest = self.span(0, count)
        return (count - 1) / (latest - earliest)
