"""What State hands to the workers. Each job takes one of the `--concurrency` places."""

from collections.abc import Callable, Sequence

import msgspec

from ...content.records import Delivery
from .lane import Lane


class Run(msgspec.Struct, eq=False):
    """Handle `first`, and then more of the lane's queue for as long as messages may start."""

    lane: Lane
    first: Delivery
    start_by: float  # If `first` has not started by then, the lease may be gone.
    dedup_ttl: int | None
    batch: Sequence[Delivery] = ()  # For a batch receiver, these run with `first`, and no more.


class Announcement(msgspec.Struct, eq=False):
    """Tell the log and the observers of a failure."""

    tell: Callable[[bool], None]  # Takes `recorded`.
    recorded: bool  # Whether Redis has counted the failure.
    took: float = 0


Job = Run | Announcement
