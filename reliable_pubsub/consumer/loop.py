"""A consumer's life, from top to bottom."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import count
from time import monotonic

from ..conf import Channel, get_config
from ..content.results import this_worker
from ..db import health
from ..exceptions import BrokerError, OperationError, Refused
from ..operations.recovery import recover_now
from ..outbox.sweeping import background as sweeping
from ..runtime import chores
from ..runtime.backoff import backoff
from ..telemetry.log import Outage
from ..telemetry.meter import Meter
from . import preflight
from .background import Recoverer
from .fetching.calls import CallPart
from .fetching.exchanger import Exchanger, shard_key
from .fetching.lane import Shard
from .fetching.phase import Phase
from .fetching.state import State
from .routes import Route
from .running.workers import Workers
from .supervising import hang_timer
from .supervising.hang_timer import HangTimer
from .supervising.stalls import Stalls
from .supervising.watchdog import Watchdog
from .threads import spawn, switching_quickly

STUCK_AFTER = 60.0
LEAVING_PATIENCE = 10.0
RELAY_PATIENCE = 2.0
METER_PATIENCE = 0.5
PEERS_NOTICE = 0.1  # For other releases' consumers to hear of our receivers.


def _new_name() -> str:
    return f"{this_worker()}-{os.urandom(3).hex()}"


class Consumer:
    """
    `on_alive` is called several times a second while no loop is stuck, and `on_exit` just before
    the process exits with receivers still running. A parent does the hang timer's job.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        *,
        concurrency: int,
        grace: float,
        burst: bool,
        on_ready: Callable[[], None],
        on_alive: Callable[[], None] = lambda: None,
        on_exit: Callable[[], None] = lambda: None,
        meter: Meter | None = None,
        has_parent: bool = False,
    ) -> None:
        self.name = _new_name()
        self.channels: Sequence[Channel] = list(dict.fromkeys(each.channel for each in routes))
        self._routes = routes
        self._is_burst = burst
        # Redis has several times more to do for a task, with its result, than for a message.
        self._switches_quickly = concurrency == 1 and any(each.result_ttl for each in self.channels)
        self._meter = meter
        self._on_ready = on_ready
        self._on_alive = on_alive
        self._on_exit = on_exit
        self._outage = Outage("Redis")
        self._state = state = State(get_config().lease, concurrency, burst)
        stalls = Stalls()
        hang_limit = None if has_parent else hang_timer.limit(self.channels)
        timer = HangTimer(hang_limit, lambda: state.is_working)
        self._workers = Workers(state, concurrency, meter, on_start=timer.arm, on_news=self._wake)
        self._recoverer = Recoverer(self.channels, state, stalls, self._outage)
        self._watchdog = Watchdog(
            state,
            self._workers,
            stalls,
            timer,
            grace=grace,
            meter=meter,
            logs_signals=not has_parent,
            on_change=self._wake_all,
            on_tick=self._show_life,
            on_exit=self._before_exit,
        )
        self._exchangers: set[Exchanger] = set()
        self._recovery: threading.Thread | None = None

    def run(self) -> int:
        """Consume until stopped or, in a burst, until nothing is ready. Return the exit code."""
        switching = switching_quickly() if self._switches_quickly else nullcontext()
        with self._watchdog.waker.catching_signals(), switching:
            watchdog = spawn("watchdog", self._watchdog.run)
            try:
                health.return_pooled()
                if self._connect() and self._join():
                    self._consume()
            finally:
                self._finish()
                self._watchdog.end()
                watchdog.join()
        for part in (self._recoverer, self._watchdog):
            part.waker.close()
        return self._watchdog.exit_code

    def stop(self) -> None:
        self._watchdog.stop()

    def retire(self) -> None:
        """Stop, with no grace period to cut a running message short."""
        self._state.expect_replacement()
        self._watchdog.retire()

    @property
    def has_fetched(self) -> bool:
        return self._state.fetched > 0

    def _is_stopping(self) -> bool:
        return self._state.phase >= Phase.STOPPING

    def _connect(self) -> bool:
        """Wait until Redis answers. Return False if we were stopped first."""
        for failures in count(1):
            try:
                preflight.check_servers(self.channels)
                if not self._is_burst:
                    self._recoverer.listener.subscription.open()
                break
            except BrokerError as error:
                self._raise_if_hopeless(error)
                self._outage.failed(error, self)
                time.sleep(backoff(failures, 0.05, self._state.heartbeat))
                if self._is_stopping():
                    return False
        self._outage.ended(self)
        return True

    def _join(self) -> bool:
        """Wait until the group is registered on every channel, and wake-ups will be heard."""

        def has_joined() -> bool:
            subscriptions = [each.subscription for each in list(self._exchangers)]
            for error in (self._state.error, *(each.error for each in subscriptions)):
                self._raise_if_hopeless(error)
            listening = self._is_burst or all(each.connections for each in subscriptions)
            return listening and all(lane.heard.is_planned for lane in self._state.lanes())

        keyed_routes = [(route, shard_key(route.channel)) for route in self._routes]
        for shard in self._state.join(keyed_routes):
            self._start_exchanger(shard)
        self._workers.serve(until=lambda: self._is_stopping() or has_joined())
        if any(lane.planner.plan().lineup.has_several_releases for lane in self._state.lanes()):
            time.sleep(PEERS_NOTICE)
        return not self._is_stopping()

    def _raise_if_hopeless(self, error: Exception | None) -> None:
        """A refusal is a mistake in the set-up, which waiting won't mend."""
        if error and (self._is_burst or isinstance(error, Refused)):
            raise error

    def _start_exchanger(self, shard: Shard) -> None:
        exchanger = Exchanger(
            shard,
            self._state,
            name=self.name,
            outage=self._outage,
            listens=not self._is_burst,
            start_jobs=self._workers.start,
            on_reply=self._on_reply,
            on_new_shard=self._start_exchanger,
        )

        def run() -> None:
            exchanger.run()
            self._exchangers.remove(exchanger)
            exchanger.waker.close()

        self._exchangers.add(exchanger)
        spawn("exchange", run)

    def _consume(self) -> None:
        with suppress(BrokerError):  # Another channel's shard may be down.
            preflight.name_groups_left_behind([lane.route for lane in self._state.lanes()])
        self._on_ready()
        if self._is_burst:
            self._burst()
        else:
            self._serve()

    def _serve(self) -> None:
        self._recovery = spawn("recovery", self._recoverer.run)
        sweeping.start(even_in_tests=True)
        chores.start()
        if any(lane.supply.retry_at < monotonic() + RELAY_PATIENCE for lane in self._state.lanes()):
            # 0.2.0's outbox may hold a cancellation of a timer that is due in Redis.
            sweeping.wait_until_begun(RELAY_PATIENCE)
        self._state.start()
        self._wake()
        self._workers.serve(until=self._is_stopping, interval=60)

    def _burst(self) -> None:
        """Recover and consume by turns, until a turn fetches nothing."""
        state = self._state
        if any(lane.heard.peer_expired for lane in state.lanes()):
            time.sleep(state.heartbeat)  # That peer may be just about to come back.
        chores.catch_up()
        reason = "startup"
        while not self._is_stopping():
            fetched_before = state.fetched
            recover_now([(lane.channel, lane.group) for lane in state.lanes()], reason)
            health.return_pooled()
            state.start()
            self._wake()
            self._workers.serve(
                until=lambda: self._is_stopping() or state.error or state.is_idle(monotonic())
            )
            self._raise_if_hopeless(state.error)
            for lane in state.lanes():
                if lane.supply.resting_until > monotonic():
                    raise OperationError(f"Messages on {lane.channel.name} can't be handled now.")
            if state.fetched == fetched_before:
                return
            reason = "interval"

    def _finish(self) -> None:
        state = self._state
        if not self._is_stopping():
            self._watchdog.stop()
        self._workers.serve(until=lambda: not state.is_working)
        self._recoverer.stop()
        deadline = min(monotonic() + LEAVING_PATIENCE, self._watchdog.deadline)
        self._watchdog.leave(max(deadline, monotonic() + 1))
        if self._recovery:
            self._recovery.join(max(deadline - monotonic(), 1))
            chores.stop()
            sweeping.stop(last_work=0)
        self._recoverer.listener.subscription.close()
        self._workers.close()
        self._wait_for_meter()

    def _before_exit(self) -> None:
        self._wait_for_meter()
        self._on_exit()

    def _wait_for_meter(self) -> None:
        """An exchanger counts its last outcomes just after State has heard that it has left."""
        deadline = monotonic() + METER_PATIENCE
        while self._meter and self._exchangers and monotonic() < deadline:
            time.sleep(0.001)

    def _wake(self, besides: Exchanger | None = None) -> None:
        for exchanger in list(self._exchangers):
            if exchanger is not besides:
                exchanger.waker.wake()

    def _wake_all(self) -> None:
        self._wake()
        self._workers.interrupt()
        self._recoverer.waker.wake()

    def _on_reply(self, exchanger: Exchanger, call: Sequence[CallPart]) -> None:
        if meter := self._meter:
            for each in call:
                if each.handled:
                    meter.handled(each.lane.channel.name, each.lane.group, each.handled)
        self._wake(besides=exchanger)  # It may be another shard's turn.
        if self._is_burst or self._state.phase is not Phase.RUNNING:
            self._workers.interrupt()  # The main thread may be waiting for this very reply.
        if self._recoverer.has_cause():
            self._recoverer.waker.wake()

    def _show_life(self) -> None:
        """Call `on_alive` unless a loop is stuck. A stuck receiver is left to HANDLER_TIMEOUT."""
        moves = [each.moved_at for each in list(self._exchangers)]
        if self._recoverer.moved_at:  # It has started.
            moves.append(self._recoverer.moved_at)
        stuck_before = monotonic() - STUCK_AFTER
        if all(moved_at > stuck_before for moved_at in moves):
            self._on_alive()
