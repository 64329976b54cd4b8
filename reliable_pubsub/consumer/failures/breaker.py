"""
Notices that a receiver fails for every message, and says when it is still worth calling.

First attempts go on, since they are the load that it would get anyway, and any may be of a good
message among bad ones. Retries wait, but for the probes that Redis hands out.

Like State, it does no I/O and reads no clock. Redis keeps the verdict for the whole group.
"""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...broker.exchange import Down
from ...content.records import Delivery

FAILURES_IN_A_ROW = 10  # Of different messages.
SHORTEST_GAP = 0.05  # Between the starts of two calls of a receiver that is down.
LONGEST_CALL = 30.0  # After that, another may start.


@dataclass(slots=True)
class _Trouble:
    failed: set[int] = field(default_factory=set)  # Positions, since the last success.
    error: str = ""  # Set while the receiver counts as down.
    call_at: float = 0  # It rests until then.
    asked_until: float = 0  # A message that we have asked for is on its way.
    # As Redis last told us.
    has_untried: bool = False
    probe_at: float = math.inf

    @property
    def ask_at(self) -> float:
        return max(self.call_at, self.asked_until, 0 if self.has_untried else self.probe_at)


class Breaker:
    """Serves one lane. Workers may read `troubles` without the lock, to see that there are none."""

    def __init__(self, *, is_burst: bool = False) -> None:
        self.troubles: dict[str, _Trouble] = {}  # By receiver.
        self._is_burst = is_burst  # It makes one probe for each receiver, or it might never end.
        self._probed: set[str] = set()
        self._lock = threading.Lock()
        self._findings: dict[str, str] = {}  # For Redis: an error, or "" after a success.

    # What the workers tell and ask.

    def error_of(self, receiver: str) -> str:
        """Return what the receiver fails with, if it is down."""
        trouble = self.troubles.get(receiver)
        return trouble.error if trouble else ""

    def lets_through(self, receiver: str, delivery: Delivery, now: float) -> bool:
        """Tell whether to call a receiver that is down. If so, report the end to called()."""
        with self._lock:
            trouble, record = self.troubles.get(receiver), delivery.record
            if trouble is None or record.forced:
                return True
            if record.probes == receiver:
                self._probed.add(receiver)
            elif not record.is_untried or now < trouble.call_at:
                return False
            trouble.call_at = now + LONGEST_CALL
            return True

    def called(self, receiver: str, took: float, now: float) -> None:
        with self._lock:
            if trouble := self.troubles.get(receiver):
                # It rests for as long as it took, which leaves half of the time to others.
                trouble.call_at = now + max(SHORTEST_GAP - took, took)
                trouble.asked_until = 0

    def succeeded(self, receiver: str) -> None:
        with self._lock:
            trouble = self.troubles.pop(receiver, None)
            if trouble and trouble.error:
                self._findings[receiver] = ""

    def failed(self, receiver: str, delivery: Delivery, error: str) -> None:
        with self._lock:
            trouble = self.troubles.setdefault(receiver, _Trouble())
            if not trouble.error:
                trouble.failed.add(delivery.position)
            if trouble.error or len(trouble.failed) >= FAILURES_IN_A_ROW:
                trouble.error = self._findings[receiver] = error

    # What State tells and asks.

    @property
    def ask_at(self) -> float:
        """When to ask Redis for a message that was put aside."""
        return min([each.ask_at for each in list(self.troubles.values())], default=math.inf)

    @property
    def has_untried(self) -> bool:
        return any(each.has_untried for each in list(self.troubles.values()))

    def findings(self) -> dict[str, str]:
        return self._findings.copy()

    def take_due(self, now: float) -> list[str]:
        """Return the receivers that are down, and for which to fetch a message now."""
        with self._lock:
            due = [receiver for receiver, each in self.troubles.items() if each.ask_at <= now]
            for receiver in due:
                self.troubles[receiver].asked_until = now + SHORTEST_GAP
            return due

    def note_gone(self, receiver: str) -> None:
        """No consumer could end its outage, so its messages must be judged anew."""
        with self._lock:
            self._findings[receiver] = ""

    def replied(self, sent: Mapping[str, str], down: Sequence[Down], now: float) -> None:
        """Take the group's verdict, except where we have found out more since."""
        with self._lock:
            self._findings = {r: e for r, e in self._findings.items() if sent.get(r) != e}
            still_down = {each.receiver for each in down} | set(self._findings)
            for receiver in self.troubles.keys() - still_down:
                if self.troubles[receiver].error:
                    del self.troubles[receiver]
            for each in down:
                if self._findings.get(each.receiver) == "":
                    continue
                trouble = self.troubles.setdefault(each.receiver, _Trouble())
                trouble.error = trouble.error or each.error
                trouble.has_untried = each.untried > 0
                may_probe = each.waiting and not (self._is_burst and each.receiver in self._probed)
                trouble.probe_at = now + each.probe_in / 1000 if may_probe else math.inf
