"""
Takes deliveries through decoding, middleware, DB_LOG and their receivers.

The steps are coroutines so that threads and the event loop can share them: see callers.py.
"""

import logging
from collections.abc import Callable, Sequence

from ...broker.scripts import milliseconds
from ...content.bodies import codec, events
from ...content.records import NO_RECORD, Delivery
from ...db import processed
from ...db.health import Health
from ...message import Message
from ...runtime import forks
from ...signals import Receiver
from ...telemetry.log import about, describe, logger
from ..deploys.named import planner_of
from ..deploys.plan import Plan, Planner
from ..failures import policy
from ..failures.attempt import Attempt, AttemptError
from ..failures.breaker import Breaker
from ..failures.errors import Crashed, DatabaseDown, NoReceiver, Unreadable, is_conflict
from ..failures.judge import Judge
from ..routes import Route
from . import middleware
from .callers import Caller, ThreadCaller, finish


class _Undo(Exception):
    """Rolls the receivers' transaction back."""


class Dispatcher:
    """Serves one route, on any thread."""

    def __init__(
        self,
        route: Route,
        breaker: Breaker | None = None,
        planner: Planner | None = None,
        on_unlisted: Callable[[str], None] = lambda event: None,
    ) -> None:
        """`on_unlisted` hears of each event that is skipped since EVENTS lacks its type."""
        self.route = route
        self.planner = planner or planner_of(route)
        self._on_unlisted = on_unlisted
        self._channel = channel = route.channel
        self._middleware = middleware.of(route)  # Tracing counts as one.
        self._has_project_middleware = bool(middleware.configured())
        self.judge = Judge(route, breaker, has_middleware=self._has_project_middleware)
        self._decode = codec.decoder(channel)
        self._events = events.of(channel) if channel.events else None
        self._call_all = self._call_logged if channel.db_log else self._call
        self._enter = self._receive_within_middleware if self._middleware else self._call_all
        self._receive = self._receive_as_start if channel.rate_limit else self._enter
        self._logs_each = logger.isEnabledFor(logging.DEBUG)

    async def run(self, attempt: Attempt, caller: Caller) -> None:
        """Leave the attempt's errors in it, for the judge."""
        try:
            receivers = self._open(attempt)
        except Exception as error:
            self._refuse(attempt, error)
            return
        if not attempt.messages:  # Nothing is ours to run.
            return
        judge = self.judge
        if judge.breaker.troubles:
            receivers = judge.without_those_down(attempt, receivers)
        if attempt.is_partial and not self._may_run_the_rest(attempt, receivers):
            if attempt.probed:
                judge.probed(attempt)
            return
        await self._receive(attempt, receivers, caller)
        if attempt.errors:
            await self._second_chance(attempt, receivers, caller)
        if attempt.probed:
            judge.probed(attempt)
        if judge.outage.failing and not attempt.errors:
            judge.outage.ended()
        if self._logs_each and not (attempt.errors or attempt.is_partial):
            self._log("Handled %r on %s.", attempt.messages)

    def _may_run_the_rest(self, attempt: Attempt, receivers: list[Receiver]) -> bool:
        return bool(receivers) and not self._is_all_or_nothing(attempt)

    def _is_all_or_nothing(self, attempt: Attempt) -> bool:
        """Under DB_LOG and in a batch, no receiver's success is kept unless all succeed."""
        return self._channel.db_log or len(attempt.deliveries) > 1

    def _open(self, attempt: Attempt) -> list[Receiver]:
        """Decode the messages, and return the receivers that have yet to succeed."""
        plan = self.planner.plan()
        receivers = plan.receivers
        if not (receivers or plan.release.posts):
            raise NoReceiver(f"channel {self._channel.name!r} has no receiver")
        attempt.messages = messages = []
        for delivery in attempt.deliveries:
            details, record = delivery.details, delivery.record
            if record is not NO_RECORD or details.problem or details.missing:
                policy.check_fit_to_run(self._channel, delivery)
            event = self._events.class_of(delivery.body) if self._events else None
            if record.report or delivery.position <= plan.plain_after or delivery.is_behind:
                owed = self._assign(attempt, delivery, plan)
            elif not self._events:
                owed = plan.receivers
            else:
                owed = (
                    self.route.receivers_of(event)
                    if event
                    else self._assign(attempt, delivery, plan)
                )
            if not owed:
                delivery.skipped = not attempt.is_partial
                continue
            attempt.receivers = receivers = owed
            if self._events and event:
                data = self._events.decode(event, delivery.body, details.from_hash)
            else:
                decode = codec.decoder(self._channel, True) if details.from_hash else self._decode
                data = decode(delivery.body)
            messages.append(delivery.message(data))
        return receivers

    def _assign(self, attempt: Attempt, delivery: Delivery, plan: Plan) -> list[Receiver]:
        """Return our receivers that it is owed to, and note in the attempt what must wait."""
        event = self._events.name_of(delivery.body) if self._events else ""
        receivers, lacks = plan.assign(delivery, event)
        if delivery.is_behind and (receivers or lacks):
            attempt.is_partial = True
            return []
        if lacks:
            attempt.receivers, attempt.lacks, attempt.is_partial = receivers, lacks, True
        elif self._events and event not in self._events.by_name:
            self._on_unlisted(event)
        return receivers

    def _refuse(self, attempt: Attempt, error: Exception) -> None:
        """Fail an attempt that has reached no receiver. Observers get the raw bodies as data."""
        if not isinstance(error, NoReceiver | Unreadable | Crashed):
            unreadable = Unreadable(f"the body can't be read: {describe(error)}")
            unreadable.__cause__ = error
            error = unreadable
        attempt.messages = [each.message(each.body) for each in attempt.deliveries]
        attempt.errors = (AttemptError(None, error),)
        attempt.receivers, attempt.lacks = None, ()  # So a replay chooses its receivers anew.

    async def _receive_as_start(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller
    ) -> None:
        """Only now does RATE_LIMIT count them, since until here they may be put aside."""
        for each in attempt.deliveries:
            each.counts_as_start = True
        await self._enter(attempt, receivers, caller)

    async def _receive_within_middleware(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller, depth: int = 0
    ) -> None:
        """
        Enter the middleware at `depth`, and within it the next one, or else the receivers.

        An error is noted in the attempt before it is raised into a middleware, which therefore
        sees it but can't turn it into a success.
        """
        # Only the project's middleware can open a transaction, and it always runs on a thread.
        may_open_transaction = self._has_project_middleware
        thread = caller if may_open_transaction and isinstance(caller, ThreadCaller) else None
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
                if thread and depth == 0:
                    thread.leave_middleware()
        except BaseException as error:
            if not attempt.errors:
                attempt.add_error(None, error, caller.context())
        if attempt.is_atomic and attempt.errors:  # Its transaction has undone the receivers' work.
            attempt.succeeded = ()

    async def _second_chance(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller
    ) -> None:
        """If a database connection broke, run again at no cost, middleware included."""
        health = caller.database_health()
        if health is Health.RECONNECTED:
            attempt.errors = ()
            failed = [each for each in receivers if each.name not in attempt.succeeded]
            await self._receive(attempt, failed, caller)
            health = caller.database_health()
        if health is Health.DOWN:
            attempt.errors = tuple(
                AttemptError(receiver, DatabaseDown(f"the database is down: {exception}"))
                for receiver, exception in attempt.errors
            )

    async def _call(
        self,
        attempt: Attempt,
        receivers: list[Receiver],
        caller: Caller,
        unlogged: Sequence[Message] = (),
    ) -> None:
        """With `unlogged` messages, this runs in DB_LOG's transaction: all succeed or none does."""
        messages = unlogged or attempt.messages
        log_alias = processed.table.alias if unlogged else None
        for receiver in receivers:
            attempt.receiver = receiver.name
            pid = forks.pid
            error = None
            try:
                pending = caller.call(receiver, messages, log_alias)
                if pending is not None:
                    await pending
            except BaseException as raised:  # Even sys.exit() only fails the message.
                error = raised
            if forks.pid != pid:  # The receiver has forked, and this is the child.
                forks.end_child(error)
            if error is not None:
                attempt.add_error(receiver, error, caller.context())
                if unlogged:
                    raise _Undo
                if attempt.is_atomic and is_conflict(error):
                    return  # The others would fail too, in what is left of the transaction.
                continue
            if not unlogged:
                attempt.succeeded += (receiver.name,)
            if self.judge.breaker.troubles or self.judge.down:
                self.judge.succeeded(receiver.name)

    async def _call_logged(
        self, attempt: Attempt, receivers: list[Receiver], caller: Caller
    ) -> None:
        def work(messages: Sequence[Message]) -> None:
            with processed.receiving():
                finish(self._call(attempt, receivers, caller, messages))

        window = milliseconds(self._channel.dedup_ttl)
        if attempt.dedup_ttl:
            # If the publisher's TTL is shorter, an id that it reused after that is no duplicate.
            window = min(window, attempt.dedup_ttl)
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
