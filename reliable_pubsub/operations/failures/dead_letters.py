"""Replays and discards a group's dead letters."""

from datetime import datetime

from ...broker import dead
from ...content.records import Delivery, moment
from .base import FailedMessages


class DeadLetters(FailedMessages):
    state, noun = "dead", "dead letter"

    @staticmethod
    def name_of(message: Delivery) -> str:
        # A letter that was replayed and has died again is another letter.
        return f"{message.position}-{message.admitted_at}-{message.record.failed_at}"

    @staticmethod
    def time_of(message: Delivery) -> int:
        return message.record.failed_at

    def replay(self, batch: list[Delivery]) -> int:
        """Return how many went back to the group."""
        return dead.replay(self.channel, self.group, self._names(batch))

    @property
    def order_warning(self) -> str:
        """Return what to know before a replay, if anything."""
        if self.channel.ordering_key is None:
            return ""
        return (
            "This channel is ordered, and a dead letter holds up nothing: later messages of the "
            "same keys have run, if any came. A replayed letter runs after them, out of order."
        )


def died_at(letter: Delivery) -> datetime:
    return moment(letter.record.failed_at - letter.record.clock_offset)
