"""Tells the log and the observers of a failure, once Redis has answered whether it counts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...exceptions import Retry
from ...message import Message
from ...signals import message_dead, message_failed
from ...telemetry.log import about, brief, describe, logger
from .attempt import AttemptError, Contexts


@dataclass(frozen=True, slots=True, kw_only=True)
class FailureNotice:
    group: str
    message: Message
    errors: Sequence[AttemptError]
    decisive: AttemptError  # The one that the stored report names.
    reason: str
    delay: float | None  # Seconds until the next attempt; None for a dead letter.
    is_probe: bool  # Only receivers that are down have failed.
    contexts: Contexts
    on_dead: Callable[[BaseException], None] | None = None  # Besides the observers.

    def announce(self, recorded: bool) -> None:
        for error in self.errors:
            self._in_its_context(self._tell_failed if recorded else self._log_unrecorded, error)
        if recorded and self.delay is None:
            self._in_its_context(self._tell_dead, self.decisive)

    def _in_its_context(self, tell: Callable[[AttemptError], None], error: AttemptError) -> None:
        if context := self.contexts.get(error.receiver_name):
            context.run(tell, error)
        else:  # It failed before any middleware or receiver ran.
            tell(error)

    def _tell_failed(self, error: AttemptError) -> None:
        self._log_failed(error)
        message_failed.notify(
            self.message.channel,
            message=self.message,
            exception=error.exception,
            receiver=error.receiver.function if error.receiver else None,
            group=self.group,
        )

    def _tell_dead(self, error: AttemptError) -> None:
        message_dead.notify(
            self.message.channel,
            message=self.message,
            exception=error.exception,
            receiver=error.receiver.function if error.receiver else None,
            reason=self.reason,
            group=self.group,
        )
        if self.on_dead:
            self.on_dead(error.exception)

    def _log_failed(self, error: AttemptError) -> None:
        message, (receiver, exception) = self.message, error
        is_dead = self.delay is None
        was_asked_for = isinstance(exception, Retry) and not is_dead
        if self.is_probe and not is_dead:
            level = logging.DEBUG  # The outage has been logged.
        elif was_asked_for:
            level = logging.INFO
        else:
            level = logging.ERROR
        logger.log(
            level,
            "Message %r on %s failed%s, attempt %d; %s. %s",
            message.id,
            message.channel,
            f" in {receiver.name}" if receiver else "",
            message.attempt,
            "it is now a dead letter" if is_dead else f"next attempt in {self.delay:.3g} s",
            brief(describe(exception)),
            exc_info=None if was_asked_for else exception,
            extra=about(message.channel, message.id, message.attempt, self.group),
        )

    def _log_unrecorded(self, error: AttemptError) -> None:
        message = self.message
        logger.warning(
            "Message %r on %s failed here, but this consumer had lost its lease, so that doesn't "
            "count. %s",
            message.id,
            message.channel,
            brief(describe(error.exception)),
            exc_info=error.exception,
            extra=about(message.channel, message.id, message.attempt, self.group),
        )
