"""
Notices that a receiver fails for every message, and says when it is still worth calling.

Like State, it does no I/O and reads no clock. Redis keeps the verdict for the whole group.
"""

import math
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...content.records import NO_RECORD, Delivery

FAILURES_IN_A_ROW = 10  # Of different messages.
PROBE_INTERVAL = 1.0
FRESH_FIRST = 0.1  # How long a due probe waits for a fresh message.
LONGEST_PROBE = 30.0  # After that, another may start.
MEMORY = 60.0  # For how long a success teaches us something.
BYTES_COMPARED = 4096

Traits = frozenset[bytes]

_parts = re.compile(rb"[^,{}\[\]]+").findall
_FIRST_TRY, _LATER_TRY = b"{first try}", b"{later try}"


def _traits(delivery: Delivery) -> Traits:
    """Return pieces such as `"tenant":42`, by which one sender's bad messages can be told."""
    details = delivery.details
    text = f"{details.headers},key={details.key},".encode() + delivery.body[:BYTES_COMPARED]
    return frozenset([*_parts(text), _LATER_TRY if delivery.attempts else _FIRST_TRY])


@dataclass(slots=True)
class _Trouble:
    failed: set[int] = field(default_factory=set)  # Positions, since the last success.
    shared: Traits | None = None  # What all those messages have.
    error: str = ""  # Set while the receiver counts as down.
    probe_at: float = 0
    ask_at: float = math.inf  # Never, while Redis has nothing put aside.
    # Messages with these traits have failed while others succeed, so they go last for a while.
    bad: Traits = frozenset()
    bad_until: float = 0


class Breaker:
    """Serves one lane. Workers may read `troubles` without the lock, to see that there are none."""

    def __init__(self) -> None:
        self.troubles: dict[str, _Trouble] = {}  # By receiver.
        self._lock = threading.Lock()
        self._findings: dict[str, str] = {}  # For Redis: an error, or "" after a success.
        self._mixed_until: dict[str, float] = {}  # Good and bad messages look alike.

    # What the workers tell and ask.

    def error_of(self, receiver: str) -> str:
        """Return what the receiver fails with, if it is down."""
        trouble = self.troubles.get(receiver)
        return trouble.error if trouble else ""

    def goes_last(self, receiver: str, delivery: Delivery, now: float) -> bool:
        """Tell whether a fresh message is like those that fail, though the receiver is not down."""
        trouble = self.troubles.get(receiver)
        if not trouble or now > trouble.bad_until or delivery.record is not NO_RECORD:
            return False
        return trouble.bad <= _traits(delivery)

    def probes(self, receiver: str, delivery: Delivery, now: float) -> bool:
        """Tell whether to call a receiver that is down. If so, report the end to probed()."""
        with self._lock:
            if trouble := self.troubles.get(receiver):
                # Each new kind that fails shrinks `shared`, so a real outage has only a few.
                is_new_kind = trouble.shared is not None and not trouble.shared <= _traits(delivery)
                if not is_new_kind and now < trouble.probe_at:
                    return False
                trouble.probe_at = now + LONGEST_PROBE
            return True

    def probed(self, receiver: str, took: float, now: float) -> None:
        with self._lock:
            if trouble := self.troubles.get(receiver):
                # A slow failure must not take most of the other receivers' time.
                trouble.probe_at = now + max(PROBE_INTERVAL - took, 2 * took)

    def succeeded(self, receiver: str, delivery: Delivery, now: float) -> bool:
        """Return False if other kinds of message may still be failing."""
        with self._lock:
            if (trouble := self.troubles.pop(receiver, None)) is None:
                return True
            if trouble.error:
                self._findings[receiver] = ""
                trouble.bad = (trouble.shared or frozenset()) - {_FIRST_TRY, _LATER_TRY}
                trouble.bad_until = now + MEMORY
            if now > trouble.bad_until:
                return True
            if trouble.bad <= _traits(delivery):
                self._mixed_until[receiver] = now + MEMORY
                return True
            self.troubles[receiver] = _Trouble(bad=trouble.bad, bad_until=trouble.bad_until)
            return False

    def failed(self, receiver: str, delivery: Delivery, error: str, now: float) -> None:
        with self._lock:
            is_fresh = not (delivery.attempts or delivery.record.source)
            is_mixed = now < self._mixed_until.get(receiver, 0) and not self.error_of(receiver)
            if is_mixed and not is_fresh:
                # Or one tenant's bad messages, which we can't tell from others, would keep it down.
                self._mixed_until[receiver] = now + MEMORY
                return
            trouble, traits = self.troubles.setdefault(receiver, _Trouble()), _traits(delivery)
            trouble.shared = traits if trouble.shared is None else trouble.shared & traits
            if trouble.bad and trouble.bad <= traits:
                trouble.bad_until = now + MEMORY
            if not trouble.error:
                trouble.failed.add(delivery.position)
                trouble.probe_at = now + PROBE_INTERVAL
            if trouble.error or len(trouble.failed) >= FAILURES_IN_A_ROW:
                trouble.error = self._findings[receiver] = error

    # What State tells and asks.

    @property
    def ask_at(self) -> float:
        """When to ask Redis for a message to probe with."""
        troubles = list(self.troubles.values())
        return min([max(t.probe_at + FRESH_FIRST, t.ask_at) for t in troubles], default=math.inf)

    def findings(self) -> dict[str, str]:
        return self._findings.copy()

    def take_due_probes(self, now: float) -> list[str]:
        with self._lock:
            due = []
            for receiver, trouble in self.troubles.items():
                if max(trouble.probe_at + FRESH_FIRST, trouble.ask_at) <= now:
                    trouble.ask_at = now + PROBE_INTERVAL / 2
                    due.append(receiver)
            return due

    def replied(self, sent: Mapping[str, str], down: Sequence[tuple[str, int, str]]) -> None:
        """Take the group's verdict, except where we have found out more since."""
        with self._lock:
            self._findings = {r: e for r, e in self._findings.items() if sent.get(r) != e}
            for receiver in self.troubles.keys() - {each[0] for each in down} - set(self._findings):
                if (trouble := self.troubles[receiver]).error:
                    self.troubles[receiver] = _Trouble(bad=trouble.bad, bad_until=trouble.bad_until)
            for receiver, waiting, error in down:
                if self._findings.get(receiver) != "":
                    trouble = self.troubles.setdefault(receiver, _Trouble())
                    trouble.error = trouble.error or error
                    asked = 0 if trouble.ask_at == math.inf else trouble.ask_at
                    trouble.ask_at = asked if waiting else math.inf
