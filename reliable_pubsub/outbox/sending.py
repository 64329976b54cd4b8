"""Sends a request's own rows after its commit. What it can't send at once, the sweeper does."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..broker import admission, receipts, sweepers
from ..broker.scripts import base_key
from ..broker.sweepers import WakeUp
from ..conf import Channel
from ..content.records import Entry
from ..exceptions import BrokerError
from ..transport.client import get_client
from .sweeping import background
from .sweeping.relay import SEND_WITHIN
from .sweeping.sweeper import outage_of
from .tables import rows

PATIENCE = 1.0  # The longest that a request waits for an answer after its commit.
MOST_FOREIGN_ROWS = 2000  # That a request reads past, in search of its own.


class _HandedOver(NamedTuple):
    receipt: str
    at: float


# The last row that this process has left to the sweeper. Its next ones don't overtake it.
_handed_over: WeakKeyDictionary[Channel, _HandedOver] = WeakKeyDictionary()


def send(
    connection: Any, channel: Channel, entries: Sequence[Entry], before_pk: int = rows.LAST_PK
) -> bool:
    """Never fail the caller, whose transaction has committed. Return whether Redis has the rows."""
    try:
        is_sent = is_reachable(channel) and _admit(connection, channel, entries, before_pk)
    except Exception as error:
        is_sent = False
        note_failure(channel, error)
    if not is_sent:
        _handed_over[channel] = _HandedOver(entries[-1].receipt, monotonic())
        wake_sweeper(channel)
    return is_sent


def _admit(connection: Any, channel: Channel, entries: Sequence[Entry], before_pk: int) -> bool:
    earlier = (
        rows.receipts_ahead(connection, channel.name, entries, before_pk)
        if channel.ordering_key
        else []
    )
    if earlier is None:
        return False
    last = _handed_over.get(channel) if _handed_over else None
    if last and monotonic() < last.at + SEND_WITHIN:  # Later, its receipt may rightly be gone.
        earlier.append(last.receipt)
    for chunk in admission.chunks(entries):
        result = admission.admit_rows(channel, chunk, monotonic() + PATIENCE, earlier=earlier)
        if result is None or result.accepted < len(chunk):
            return False
        earlier = [chunk[-1].receipt]
    if last:
        _handed_over.pop(channel, None)
        outage_of(channel).ended()
    return True


def send_from_table(connection: Any, channel: Channel, token: str) -> None:
    """Send the rows whose receipts have this token, if memory can't tell which committed."""
    try:
        for batch in _own_batches(connection, channel, token):
            for stored in rows.load(connection, batch, admission.CHUNK_BYTES):
                entries = [each.entry for each in stored if each.entry]
                if entries and not send(connection, channel, entries, before_pk=stored[0].pk):
                    return
    except Exception as error:
        note_failure(channel, error)
        wake_sweeper(channel)


def _own_batches(connection: Any, channel: Channel, token: str) -> Iterator[list[rows.Row]]:
    after, foreign = rows.FIRST_PK, 0
    while foreign <= MOST_FOREIGN_ROWS:
        batch = rows.new(connection, channel.name, after)
        own = [row for row in batch if token in row.receipt]
        yield own
        if len(batch) < rows.BATCH:
            return
        after, foreign = batch[-1].pk, foreign + len(batch) - len(own)
    wake_sweeper(channel)


def has_rows_ahead(connection: Any, channel: Channel, entries: Sequence[Entry]) -> bool:
    """Tell whether Redis may lack a row that has the ordering key of one of these entries."""
    ahead = rows.receipts_ahead(connection, channel.name, entries)
    if not ahead:
        return ahead is None
    try:
        return not is_reachable(channel) or None in receipts.scores(
            channel, ahead, monotonic() + PATIENCE
        )
    except BrokerError as error:
        note_failure(channel, error)
        return True


def wake_sweeper(channel: Channel, timer_due: int = 0) -> None:
    wake_up = WakeUp(channel.name, timer_due)
    background.wake_own(wake_up)
    if is_reachable(channel):
        with suppress(BrokerError):  # It finds the work by itself, a little later.
            sweepers.wake(wake_up, monotonic() + PATIENCE)


# Once a server has failed a request, the others leave it alone, until a thread finds that it works.


def is_reachable(channel: Channel) -> bool:
    failed = background.awaited()
    return not failed or _server_of(channel) not in failed


def note_failure(channel: Channel, error: Exception) -> None:
    outage_of(channel).failed(error)
    if isinstance(error, BrokerError):
        background.await_recovery(_server_of(channel), channel)


def _server_of(channel: Channel) -> Hashable:
    return get_client().shard(base_key(channel.name))
