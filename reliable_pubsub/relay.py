"""Sends the outbox's committed rows to Redis."""

import os
import threading
import time
from itertools import takewhile
from time import monotonic

from django.db import connections, transaction

from .broker import admission
from .broker.client import PATIENCE
from .conf import Channel, get_config
from .db import health, outbox
from .exceptions import BrokerError, OperationError, PublishError
from .log import Outage

REQUEST_PATIENCE = 1.0  # The longest that a request waits for Redis after its commit.
SLOW_FAILURE = 0.25

_outage = Outage("Outbox rows are waiting")
_thread = threading.local()


class Stuck(Exception):
    """Redis works, but the channel's rows can't go on."""


def relay_batch(channel: Channel, patience: float = PATIENCE) -> tuple[int, bool]:
    """
    Send a channel's oldest rows. Return how many were new to Redis, and whether more may wait.

    Relays need no lock: a row's id is remembered for as long as the row may be read, and the
    deadline, set before the read, stops a relay that was frozen from sending it much later.
    """
    deadline = monotonic() + admission.RESEND_WINDOW / 2
    rows, more = outbox.oldest(channel.name, admission.CHUNK_ENTRIES, admission.CHUNK_BYTES)
    entries = [entry for entry in takewhile(bool, rows.values()) if entry]
    accepted = 0
    duplicates: list[int] = []
    if entries:
        deadline = min(deadline, monotonic() + patience)
        accepted, duplicates, slowest = admission.admit(
            channel,
            entries,
            echo=channel.plain_pubsub,
            generated_ttl=max(channel.dedup_ttl, admission.RESEND_WINDOW),
            deadline=deadline,
        )
        outbox.delete(list(rows)[:accepted])
        if generated := [entry.id for entry in entries[:accepted] if entry.generated]:
            admission.shorten(channel, generated, monotonic() + patience)
        if accepted < len(entries):
            raise admission.backlog_full(channel, slowest)
    if accepted < len(rows):
        raise Stuck(f"row {list(rows)[accepted]} is damaged; mend or delete it")
    return accepted - len(duplicates), more


def relay_all(until: float = float("inf")) -> tuple[dict[str, int], list[Exception]]:
    """Send every channel's rows, a batch each in turn. Return the counts, and what went wrong."""
    sent: dict[str, int] = {}
    errors: list[Exception] = []
    if outbox.table.alias in outbox.open_transactions():
        return sent, errors  # We would see rows that may yet be rolled back.
    names = outbox.channels_with_rows()
    for name in names:
        try:
            count, more = relay_batch(get_config().channel(name))
        except (BrokerError, PublishError, OperationError, Stuck) as error:
            _outage.failed(f"on {name!r}: {error}", name)
            errors.append(error)
            continue
        sent[name] = sent.get(name, 0) + count
        if more and monotonic() < until:
            names.append(name)
    _outage.keep_only(set(names) - set(sent))
    return sent, errors


def on_commit(channel: Channel, alias: str) -> None:
    """Send the channel's rows once the transaction on `alias` has committed."""
    written_at = monotonic()

    def send() -> None:
        # One relay sends the rows of all this transaction's publish() calls.
        if getattr(_thread, "tried", {}).get(channel.name, 0) < written_at:
            send_soon(channel)

    if connections[alias].in_atomic_block:  # With autocommit off there is no hook, only relays.
        transaction.on_commit(send, alias)


def send_soon(channel: Channel) -> None:
    """Send the channel's rows, but never fail the caller, and never hold it up for long."""
    started = monotonic()
    vars(_thread).setdefault("tried", {})[channel.name] = started
    if _background.running or (
        not _try(channel, REQUEST_PATIENCE) and monotonic() - started > SLOW_FAILURE
    ):
        _background.add(channel)


def is_behind(channel: Channel) -> bool:
    """Tell whether this process has left rows of the channel waiting."""
    return channel.name in _outage.failing


def _try(channel: Channel, patience: float) -> bool:
    """Relay for about `patience` seconds. Return True if no rows are left."""
    until = monotonic() + patience
    try:
        while relay_batch(channel, patience)[1]:
            if monotonic() > until:
                return False
    except Exception as error:
        _outage.failed(f"on {channel.name!r}: {error}", channel.name)
        return False
    _outage.ended(channel.name)
    return True


class _Background:
    """Takes over from requests while sending is slow, so that only the first of them waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._channels: dict[str, Channel] = {}
        self.running = False

    def add(self, channel: Channel) -> None:
        with self._lock:
            self._channels[channel.name] = channel
            if not self.running:
                self.running = True
                threading.Thread(target=self._run, name="pubsub-outbox", daemon=True).start()

    def _run(self) -> None:
        while channels := self._take():
            health.refresh()
            for channel in channels:
                current = get_config().channels.get(channel.name) is channel
                if current and not _try(channel, PATIENCE):
                    self.add(channel)
                    time.sleep(0.1)
        connections.close_all()

    def _take(self) -> list[Channel]:
        with self._lock:
            channels, self._channels = list(self._channels.values()), {}
            if not channels:
                self.running = False
            return channels


_background = _Background()
# A forked child has no such thread.
os.register_at_fork(after_in_child=_background.__init__)  # type: ignore[misc]
