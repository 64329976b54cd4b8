"""What a publisher or a receiver did, in a file that survives `kill -9`."""

import json
import os
import time
from pathlib import Path
from typing import Any


class Journal:
    """Appends `[event, wall clock, CPU clock, *fields]`. All processes share the wall clock."""

    def __init__(self, path: str | Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, event: str, *fields: object) -> None:
        line = json.dumps([event, time.monotonic(), time.process_time(), *fields])
        os.write(self._file, f"{line}\n".encode())


def read(path: Path) -> list[list[Any]]:
    if not path.exists():
        return []
    *lines, _torn_by_a_kill = path.read_text().split("\n")
    events: list[list[Any]] = json.loads(f"[{','.join(lines)}]")
    return events


def read_lives(directory: Path, name: str) -> list[list[Any]]:
    """Return the events of all of a worker's lives, oldest first."""
    events = [event for path in directory.glob(f"{name}.*.journal") for event in read(path)]
    return sorted(events, key=lambda event: event[1])
