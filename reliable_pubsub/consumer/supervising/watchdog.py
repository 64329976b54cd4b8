"""The thread that ends the process when receivers won't: on a signal, or past a time-out."""

import math
import threading
from collections.abc import Callable
from time import monotonic

from ...content.records import Delivery, Failure
from ...telemetry import tracing
from ...telemetry.flushing import BRIEF_PATIENCE, FLUSH_PATIENCE, flush_and_exit
from ...telemetry.log import Lines, about, logger
from ...telemetry.meter import Meter
from ..failures import policy
from ..failures.attempt import Attempt
from ..failures.attempt_context import AttemptContext
from ..fetching.lane import Lane
from ..fetching.state import Phase, State
from ..running.callers import Caller
from ..running.workers import Workers
from ..waker import Waker
from . import stacks
from .hang_timer import HangTimer
from .stalls import Pauses

TICK = 0.1
EXIT_CRASHED = 70
EXIT_TIMEOUT = 75
# Before an abandoned message may run again; this process is gone by then.
EXIT_DELAY = FLUSH_PATIENCE + 1
ABANDON_PATIENCE = 5.0
STOPPING = "Stopping. A second signal exits at once."


class GraceRanOut(Exception):
    """The consumer exits while the attempt is still running."""


class Watchdog:
    def __init__(
        self,
        state: State,
        workers: Workers,
        pauses: Pauses,
        hang_timer: HangTimer,
        grace: float,
        *,
        meter: Meter | None,
        logs_signals: bool,
        on_change: Callable[[], None],
        on_tick: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        self.waker = Waker()
        self.exit_code = 0
        self.deadline = math.inf  # The end of the grace period.
        self._state, self._workers, self._pauses = state, workers, pauses
        self._hang_timer, self._grace = hang_timer, grace
        self._meter, self._logs_signals = meter, logs_signals
        self._on_change, self._on_tick, self._on_exit = on_change, on_tick, on_exit
        self._stuck: dict[Delivery, str] = {}  # With the stack.
        self._ended = False

    def stop(self, exit_code: int = 0) -> None:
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
        if any(lane.finished or lane.failed for lane in state.lanes()):
            logger.error("Redis did not hear of the last messages, so they will run again.")

    def end(self) -> None:
        self._ended = True
        self.waker.wake()

    def run(self) -> None:
        pauses, signalled, exit_at = self._pauses.count(), False, math.inf
        while not self._ended:
            self._hang_timer.put_off()
            for number in self.waker.wait_for_stops(TICK):
                if signalled:
                    flush_and_exit(128 + number, BRIEF_PATIENCE)
                signalled = True
                self.stop()
                if self._logs_signals:
                    logger.info(STOPPING)
            if (count := self._pauses.count()) != pauses:
                pauses = count
                self._state.paused()
                self._on_change()
            running = self._workers.running()
            for lane, attempt, caller in running:
                self._check_time(lane, attempt, caller)
            hopeless = running and all(each.deliveries[0] in self._stuck for _, each, _ in running)
            late = monotonic() > self.deadline and self._state.is_working
            if (hopeless or late) and exit_at == math.inf:
                # On another thread, since an observer may wait for what the stuck code holds.
                exit_at = monotonic() + ABANDON_PATIENCE
                threading.Thread(target=self._abandon, name="pubsub-exit", daemon=True).start()
            if monotonic() > exit_at:
                flush_and_exit(self.exit_code)
            self._on_tick()
        self._hang_timer.cancel()

    def _check_time(self, lane: Lane, attempt: Attempt, caller: Caller) -> None:
        limit, delivery = lane.channel.handler_timeout, attempt.deliveries[0]
        took = monotonic() - delivery.started_at
        if limit is None or took < limit or delivery in self._stuck:
            return
        if took - self._pauses.since(delivery.started_at) >= limit:
            self._stuck[delivery] = stack = stacks.find(
                attempt.deliveries, self._workers.event_loop.loop
            )
            caller.context().run(
                logger.error,
                "Message %r on %s has run past its HANDLER_TIMEOUT of %g s, so the consumer "
                "stops. It is here:%s",
                *(delivery.id, delivery.channel, limit, Lines(stack)),
                extra=about(delivery.channel, delivery.id, delivery.attempts + 1, lane.group),
            )
            if self._meter:
                self._meter.timed_out(lane.channel.name, lane.group, delivery, took)
            self.stop(EXIT_TIMEOUT)

    def _abandon(self) -> None:
        """Settle what is still running and exit, since nothing else can stop a thread."""
        try:
            causes = []
            for lane, attempt, caller in self._workers.running():
                context, is_stuck = caller.context(), attempt.deliveries[0] in self._stuck
                causes.append((context, _timeout(lane) if is_stuck else GraceRanOut()))
                if len(attempt.deliveries) > 1 and is_stuck:
                    self._state.leave_as_suspects(lane, attempt.deliveries)
                    continue
                for each in attempt.deliveries:
                    self._workers.fail(lane, each, self._verdict(lane, attempt, each, context))
            self.leave(math.inf)
            self._on_exit()
            for context, cause in causes:  # Last, since ending a span may wait for its exporter.
                context.run(tracing.abandon, cause)
        finally:
            flush_and_exit(self.exit_code)

    def _verdict(
        self, lane: Lane, attempt: Attempt, delivery: Delivery, context: AttemptContext
    ) -> Failure:
        channel, progress = lane.channel, attempt.progress(delivery, attempt.receiver)
        if (stack := self._stuck.get(attempt.deliveries[0])) is None:
            text = "Message %r on %s did not finish within the grace period, and will run again."
            fields = about(channel.name, delivery.id, delivery.attempts + 1, lane.group)
            context.run(logger.warning, text, delivery.id, channel.name, extra=fields)
            return policy.postpone(delivery, "its consumer was stopped", progress, EXIT_DELAY)
        receivers = {each.name: each for each in lane.route.receivers()}
        receiver = receivers.get(attempt.receiver)
        message = delivery.message(delivery.body)
        return policy.judge(
            lane.route,
            delivery,
            message,
            [policy.Error(receiver, _timeout(lane))],
            progress,
            trace=stack,
            least_delay=EXIT_DELAY,
            contexts={receiver.name if receiver else None: context},
        )


def _timeout(lane: Lane) -> policy.HandlerTimeout:
    return policy.HandlerTimeout(f"ran past HANDLER_TIMEOUT ({lane.channel.handler_timeout:g} s)")
