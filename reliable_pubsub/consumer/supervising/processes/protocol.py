"""What a parent and its child tell each other."""

import signal

import msgspec

from ....telemetry.meter import Key

ORDERS_VARIABLE = "RELIABLE_PUBSUB_CHILD"
# The order to stop goes over the socket. A signal would be the child's second after a Ctrl-C,
# which it gets too, and a second signal exits at once.
STOP = b"s"
# Ends a child after its stacks are printed. Projects don't use this one, and it dumps no core.
PRINT_STACKS = getattr(signal, "SIGVTALRM", 0)  # Windows lacks it.


class Orders(msgspec.Struct, frozen=True):
    """A child finds these in its environment, as JSON."""

    channels: list[str]
    concurrency: int
    grace: float
    burst: bool
    max_memory: int | None
    runs_checks: bool
    has_metrics: bool
    fingerprint: str  # Of the parent's set-up. Empty if the child's may differ.
    socket: int = -1
    python_path: str | None = None  # As the parent's environment has it.


class ChildReport(msgspec.Struct, omit_defaults=True):
    """A child sends this ten times a second, as a line of JSON."""

    name: str = ""  # The consumer's, once it has one.
    longest_silence: float | None = None  # A receiver may rightly keep the GIL for this long.
    is_ready: bool = False
    has_fetched: bool = False
    is_stuck: bool = False
    outgrew: int = 0  # Its size, when that passed the limit.
    has_ended: bool = False  # Only the exit is left.
    error: str = ""  # A mistake in the set-up, or what ended a burst.

    # Since the last report.
    moved: bool = False  # The consumer has shown that none of its loops is stuck.
    counts: list[tuple[Key, float]] = []
