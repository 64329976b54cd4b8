"""Judges a route's attempts that did not finish, and follows which of its receivers are down."""

from collections.abc import Collection
from time import monotonic

import msgspec

from ...content.records import Delivery, Failure
from ...signals import Receiver
from ...telemetry.log import Outage, brief, describe
from ..routes import Route
from ..running import middleware
from . import policy
from .attempt import OUTAGES, Attempt, DatabaseDown
from .breaker import Breaker
from .policy import Error, Progress


class Judge:
    def __init__(self, route: Route, breaker: Breaker | None) -> None:
        """Without a `breaker`, every receiver is called however often it fails."""
        self.breaker, self._may_open = breaker or Breaker(), breaker is not None
        self.outage = Outage(f"Channel {route.channel.name} waits")
        self.down: dict[str, Outage] = {}  # Those that the log has been told of.
        self._route = route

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
        if not attempt.errors:
            failure = self._of_left_out(attempt, deployed)
            failure.started = bool(attempt.receiver)
            has_error = bool(attempt.deliveries[0].record.cause)
            failure.keeps_cause = has_error and bool(failure.awaits) and not failure.started
            return failure
        delivery, message = attempt.deliveries[0], attempt.messages[0]
        progress = attempt.progress(delivery)
        if not (errors := [e for e in attempt.errors if not policy.is_conflict(e.exception)]):
            return policy.retry_conflict(self._route, delivery, attempt.errors[0], progress)
        for receiver, exception in errors:
            if isinstance(exception, OUTAGES):
                self.outage.failed(exception)
                # With no receiver or middleware to blame, the whole channel has to wait.
                is_its_own = isinstance(exception, DatabaseDown) and (
                    receiver or middleware.projects()
                )
                wait = policy.step_aside if is_its_own else policy.postpone
                return wait(delivery, str(exception), progress)
            if isinstance(exception, policy.Crashed):  # Its attempts have been counted already.
                message = msgspec.structs.replace(message, attempt=delivery.attempts)
            if receiver and self._may_open and policy.suggests_outage(exception):
                error = brief(describe(exception), 300)
                self.breaker.failed(receiver.name, delivery, error, monotonic())
        down = [name for name in progress.unfinished if self.is_down(name)]
        contexts = attempt.contexts
        return policy.judge(
            self._route, delivery, message, errors, progress, down=down, contexts=contexts
        )

    def _of_left_out(self, attempt: Attempt, deployed: Collection[str]) -> Failure:
        delivery, own = attempt.deliveries[0], {each.name for each in self._route.receivers()}
        progress = attempt.progress(delivery)
        if down := [name for name in attempt.left_out if name in own]:
            return policy.put_aside(delivery, down, progress)
        if elsewhere := [name for name in attempt.left_out if name in deployed]:
            return policy.leave_to_peer(delivery, elsewhere[0], progress)
        names = ", ".join(attempt.left_out)
        text = f"{names} has yet to handle it, and no consumer has that receiver"
        if self._route.channel.db_log:  # The others have not run either, so a replay must run them.
            progress = Progress([], [])
        errors = [Error(None, policy.ReceiverGone(text))]
        message = attempt.messages[0] if attempt.messages else delivery.message(delivery.body)
        return policy.judge(self._route, delivery, message, errors, progress)
