"""The thread that ends the process when receivers won't: on a signal, or past a time-out."""

import math
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from ...content.records import Delivery, Failure
from ...runtime.waker import Waker
from ...telemetry import tracing
from ...telemetry.flushing import BRIEF_PATIENCE, FLUSH_PATIENCE, flush_and_exit
from ...telemetry.log import Lines, about, logger
from ...telemetry.meter import Meter
from ..failures import policy, waits
from ..failures.attempt import Attempt, AttemptError
from ..failures.attempt_context import AttemptContext
from ..failures.errors import HandlerTimeout
from ..fetching.lane import Lane
from ..fetching.phase import Phase
from ..fetching.state import State
from ..running.callers import Caller
from ..running.runner import RunningAttempt
from ..running.workers import Workers
from . import stacks
from .hang_timer import HangTimer
from .stalls import Stalls

TICK = 0.1
EXIT_TIMEOUT = 75
# How long an abandoned message waits before it may run again. This process is gone by then.
EXIT_DELAY = FLUSH_PATIENCE + 1
ABANDON_PATIENCE = 5.0
STOPPING = "Stopping. A second signal exits at once."


class GraceRanOut(Exception):
    """The consumer exits while the attempt is still running."""


class Watchdog:
    """`on_change` is called when it has changed State, so that the other threads look at that."""

    def __init__(
        self,
        state: State,
        workers: Workers,
        stalls: Stalls,
        hang_timer: HangTimer,
        *,
        grace: float,
        meter: Meter | None,
        logs_signals: bool,
        on_change: Callable[[], None],
        on_tick: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        self.waker = Waker()
        self.exit_code = 0
        self.deadline = math.inf  # The end of the grace period.
        self._state = state
        self._workers = workers
        self._stalls = stalls
        self._hang_timer = hang_timer
        self._grace = grace
        self._meter = meter
        self._logs_signals = logs_signals
        self._on_change = on_change
        self._on_tick = on_tick
        self._on_exit = on_exit
        # The stacks of the attempts that have run past HANDLER_TIMEOUT, by their first delivery.
        self._stuck: dict[Delivery, str] = {}
        self._stalls_seen = 0
        self._was_signalled = False
        self._ended = False

    def stop(self, exit_code: int = 0) -> None:
        """Start no more messages, and give the running ones the grace period."""
        self.exit_code = self.exit_code or exit_code
        self.deadline = min(self.deadline, monotonic() + self._grace)
        self.retire()

    def retire(self) -> None:
        """Start no more messages, and let the running ones take their time."""
        if self._state.phase < Phase.STOPPING:
            self._state.stop()
            self._on_change()

    def leave(self, deadline: float) -> None:
        """Wait until Redis has the last outcomes, and the observers have heard of them."""
        state = self._state
        state.leave()
        self._on_change()
        self._workers.serve(until=lambda: monotonic() > deadline or state.has_left)
        if any(lane.news.has_outcomes for lane in state.lanes()):
            logger.error("Redis did not hear of the last messages, so they will run again.")

    def end(self) -> None:
        self._ended = True
        self.waker.wake()

    def run(self) -> None:
        self._stalls_seen = self._stalls.count()
        exit_at = math.inf
        # Once the exit has begun it is ours. The main thread waits for this one, and so can't
        # shut the interpreter down under the last reports.
        while not self._ended or exit_at < math.inf:
            self._hang_timer.put_off()
            for number in self.waker.wait_for_stops(TICK):
                self._obey_signal(number)
            self._check_for_stall()
            running = self._workers.runner.running()
            for lane, attempt, caller in running:
                self._check_time(lane, attempt, caller)
            if exit_at == math.inf and self._must_abandon(running):
                exit_at = monotonic() + ABANDON_PATIENCE
                # On another thread, since an observer may wait for what the stuck code holds.
                threading.Thread(target=self._abandon, name="pubsub-exit", daemon=True).start()
            if monotonic() > exit_at:
                flush_and_exit(self.exit_code)
            self._on_tick()
        self._hang_timer.cancel()

    def _obey_signal(self, number: int) -> None:
        if self._was_signalled:
            flush_and_exit(128 + number, BRIEF_PATIENCE)
        self._was_signalled = True
        self.stop()
        if self._logs_signals:
            logger.info(STOPPING)

    def _check_for_stall(self) -> None:
        count = self._stalls.count()
        if count != self._stalls_seen:
            self._stalls_seen = count
            self._state.stalled()
            self._on_change()

    def _check_time(self, lane: Lane, attempt: Attempt, caller: Caller) -> None:
        limit, delivery = lane.channel.handler_timeout, attempt.deliveries[0]
        took = monotonic() - delivery.started_at
        if limit is None or took < limit or self._is_stuck(attempt):
            return
        if took - self._stalls.seconds_since(delivery.started_at) < limit:
            return  # The time for which the whole process stood still is not held against it.
        stack = stacks.find(attempt.deliveries, self._workers.event_loop.loop)
        self._stuck[delivery] = stack
        caller.context().run(
            logger.error,
            "Message %r on %s has run past its HANDLER_TIMEOUT of %g s, so the consumer "
            "stops. It is here:%s",
            delivery.id,
            delivery.channel,
            limit,
            Lines(stack),
            extra=about(delivery.channel, delivery.id, delivery.attempts + 1, lane.group),
        )
        if self._meter:
            self._meter.timed_out(lane.channel.name, lane.group, delivery, took)
        self.stop(EXIT_TIMEOUT)

    def _is_stuck(self, attempt: Attempt) -> bool:
        return attempt.deliveries[0] in self._stuck

    def _must_abandon(self, running: Sequence[RunningAttempt]) -> bool:
        if running and all(self._is_stuck(each.attempt) for each in running):
            return True
        return monotonic() > self.deadline and self._state.is_working

    def _abandon(self) -> None:
        """Settle what is still running and exit, since nothing else can stop a thread."""
        try:
            causes = []
            for lane, attempt, caller in self._workers.runner.running():
                context = caller.context()
                cause = _timeout(lane) if self._is_stuck(attempt) else GraceRanOut()
                causes.append((context, cause))
                self._settle(lane, attempt, context)
            self.leave(math.inf)
            self._on_exit()
            for context, cause in causes:  # Last, since ending a span may wait for its exporter.
                context.run(tracing.abandon, cause)
        finally:
            flush_and_exit(self.exit_code)

    def _settle(self, lane: Lane, attempt: Attempt, context: AttemptContext) -> None:
        runner = self._workers.runner
        if not self._is_stuck(attempt):
            for each in attempt.deliveries:
                runner.fail(lane, each, _cut_short(lane, attempt, each, context))
        elif len(attempt.deliveries) > 1:  # We can't tell which of them hangs.
            self._state.leave_as_suspects(lane, attempt.deliveries)
        else:
            [delivery] = attempt.deliveries
            runner.fail(lane, delivery, _timed_out(lane, attempt, self._stuck[delivery], context))


def _cut_short(
    lane: Lane, attempt: Attempt, delivery: Delivery, context: AttemptContext
) -> Failure:
    context.run(
        logger.warning,
        "Message %r on %s did not finish within the grace period, and will run again.",
        delivery.id,
        lane.channel.name,
        extra=about(lane.channel.name, delivery.id, delivery.attempts + 1, lane.group),
    )
    progress = attempt.progress(delivery, interrupted=attempt.receiver)
    return waits.postpone(delivery, "its consumer was stopped", progress, EXIT_DELAY)


def _timed_out(lane: Lane, attempt: Attempt, stack: str, context: AttemptContext) -> Failure:
    [delivery] = attempt.deliveries
    receivers = {each.name: each for each in attempt.receivers or ()}
    error = AttemptError(receivers.get(attempt.receiver), _timeout(lane))
    return policy.decide(
        lane.route,
        delivery,
        delivery.message(delivery.body),
        [error],
        attempt.progress(delivery, interrupted=attempt.receiver),
        trace=stack,
        least_delay=EXIT_DELAY,
        contexts={error.receiver_name: context},
    )


def _timeout(lane: Lane) -> HandlerTimeout:
    return HandlerTimeout(f"ran past HANDLER_TIMEOUT ({lane.channel.handler_timeout:g} s)")
