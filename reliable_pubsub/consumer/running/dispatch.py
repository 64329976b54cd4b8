"""
Takes deliveries through decoding, middleware, DB_LOG and their receivers.

The steps are coroutines so that threads and the event loop can share them: see callers.py.
"""

import logging
from collections.abc import Sequence

from ...broker.scripts import milliseconds
from ...content import codec, events
from ...content.records import NO_RECORD, Delivery
from ...db import processed
from ...db.health import Health
from ...message import Message
from ...runtime import forks
from ...signals import Receiver
from ...telemetry.log import about, describe, logger
from ..failures import policy
from ..failures.attempt import Attempt, DatabaseDown, NoReceiver
from ..failures.breaker import Breaker
from ..failures.judge import Judge
from ..failures.policy import Error
from ..routes import Route
from . import middleware
from .callers import Caller, ThreadCaller, finish


class _Undo(Exception):
    """Rolls the receivers' transaction back."""


class Dispatcher:
    """Serves one route, on any thread."""

    def __init__(self, route: Route, breaker: Breaker | None = None) -> None:
        self.route, self.judge = route, Judge(route, breaker)
        self._channel = channel = route.channel
        self._middleware, self._is_projects = middleware.of(route), bool(middleware.projects())
        self._decode = codec.decoder(channel)
        self._events = events.of(channel) if channel.events else None
        self._call_all = self._call_logged if channel.db_log else self._call
        self._receive = self._receive_within_middleware if self._middleware else self._call_all
        self._logs_each = logger.isEnabledFor(logging.DEBUG)

    async def run(self, attempt: Attempt, caller: Caller) -> None:
        """Leave the attempt's errors in it, for the judge."""
        try:
            receivers = self._open(attempt)
        except Exception as error:
            return self._refuse(attempt, error)
        judge = self.judge
        if judge.breaker.troubles:
            receivers = judge.without_those_down(attempt, receivers)
        if not attempt.messages or (attempt.left_out and not self._may_run(attempt, receivers)):
            return None
        await self._receive(attempt, receivers, caller)
        if attempt.errors:
            await self._second_chance(attempt, receivers, caller)
        if attempt.probed:
            judge.probed(attempt)
        if judge.outage.failing and not attempt.errors:
            judge.outage.ended()
        if self._logs_each and not (attempt.errors or attempt.left_out):
            self._log("Handled %r on %s.", attempt.messages)

    def _may_run(self, attempt: Attempt, receivers: list[Receiver]) -> bool:
        """Some receivers are left out. In the log's transaction, all run or none does."""
        return bool(receivers) and not self._channel.db_log and len(attempt.deliveries) == 1

    def _open(self, attempt: Attempt) -> list[Receiver]:
        """Decode the messages, and return the receivers that have yet to succeed."""
        if not (receivers := self.route.receivers()):
            raise NoReceiver(f"channel {self._channel.name!r} has no receiver")
        attempt.messages = messages = []
        for delivery in attempt.deliveries:
            details, record, own = delivery.details, delivery.record, None
            if record is not NO_RECORD or details.problem or details.missing:
                policy.check_fit_to_run(self._channel, delivery)
            if self._events:
                cls = self._events.class_of(delivery.body)
                if cls and (own := self.route.receivers_of(cls)):
                    data = self._events.decode(cls, delivery.body, details.from_hash)
                    receivers = own
                    messages.append(delivery.message(data))
                delivery.skipped = not own
            elif details.from_hash:
                messages.append(delivery.message(codec.decoder(self._channel, True)(delivery.body)))
            else:
                messages.append(delivery.message(self._decode(delivery.body)))
            if record.report:
                receivers = self._still_to_run(attempt, delivery, receivers)
        return receivers

    def _still_to_run(
        self, attempt: Attempt, delivery: Delivery, receivers: list[Receiver]
    ) -> list[Receiver]:
        report, names = delivery.report, {each.name for each in self.route.receivers()}
        attempt.left_out += tuple(each for each in report.unfinished if each not in names)
        if self._channel.db_log or len(attempt.deliveries) > 1:
            return receivers
        return [each for each in receivers if each.name not in report.succeeded]

    def _refuse(self, attempt: Attempt, error: Exception) -> None:
        if not isinstance(error, NoReceiver | policy.Unreadable | policy.Crashed):
            cause, error = error, policy.Unreadable(f"the body can't be read: {describe(error)}")
            error.__cause__ = cause
        attempt.messages = [each.message(each.body) for each in attempt.deliveries]
        attempt.errors = (Error(None, error),)

    async def _receive_within_middleware(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller, depth: int = 0
    ) -> None:
        """Each level notes what comes from within, before a middleware can swallow it."""
        thread = caller if self._is_projects and isinstance(caller, ThreadCaller) else None
        try:
            try:
                with self._middleware[depth](attempt.messages):
                    if depth + 1 < len(self._middleware):
                        await self._receive_within_middleware(attempt, receivers, caller, depth + 1)
                    else:
                        attempt.is_atomic = bool(thread and thread.enter_middleware())
                        await self._call_all(attempt, receivers, caller)
                    if attempt.errors:
                        raise attempt.errors[0].exception
            finally:
                if thread and not depth:
                    thread.leave_middleware()
        except BaseException as error:
            if not attempt.errors:
                attempt.add_error(None, error, caller.context())
        if attempt.is_atomic and attempt.errors:  # Its transaction has undone the receivers' work.
            attempt.succeeded = ()

    async def _second_chance(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller
    ) -> None:
        """Run again for free if a database connection broke. Middleware may prepare the new one."""
        if (health := caller.database_health()) is Health.RECONNECTED:
            attempt.errors = ()
            failed = [each for each in receivers if each.name not in attempt.succeeded]
            await self._receive(attempt, failed, caller)
            health = caller.database_health()
        if health is Health.DOWN:
            attempt.errors = tuple(
                Error(who, DatabaseDown(f"the database is down: {what}"))
                for who, what in attempt.errors
            )

    async def _call(
        self,
        attempt: Attempt,
        receivers: list[Receiver],
        caller: Caller,
        unlogged: Sequence[Message] = (),
    ) -> None:
        """With `unlogged` messages, this runs in DB_LOG's transaction: all succeed or none does."""
        messages, alias = unlogged or attempt.messages, processed.table.alias if unlogged else None
        for receiver in receivers:
            attempt.receiver, pid, error = receiver.name, forks.pid, None
            try:
                if (pending := caller.call(receiver, messages, alias)) is not None:
                    await pending
            except BaseException as raised:  # Even sys.exit() only fails the message.
                error = raised
            if forks.pid != pid:
                forks.end_child(error)
            if error is not None:
                attempt.add_error(receiver, error, caller.context())
                if unlogged:
                    raise _Undo
                if attempt.is_atomic and policy.is_conflict(error):
                    return  # The others would fail too, in what is left of the transaction.
                continue
            if not unlogged:
                attempt.succeeded += (receiver.name,)
            if self.judge.breaker.troubles or self.judge.down:
                self.judge.succeeded(receiver.name, attempt.deliveries[0])

    async def _call_logged(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller
    ) -> None:
        def work(messages: Sequence[Message]) -> None:
            with processed.receiving():
                finish(self._call(attempt, receivers, caller, messages))

        # The log must not take for a duplicate what a publisher with a shorter TTL did not.
        window = min(milliseconds(self._channel.dedup_ttl), attempt.dedup_ttl or 2**62)
        deliveries = [each for each in attempt.deliveries if not each.skipped]
        pairs = list(zip(deliveries, attempt.messages, strict=True))
        try:
            repeats = processed.run_once(self._channel, self.route.group, pairs, window, work)
            self._log("Skipped duplicate %r on %s: it is in the log.", repeats)
        except Exception as error:
            if not attempt.errors:
                attempt.add_error(None, error, caller.context())

    def _log(self, text: str, messages: Sequence[Message]) -> None:
        for each in messages:
            fields = about(each.channel, each.id, each.attempt, self.route.group)
            logger.debug(text, each.id, each.channel, extra=fields)
