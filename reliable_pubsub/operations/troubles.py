"""The kinds of trouble, and the thresholds that their judges share.

See docs/reference/monitoring.md.
"""

import msgspec

from ..broker.inspection import LATELY

__all__ = ["KINDS", "LATELY", "MAX_AGE", "NEARLY", "Trouble"]

MAX_AGE = 300.0
NEARLY = 0.8  # The share of a limit from which there is a warning.

KINDS = (
    # Of the set-up, or a server.
    "settings",
    "redis",
    "refused",
    "memory",
    "eviction",
    "replicas",
    "schedules",
    # Of a channel.
    "data_lost",
    "dropped",
    "backup_list",
    "outbox",
    "keyless",
    "conflicts",
    "changes",
    # Of a group.
    "backlog_full",
    "no_consumer",
    "backlog_old",
    "backlog_growing",
    "paused",
    "failing",
    "retrying",
    "blocked_key",
    "running",
    "disagreement",
    "upgrade",
    "held",
    "stalled_release",
)


class Trouble(msgspec.Struct, frozen=True):
    channel: str | None  # None if it concerns a server, or all.
    group: str | None  # None if it concerns the whole channel.
    kind: str
    text: str  # It may hold users' text, unescaped.
    is_warning: bool = False

    @property
    def where(self) -> str:
        return f"{self.channel} ({self.group})" if self.group else self.channel or ""

    @property
    def sentence(self) -> str:
        return self.text if self.text.endswith((".", "?", "!")) else f"{self.text}."

    def __str__(self) -> str:
        text = f"{self.where}: {self.sentence}" if self.where else self.sentence
        return f"Warning: {text}" if self.is_warning else text

    def concerns(self, channel: str, group: str | None) -> bool:
        return self.channel in (None, channel) and self.group in (None, group)
