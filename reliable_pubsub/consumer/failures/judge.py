"""Judges a route's attempts that did not finish, and follows which of its receivers are down."""

from collections import Counter
from time import monotonic

import msgspec

from ...content.lacks import Fate, Lack
from ...content.records import Delivery, Failure
from ...signals import Receiver
from ...telemetry.log import Outage, brief, describe
from ..routes import Route
from . import policy, waits
from .attempt import Attempt, AttemptError, ReceiverProgress
from .breaker import FAILURES_IN_A_ROW, Breaker
from .errors import (
    OUTAGES,
    Crashed,
    DatabaseDown,
    ReceiverGone,
    UnlistedEvent,
    is_conflict,
    suggests_outage,
)


class Judge:
    def __init__(self, route: Route, breaker: Breaker | None, *, has_middleware: bool) -> None:
        """Without a `breaker`, every receiver is called however often it fails."""
        self.breaker = breaker or Breaker()
        self.outage = Outage(f"Channel {route.channel.name} waits")
        self.down: dict[str, Outage] = {}  # The receivers that the log has been told are down.
        self._successes = Counter[str]()  # For each of those, its successes in a row.
        self._route = route
        self._uses_breaker = breaker is not None
        self._has_middleware = has_middleware

    def without_those_down(self, attempt: Attempt, receivers: list[Receiver]) -> list[Receiver]:
        delivery, breaker = attempt.deliveries[0], self.breaker
        down = [each.name for each in receivers if self.is_down(each.name)]
        probed = [n for n in down if breaker.lets_through(n, delivery, delivery.started_at)]
        attempt.probed = tuple(down if probed and self._route.channel.db_log else probed)
        attempt.left_out = tuple(name for name in down if name not in attempt.probed)
        if attempt.left_out:
            attempt.is_partial = True
        return [each for each in receivers if each.name not in attempt.left_out]

    def is_down(self, name: str) -> bool:
        if (error := self.breaker.error_of(name)) and name not in self.down:
            outage = Outage(f"{name} on {self._route.channel.name}")
            text = f"it fails for every message, so they are put aside. {error}"
            self.down.setdefault(name, outage).failed(text)
        return bool(error)

    def succeeded(self, name: str) -> None:
        self.breaker.succeeded(name)
        if name in self.down:
            # Among bad messages each good one ends an outage, which must not fill the log.
            self._successes[name] += 1
            if self._successes[name] >= FAILURES_IN_A_ROW and (outage := self.down.pop(name, None)):
                outage.ended()

    def probed(self, attempt: Attempt) -> None:
        now = monotonic()
        for name in attempt.probed:
            self.breaker.called(name, now - attempt.deliveries[0].started_at, now)

    def verdict(self, attempt: Attempt) -> Failure:
        """Judge the first delivery."""
        if attempt.errors:
            failure = self._of_errors(attempt)
        else:
            failure = self._of_partial(attempt)
            failure.started = bool(attempt.receiver)
            has_failed = not attempt.deliveries[0].record.is_untried
            has_cause = has_failed and bool(attempt.deliveries[0].record.cause)
            failure.keeps_cause = has_cause and bool(failure.awaits) and not failure.started
        failure.needs = [each.need for each in attempt.lacks if each.fate is not Fate.DEAD]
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
        will_retry = not policy.is_final(self._route.channel, exception)
        if receiver and self._uses_breaker and will_retry and suggests_outage(exception):
            text = brief(describe(exception), 300)
            self.breaker.failed(receiver.name, delivery, text)
            self._successes[receiver.name] = 0

    def _of_partial(self, attempt: Attempt) -> Failure:
        delivery = attempt.deliveries[0]
        progress = attempt.progress(delivery)
        if delivery.is_behind:
            return waits.follow_old_group(delivery, progress)
        if attempt.left_out:
            return waits.put_aside(delivery, attempt.left_out, progress)
        lack = min(attempt.lacks, key=lambda each: list(Fate).index(each.fate))
        if lack.fate in (Fate.PEER, Fate.AWAITED):
            return waits.leave_to_peer(delivery, lack, progress)
        has_run_out = delivery.report.is_held and delivery.record.source == "retry"
        if lack.fate is Fate.HELD and not has_run_out:
            return waits.hold(self._route.channel, delivery, lack, progress)
        return self._give_up(attempt, lack, progress)

    def _give_up(self, attempt: Attempt, lack: Lack, progress: ReceiverProgress) -> Failure:
        delivery = attempt.deliveries[0]
        error: Exception = UnlistedEvent(f"no consumer lists the event type {lack.event!r}")
        if lack.receiver:
            names = ", ".join(each.receiver for each in attempt.lacks)
            error = ReceiverGone(f"{names} has yet to handle it, and no consumer has that receiver")
            progress = progress._replace(unfinished=[lack.receiver], passed_on=())
        if self._route.channel.db_log:  # The others have not run either, so a replay must run them.
            progress = ReceiverProgress([], [])
        message = attempt.messages[0] if attempt.messages else delivery.message(delivery.body)
        return policy.decide(self._route, delivery, message, [AttemptError(None, error)], progress)
