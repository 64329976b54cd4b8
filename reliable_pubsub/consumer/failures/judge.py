"""Judges a route's attempts that did not finish, and follows which of its receivers are down."""

from collections.abc import Collection
from time import monotonic

import msgspec

from ...content.records import Delivery, Failure
from ...signals import Receiver
from ...telemetry.log import Outage, brief, describe
from ..routes import Route
from . import policy, waits
from .attempt import Attempt, AttemptError, ReceiverProgress
from .breaker import Breaker
from .errors import OUTAGES, Crashed, DatabaseDown, ReceiverGone, is_conflict, suggests_outage


class Judge:
    def __init__(self, route: Route, breaker: Breaker | None, *, has_middleware: bool) -> None:
        """Without a `breaker`, every receiver is called however often it fails."""
        self.breaker = breaker or Breaker()
        self.outage = Outage(f"Channel {route.channel.name} waits")
        self.down: dict[str, Outage] = {}  # The receivers that the log has been told are down.
        self._route = route
        self._uses_breaker = breaker is not None
        self._has_middleware = has_middleware

    def without_those_down(self, attempt: Attempt, receivers: list[Receiver]) -> list[Receiver]:
        delivery, breaker = attempt.deliveries[0], self.breaker
        down = [each.name for each in receivers if self.is_down(each.name)]
        probed = down if delivery.record.forced else []
        probed = probed or [n for n in down if breaker.probes(n, delivery, delivery.started_at)]
        attempt.probed = tuple(down if probed and self._route.channel.db_log else probed)
        attempt.left_out += tuple(name for name in down if name not in attempt.probed)
        if len(attempt.deliveries) == 1:
            others = [each.name for each in receivers if each.name not in down]
            now = delivery.started_at
            attempt.left_out += tuple(n for n in others if breaker.goes_last(n, delivery, now))
        return [each for each in receivers if each.name not in attempt.left_out]

    def is_down(self, name: str) -> bool:
        if (error := self.breaker.error_of(name)) and name not in self.down:
            outage = Outage(f"{name} on {self._route.channel.name}")
            text = f"it fails for every message, so they are put aside. {error}"
            self.down.setdefault(name, outage).failed(text)
        return bool(error)

    def succeeded(self, name: str, delivery: Delivery) -> None:
        is_well = self.breaker.succeeded(name, delivery, monotonic())
        if is_well and (outage := self.down.pop(name, None)):
            outage.ended()

    def probed(self, attempt: Attempt) -> None:
        now = monotonic()
        for name in attempt.probed:
            self.breaker.probed(name, now - attempt.deliveries[0].started_at, now)

    def verdict(self, attempt: Attempt, deployed: Collection[str] = ()) -> Failure:
        """Judge the first delivery. `deployed` has the receivers of all the group's consumers."""
        if attempt.errors:
            return self._of_errors(attempt)
        failure = self._of_left_out(attempt, deployed)
        failure.started = bool(attempt.receiver)
        has_failed_before = bool(attempt.deliveries[0].record.cause)
        failure.keeps_cause = has_failed_before and bool(failure.awaits) and not failure.started
        return failure

    def _of_errors(self, attempt: Attempt) -> Failure:
        delivery, message = attempt.deliveries[0], attempt.messages[0]
        progress = attempt.progress(delivery)
        errors = [each for each in attempt.errors if not is_conflict(each.exception)]
        if not errors:
            return waits.retry_conflict(self._route, delivery, attempt.errors[0], progress)
        for error in errors:
            if isinstance(error.exception, OUTAGES):
                return self._of_outage(delivery, error, progress)
            if isinstance(error.exception, Crashed):  # Its attempts have been counted already.
                message = msgspec.structs.replace(message, attempt=delivery.attempts)
            self._tell_breaker(delivery, error)
        down = [name for name in progress.unfinished if self.is_down(name)]
        return policy.decide(
            self._route, delivery, message, errors, progress, down=down, contexts=attempt.contexts
        )

    def _of_outage(
        self, delivery: Delivery, error: AttemptError, progress: ReceiverProgress
    ) -> Failure:
        receiver, exception = error
        self.outage.failed(exception)
        # A receiver or a middleware may choose a database by the message, so others may succeed.
        if isinstance(exception, DatabaseDown) and (receiver or self._has_middleware):
            return waits.step_aside(delivery, str(exception), progress)
        return waits.postpone(delivery, str(exception), progress)

    def _tell_breaker(self, delivery: Delivery, error: AttemptError) -> None:
        receiver, exception = error
        if receiver and self._uses_breaker and suggests_outage(exception):
            text = brief(describe(exception), 300)
            self.breaker.failed(receiver.name, delivery, text, monotonic())

    def _of_left_out(self, attempt: Attempt, deployed: Collection[str]) -> Failure:
        delivery = attempt.deliveries[0]
        progress = attempt.progress(delivery)
        own = {each.name for each in self._route.receivers()}
        down = [name for name in attempt.left_out if name in own]
        if down:
            return waits.put_aside(delivery, down, progress)
        elsewhere = [name for name in attempt.left_out if name in deployed]
        if elsewhere:
            return waits.leave_to_peer(delivery, elsewhere[0], progress)
        names = ", ".join(attempt.left_out)
        gone = ReceiverGone(f"{names} has yet to handle it, and no consumer has that receiver")
        if self._route.channel.db_log:  # The others have not run either, so a replay must run them.
            progress = ReceiverProgress([], [])
        message = attempt.messages[0] if attempt.messages else delivery.message(delivery.body)
        return policy.decide(self._route, delivery, message, [AttemptError(None, gone)], progress)
