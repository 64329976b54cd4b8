"""A consumer's life, from top to bottom."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic

from ..conf import get_config
from ..db import health
from ..exceptions import BrokerError, OperationError, Refused
from ..operations.recovery import recover_now
from ..runtime.backoff import backoff
from ..telemetry.flushing import flush_and_exit
from ..telemetry.log import Outage, logger
from ..telemetry.meter import Meter
from ..telemetry.tracing import untraced
from . import preflight
from .background import Recoverer, relay_until
from .fetching.exchanger import Exchanger, shard_key
from .fetching.lane import Request, Shard
from .fetching.state import Phase, State
from .routes import Route
from .running.workers import Workers
from .supervising import hang_timer
from .supervising.hang_timer import HangTimer
from .supervising.stalls import Pauses
from .supervising.watchdog import EXIT_CRASHED, Watchdog

STUCK_AFTER = 60.0
LEAVING_PATIENCE = 10.0
RELAY_PATIENCE = 2.0
METER_PATIENCE = 0.5
PEERS_NOTICE = 0.1  # For older consumers to hear that they must stand by.


def new_name() -> str:
    host = "_".join(socket.gethostname().split())  # Wake-ups list names with spaces between.
    return f"{host}-{os.getpid()}-{os.urandom(3).hex()}"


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
        name: str = "",
        has_parent: bool = False,
    ) -> None:
        self._routes, self._is_burst, self._on_ready = routes, burst, on_ready
        self._on_alive, self._on_exit = on_alive, on_exit
        self._channels = channels = list(dict.fromkeys(each.channel for each in routes))
        self._name, self._meter = name or new_name(), meter
        self._outage, pauses = Outage("Redis"), Pauses()
        self._state = state = State(get_config().lease, concurrency, burst)
        limit = None if has_parent else hang_timer.limit(channels)
        timer = HangTimer(limit, lambda: state.is_working)
        self._workers = Workers(state, concurrency, meter, timer, self._wake, _crash)
        self._recoverer = Recoverer(channels, state, pauses, self._outage)
        self._watchdog = Watchdog(
            *(state, self._workers, pauses, timer, grace),
            meter=meter,
            logs_signals=not has_parent,
            on_change=self._wake_all,
            on_tick=self._show_life,
            on_exit=self._before_exit,
        )
        self._exchangers: set[Exchanger] = set()
        self._recovery: threading.Thread | None = None
        self._stop_relay = threading.Event()

    def run(self) -> int:
        """Consume until stopped or, in a burst, until nothing is ready. Return the exit code."""
        with self._watchdog.waker.catching_signals():
            watchdog = spawn("watchdog", self._watchdog.run)
            try:
                health.return_pooled()
                if self._connect() and self._join():
                    with suppress(BrokerError):  # Another channel's shard may be down.
                        preflight.name_groups_left_behind()
                    self._on_ready()
                    (self._burst if self._is_burst else self._serve)()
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
        self._watchdog.retire()

    @property
    def has_fetched(self) -> bool:
        return self._state.fetched > 0

    def _is_stopping(self) -> bool:
        return self._state.phase >= Phase.STOPPING

    def _connect(self) -> bool:
        for failures in count(1):
            try:
                preflight.check_servers(self._channels)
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
            return listening and all(lane.added is not None for lane in self._state.lanes())

        for shard in self._state.join((each, shard_key(each.channel)) for each in self._routes):
            self._start_exchanger(shard)
        self._workers.serve(until=lambda: self._is_stopping() or has_joined())
        if any(lane.took_lead for lane in self._state.lanes()):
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
            self._workers,
            name=self._name,
            outage=self._outage,
            listens=not self._is_burst,
            on_reply=self._on_reply,
            on_new_shard=self._start_exchanger,
        )

        def run() -> None:
            exchanger.run()
            self._exchangers.remove(exchanger)
            exchanger.waker.close()

        self._exchangers.add(exchanger)
        spawn("exchange", run)

    def _serve(self) -> None:
        self._recovery = spawn("recovery", self._recoverer.run)
        relayed = threading.Event()
        spawn("relay", lambda: relay_until(self._stop_relay, relayed.set))
        if any(lane.retry_at < monotonic() + RELAY_PATIENCE for lane in self._state.lanes()):
            relayed.wait(RELAY_PATIENCE)  # The outbox may hold a cancellation of what is due.
        self._state.start()
        self._wake()
        self._workers.serve(until=self._is_stopping, interval=60)

    def _burst(self) -> None:
        state, reason, fetched = self._state, "startup", -1
        if any(lane.peer_expired for lane in state.lanes()):
            time.sleep(state.heartbeat)  # It may be just about to come back.
        while state.fetched > fetched and not self._is_stopping():
            fetched = state.fetched
            recover_now([(each.channel, each.group) for each in self._routes], reason)
            health.return_pooled()
            state.start()
            self._wake()
            self._workers.serve(
                until=lambda: self._is_stopping() or state.error or state.is_idle(monotonic())
            )
            self._raise_if_hopeless(state.error)
            for lane in state.lanes():
                if lane.resting_until > monotonic():
                    raise OperationError(f"Messages on {lane.channel.name} can't be handled now.")
            reason = "interval"

    def _finish(self) -> None:
        state = self._state
        if not self._is_stopping():
            self._watchdog.stop()
        self._workers.serve(until=lambda: not state.is_working)
        self._stop_relay.set()
        self._recoverer.stop()
        deadline = min(monotonic() + LEAVING_PATIENCE, self._watchdog.deadline)
        self._watchdog.leave(max(deadline, monotonic() + 1))
        if self._recovery:
            self._recovery.join(max(deadline - monotonic(), 1))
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

    def _on_reply(self, exchanger: Exchanger, call: Sequence[Request]) -> None:
        if meter := self._meter:
            for each in call:
                if each.handled:
                    meter.handled(each.lane.channel.name, each.lane.group, each.handled)
        self._wake(besides=exchanger)  # It may be another shard's turn.
        if self._recoverer.has_cause():
            self._recoverer.waker.wake()

    def _show_life(self) -> None:
        """Do so unless a loop is stuck. Receivers have HANDLER_TIMEOUT."""
        now = monotonic()
        moves = [self._recoverer.moved_at, *(each.moved_at for each in list(self._exchangers))]
        if all(now < (at or now) + STUCK_AFTER for at in moves):
            self._on_alive()


def spawn(name: str, target: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            with untraced():
                target()
        except BaseException:
            _crash()

    thread = threading.Thread(target=run, name=f"pubsub-{name}", daemon=True)
    thread.start()
    return thread


def _crash() -> None:
    """A consumer that has lost a thread would look alive and do nothing, so it exits."""
    logger.critical("The consumer has failed.", exc_info=True)
    flush_and_exit(EXIT_CRASHED)
