"""The record of one try at some deliveries. The dispatcher fills it in, and the judge reads it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...content.lacks import Lack
from ...content.records import Delivery, Report
from ...exceptions import Pause
from ...message import Message
from ...signals import Receiver
from ...telemetry.log import brief
from .attempt_context import AttemptContext
from .errors import OUTAGES

MAX_TRACEBACK = 16_000

# Where an attempt's errors were raised, by the name of the receiver to blame, if any.
Contexts = Mapping[str | None, AttemptContext]


class AttemptError(NamedTuple):
    receiver: Receiver | None  # None if no single receiver is to blame.
    exception: BaseException

    @property
    def receiver_name(self) -> str | None:
        return self.receiver.name if self.receiver else None


class ReceiverProgress(NamedTuple):
    """How far a message has got with each receiver, by name."""

    succeeded: list[str]
    unfinished: list[str]  # They have failed, or were put aside.
    owed: list[str] | None = None
    passed_on: Sequence[str] = ()

    def report(self, error: str, receiver: str = "", trace: str = "", postponed: int = 0) -> Report:
        return Report(
            error=brief(error),
            receiver=receiver,
            traceback=brief(trace, MAX_TRACEBACK),
            succeeded=self.succeeded,
            postponed=postponed,
            also_failed=[each for each in self.unfinished if each != receiver],
            owed=self.owed,
            passed_on=list(self.passed_on),
        )


class Attempt(msgspec.Struct):
    """It has one delivery, or a part of a batch. They succeed or fail together."""

    deliveries: list[Delivery]
    dedup_ttl: int | None = None  # As the last publisher had it.
    messages: Sequence[Message] = ()  # Of the deliveries that are not skipped.
    receivers: Sequence[Receiver] | None = None  # Ours that it is owed to, once that is known.
    receiver: str = ""  # The one that is running.
    succeeded: tuple[str, ...] = ()
    errors: tuple[AttemptError, ...] = ()
    is_atomic: bool = False  # Middleware has opened a transaction around it.
    left_out: tuple[str, ...] = ()  # Receivers that are down.
    lacks: Sequence[Lack] = ()
    is_partial: bool = False  # Something is left for later, though nothing may have failed.
    probed: tuple[str, ...] = ()  # Receivers that are down, and are called all the same.
    contexts: Contexts | None = None  # None while all is well, which saves making a dict.

    def add_error(
        self, receiver: Receiver | None, exception: BaseException, context: AttemptContext
    ) -> None:
        error = AttemptError(receiver, exception)
        self.errors += (error,)
        self.contexts = {**(self.contexts or {}), error.receiver_name: context}

    @property
    def stops_all(self) -> bool:
        """Tell whether any other message would have fared the same."""
        return any(isinstance(each.exception, (Pause, *OUTAGES)) for each in self.errors)

    def progress(self, delivery: Delivery, interrupted: str = "") -> ReceiverProgress:
        """Add this attempt to the earlier ones. `interrupted` is a receiver that is cut short."""
        earlier = delivery.report
        succeeded = list(earlier.succeeded)
        # In a batch, success belongs to the whole part, and is lost when that fails.
        if len(self.deliveries) == 1:
            succeeded += self.succeeded
        failed = [each.receiver.name for each in self.errors if each.receiver]
        if delivery.skipped:  # It only went along with a batch.
            return ReceiverProgress(succeeded, [], owed=[])
        lacked = [each.receiver for each in self.lacks if each.receiver]
        if self.receivers is None or (self.lacks and not lacked):
            return ReceiverProgress(succeeded, earlier.unfinished, earlier.owed, earlier.passed_on)
        ours = [each.name for each in self.receivers]
        if len(self.deliveries) == 1:
            ours = [name for name in ours if name not in self.succeeded]
        owed = list(dict.fromkeys(ours + lacked))
        was_tried = earlier.unfinished if earlier.owed is None else earlier.owed
        passed_on = [name for name in lacked if name in earlier.passed_on or name not in was_tried]
        names = dict.fromkeys([*failed, interrupted, *self.left_out, *earlier.unfinished])
        return ReceiverProgress(succeeded, [n for n in names if n in owed], owed, passed_on)
