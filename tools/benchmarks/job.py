"""What the harness tells a worker process."""

from dataclasses import dataclass, field
from typing import Any

CHANNEL = "bench"
GROUP = "bench"
FAILING_KEY = -1
TURNS = 10  # In which `publish_in_transactions` does its work.


@dataclass(frozen=True)
class Job:
    contender: str
    url: str
    ledger: str
    database: dict[str, Any]

    # The messages. Each has a number, `n`, which is its place in the ledger.
    first: int = 0
    count: int = 0
    size: int = 200
    key: int | None = None  # None spreads them over 1,000 keys.
    real: bool = False  # Nested events with nulls and accents, each with an id and two headers.
    tasks: int = 1  # For `apublish`.
    pace: int = 200  # Messages a second, for `publish_paced`.
    per_transaction: int = 1  # For `publish_in_transactions`.
    writes_row: bool = False  # Whether the handler does.

    # The rest concerns only this app.
    channels: int = 1
    options: dict[str, Any] = field(default_factory=dict)
    own_ids: bool = False
    concurrency: int | None = None
    receiver: str = "no_op"
    wait: float = 0
    wait_from: int = 0  # Messages with a lower number don't wait.
    own_group: str | None = None
    delay: float | None = None  # For `schedules`, the time between ticks.
    schedules: int = 0
    middleware: list[str] = field(default_factory=list)
    traced: bool = False
    metrics_port: int = 0
    command: list[str] = field(default_factory=list)  # For `time_command`.
