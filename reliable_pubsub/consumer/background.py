"""The thread that runs recovery passes."""

from collections import Counter
from collections.abc import Collection, Sequence
from time import monotonic

from django.db import connections

from ..conf import Channel, get_config
from ..db import health
from ..operations.recovery import Findings, recover
from ..plain.listener import Listener
from ..runtime.waker import Waker
from ..telemetry.log import Outage
from .fetching.state import State
from .supervising.stalls import Stalls


class Recoverer:
    """Listening and recovery share a thread, so that a missed message is counted as recovered."""

    def __init__(
        self, channels: Sequence[Channel], state: State, stalls: Stalls, outage: Outage
    ) -> None:
        self.waker = Waker()
        self.listener = Listener(channels)
        self.moved_at: float | None = None
        self._state, self._stalls, self._outage = state, stalls, outage
        self._stopped = False
        self._seen = (0, 0)
        self._found_early = Counter[str]()
        self._full = Outage("Backup lists are waiting")

    def stop(self) -> None:
        self._stopped = True
        self.waker.wake()

    def has_cause(self) -> bool:
        """Tell whether a reply has given a reason for a pass now."""
        return self._state.has_dead_peers or self._reconnects() != self._seen[1]

    def run(self) -> None:
        interval, listener = get_config().recovery_interval, self.listener
        self._seen = self._gaps()
        reason, due = "startup", 0.0
        while not self._stopped:
            self.moved_at = monotonic()
            listener.listen()
            reason = self._reason() or reason
            if reason != "interval" or self._state.has_dead_peers or monotonic() >= due:
                # A shard that doesn't answer would hold up the pass for the others.
                lanes = self._state.lanes()
                channels = {lane.channel: None for lane in lanes if not lane.contact.errors}
                findings = recover(list(channels), self._with_dead_peers, self._carry_on)
                if reason == "interval":  # A gap during the pass explains its findings better.
                    reason = self._reason(peek=True) or reason
                self._report(findings, reason)
                listener.resume()
                troubled = findings.errors or findings.full
                reason, due = "interval", monotonic() + (min(interval, 1) if troubled else interval)
            self._admit_live()
            timeout = 0 if listener.has_work or self._found_early else min(due - monotonic(), 1)
            if self.waker.socket in listener.subscription.wait(timeout, self.waker.socket):
                self.waker.clear()
        listener.close()
        connections.close_all()

    def _admit_live(self, besides: Collection[Channel] = ()) -> None:
        swept = self.listener.admit(besides)
        if swept and self._reason(peek=True):  # The coming pass would have found these.
            self._found_early += swept

    def _with_dead_peers(self) -> list[tuple[Channel, str | None]]:
        return [(lane.channel, lane.group) for lane in self._state.claim_dead_peers(monotonic())]

    def _carry_on(self, sweeping: Collection[Channel]) -> bool:
        self.moved_at = monotonic()
        self.listener.listen()
        if sweeping:  # One channel's long list must not hold up another's live messages.
            self._admit_live(besides=sweeping)
        return not self._stopped

    def _reconnects(self) -> int:
        return self.listener.subscription.connections + self._state.reconnects

    def _gaps(self) -> tuple[int, int]:
        return self._stalls.count(), self._reconnects()

    def _reason(self, peek: bool = False) -> str | None:
        """Name the gap that has opened since the last look, if any."""
        before, gaps = self._seen, self._gaps()
        if not peek:
            self._seen = gaps
        return "pause" if gaps[0] != before[0] else "reconnect" if gaps[1] != before[1] else None

    def _report(self, findings: Findings, reason: str) -> None:
        health.refresh()  # For observers that use the ORM.
        if reason != "interval":
            findings.counts += self._found_early
            self._found_early.clear()
        findings.report(reason)
        health.return_pooled()
        for name in findings.full:
            self._full.failed(f"on {name}: the backlog is full", name)
        self._full.keep_only(findings.full)
        error = self.listener.subscription.error or next(iter(findings.errors.values()), None)
        if error:
            self._outage.failed(error, self)
        else:
            self._outage.ended(self)
