"""Runs a group's retrying messages ahead of their time, or discards them."""

from ...broker import dead
from ...content.records import Delivery, moment
from ..wording import when
from .base import FailedMessages


class Retries(FailedMessages):
    """A message that was chosen stays so, though it may have failed again since."""

    state, noun = "retrying", "retrying message"

    @staticmethod
    def name_of(message: Delivery) -> str:
        return f"{message.position}-{message.admitted_at}"

    @staticmethod
    def time_of(message: Delivery) -> int:
        return message.admitted_at

    def run_now(self, batch: list[Delivery]) -> int:
        """Return how many were still waiting."""
        return dead.retry_now(self.channel, self.group, self._names(batch))


def next_attempt(message: Delivery) -> str:
    record = message.record
    if record.due is None:
        return "when its receiver works again"
    return when(moment(record.due - record.clock_offset))
