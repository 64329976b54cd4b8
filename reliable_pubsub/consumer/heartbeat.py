"""The thread that speaks to Redis for a consumer whose other threads are busy."""

from collections.abc import Callable
from time import monotonic

from .bell import Bell
from .lane import PREFETCH
from .lease import FLUSH_INTERVAL, Leases
from .workers import Workers


class Heartbeat:
    def __init__(self, leases: Leases, workers: Workers, on_news: Callable[[], None]) -> None:
        self.bell = Bell()  # Ring it when messages start to wait here.
        self.stopped = False
        self._leases, self._workers, self._on_news = leases, workers, on_news

    def run(self) -> None:
        leases, workers = self._leases, self._workers
        lanes = list(leases.lanes.values())
        renew_at = 0.0
        while not self.stopped:
            now = monotonic()
            # Read before the outcomes, since a message that ends adds one and then takes the next.
            waiting = bool(leases.pending or workers.waiting or workers.suspects)
            if waiting and (workers.closed or now > workers.filled_at + 2 * PREFETCH):
                workers.give_back()  # Idle peers can start them sooner.
            unsent = [lane.down_until for lane in lanes if lane.has_outcomes]
            if now >= renew_at:
                leases.renew()
                renew_at = now + leases.heartbeat_interval
                self._on_news()
            elif unsent and now > max(min(unsent), leases.flush_due + FLUSH_INTERVAL):
                leases.flush()
                self._on_news()
            wake_at = min(renew_at, max(min(unsent, default=renew_at), now + FLUSH_INTERVAL))
            self.bell.wait(FLUSH_INTERVAL if waiting else wake_at - monotonic())
