"""One go at some deliveries, and the troubles that are no fault of theirs."""

from collections.abc import Sequence

import msgspec

from ...content.records import Delivery
from ...db.processed import LogUnavailable
from ...exceptions import Pause
from ...message import Message
from ...signals import Receiver
from .attempt_context import AttemptContext
from .policy import Contexts, Error, Progress


class NoReceiver(Exception):
    """The group's last receiver on the channel has been disconnected."""


class DatabaseDown(Exception):
    """A receiver failed, and its database can't be reached."""


OUTAGES = (NoReceiver, DatabaseDown, LogUnavailable)


class Attempt(msgspec.Struct):
    """It has one delivery, or a part of a batch. They succeed or fail together."""

    deliveries: list[Delivery]
    dedup_ttl: int | None = None  # As the last publisher had it.
    messages: Sequence[Message] = ()  # Of the deliveries that are not skipped.
    receiver: str = ""  # The one that is running.
    succeeded: tuple[str, ...] = ()
    errors: tuple[Error, ...] = ()
    is_atomic: bool = False  # Middleware has opened a transaction around it.
    left_out: tuple[str, ...] = ()  # Receivers that are down, or that this consumer lacks.
    probed: tuple[str, ...] = ()  # Receivers that are down, and are called all the same.
    contexts: Contexts | None = None  # None while all is well, which saves making a dict.

    def add_error(
        self, receiver: Receiver | None, exception: BaseException, context: AttemptContext
    ) -> None:
        self.errors += (Error(receiver, exception),)
        self.contexts = {**(self.contexts or {}), receiver.name if receiver else None: context}

    @property
    def stops_all(self) -> bool:
        """Tell whether any other message would have fared the same."""
        return any(isinstance(each.exception, (Pause, *OUTAGES)) for each in self.errors)

    def progress(self, delivery: Delivery, *interrupted: str) -> Progress:
        before = delivery.report
        # In a batch, success belongs to the whole part, and is lost when that fails.
        own = self.succeeded if len(self.deliveries) == 1 else ()
        succeeded = [*before.succeeded, *own]
        failed = [each.receiver.name for each in self.errors if each.receiver]
        unfinished = dict.fromkeys([*failed, *interrupted, *self.left_out, *before.unfinished])
        return Progress(succeeded, [each for each in unfinished if each and each not in succeeded])
