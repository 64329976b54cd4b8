"""The parts of a message that a consumer can't run, and what becomes of each."""

import enum
from typing import NamedTuple

import msgspec


class Fate(enum.StrEnum):
    PEER = "peer"  # It is put aside for a consumer that has the receiver.
    AWAITED = "awaited"  # The same, though that consumer is not alive just now.
    HELD = "held"  # The same, for as long as retries would last. Then it is a dead letter.
    DEAD = "dead"


class Lack(NamedTuple):
    fate: Fate
    receiver: str  # Empty if all that we know is that the event's type is unlisted.
    event: str

    @property
    def need(self) -> str:
        """The name under which Redis keeps the messages that wait for the same."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def of_need(cls, need: str) -> "Lack":
        return msgspec.json.decode(need, type=cls)

    def __str__(self) -> str:
        if not self.receiver:
            return f"the event type {self.event!r}"
        return f"{self.receiver} for {self.event!r}" if self.event else self.receiver
