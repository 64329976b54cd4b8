"""Takes in what outside publishers send to broadcast channels, since no consumer does."""

import threading
from collections.abc import Collection
from contextlib import closing, suppress
from time import monotonic, sleep
from typing import Any
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from ..conf import Channel, Config, environment, get_config
from ..operations.recovery import recover
from ..plain.listener import Listener
from ..runtime import forks
from ..runtime.waker import Waker
from ..telemetry.log import Outage
from . import threads


class Intake:
    """One thread for all the channels that have both BROADCAST and PLAIN_PUBSUB."""

    def __init__(self, channels: list[Channel]) -> None:
        self.has_begun = threading.Event()  # It has subscribed, or has tried to.
        self._channels = channels
        self._interval = get_config().recovery_interval
        self._listener = Listener(self._channels)
        self._outage = Outage("Plain Pub/Sub for listeners waits")
        self._recover_at, self._connections = 0.0, 0
        threads.start("pubsub-intake", self._run)

    def _run(self) -> None:
        subscription = self._listener.subscription
        with closing(Waker()) as waker, closing(subscription):
            while threads.is_current(self._channels[0]):
                try:
                    self._take_in()
                except Exception as error:
                    self._outage.failed(error)
                    sleep(self._interval)
                if not self._listener.has_work:
                    subscription.wait(self._recover_at - monotonic(), waker.socket)

    def _take_in(self) -> None:
        self._listener.listen()
        self.has_begun.set()
        connections_made = self._listener.subscription.connections
        if connections_made != self._connections:
            self._recover("reconnect" if self._connections else "startup")
            self._connections = connections_made
        elif monotonic() >= self._recover_at:
            self._recover("interval")
        self._listener.admit()

    def _recover(self, reason: str) -> None:
        findings = recover(self._channels, lambda: (), self._carry_on)
        self._recover_at = monotonic() + self._interval
        self._listener.resume()
        if findings.report(reason):
            connections.close_all()  # An observer may have used the ORM.
        if error := self._listener.subscription.error or next(iter(findings.errors.values()), None):
            self._outage.failed(error)
        else:
            self._outage.ended()

    def _carry_on(self, sweeping: Collection[Channel]) -> bool:
        self._listener.listen()
        if sweeping:  # One channel's long list must not hold up another's live messages.
            self._listener.admit(besides=sweeping)
        return threads.is_current(self._channels[0])


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.intakes: WeakKeyDictionary[Config, Intake | None] = WeakKeyDictionary()


_process = forks.per_process(_Process)


def start() -> Intake | None:
    """Return None if no channel needs one."""
    process, config = _process(), get_config()
    with process.lock:
        if config not in process.intakes:
            channels = [each for each in config.select() if each.broadcast and each.plain_pubsub]
            process.intakes[config] = Intake(channels) if channels else None
        return process.intakes[config]


def start_for_request(**kwargs: Any) -> None:
    """A web server keeps the backup lists short, even while nobody listens."""
    if not _process().intakes and environment.current() is environment.PRODUCTION:
        with suppress(ImproperlyConfigured, RuntimeError):  # That is no reason to fail a request.
            start()
