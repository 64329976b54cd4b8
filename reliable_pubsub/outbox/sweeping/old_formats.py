"""
Moves what 0.1.0 and 0.2.0 have written to their outbox table into today's tables.

Their processes may still run, and send their own rows. A moved row keeps its receipt, so Redis
admits it once, whoever sends it. A moved timer leaves its row as a stand-in: without one, 0.2.0's
cancel() would tell only Redis, where the timer no longer is.
"""

from collections import defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from django.db.models import TextField, Value
from django.db.models.functions import Concat, Substr

from ...broker import admission, old_formats
from ...broker.constants import MISSING_RECEIPT
from ...conf import Channel
from ...content.records import Details, Entry
from ...content.timing import Cancellation, Delayed
from ...db.isolation import read_committed
from ...db.tables import former_outbox_table as table
from ...db.tables import outbox_table
from ...exceptions import OperationError
from ...runtime.clock import now_in_ms
from ..tables import columns, databases, timers
from ..tables.seats import FORMER_ROW_CONVERTED
from .ledger import Ledger

BATCH = 200
BETWEEN_ROUNDS = 3600.0  # Over the stand-ins, in seconds.
UNSENT_STAGES = (-2, -1, 0)
NO_POSITION = 10**14  # In the receipt of a timer that waits in Redis.
# Moved rows get negative primary keys, so that they keep their order, and go before all others.
KEY_SHIFT = -(2**61)


class FormerRow(NamedTuple):
    pk: int
    id: str
    generated: bool
    details: Details
    token: str  # Only a timer and a cancellation have one.
    cancels: bool
    is_converted: bool  # Its stage can't tell: a sweep of 0.2.0 that is under way overwrites that.

    @property
    def receipt(self) -> str:
        if self.token:
            return f"{self.details.due or self.details.published}.{self.token}"
        return f"{self.details.published}:{self.id}"

    @property
    def is_timer(self) -> bool:
        return bool(self.token) and not self.cancels


def _read(found: Any) -> list[FormerRow]:
    rows = []
    for pk, id, generated, text in found.values_list("pk", "message_id", "generated", "extras"):
        try:
            extras = msgspec.json.decode(text, type=dict)
            details = msgspec.convert(extras, Details, strict=False)
        except msgspec.DecodeError:
            name = table.model._meta.db_table
            raise OperationError(f"Row {pk} of the table {name} is damaged: delete it.") from None
        rows.append(
            FormerRow(
                pk,
                id,
                generated,
                details,
                extras.get("token", ""),
                extras.get("cancels", False),
                extras.get("converted", False),
            )
        )
    return rows


def _with_ids(connection: Any, channel: Channel, ids: set[str]) -> list[FormerRow]:
    found = _read(table.on(connection).filter(message_id__in=ids, channel=channel.name))
    return sorted((row for row in found if row.id in ids), key=lambda row: row.pk)


def _cancelled_among(rows: Sequence[FormerRow]) -> set[int]:
    """A cancellation takes the first earlier timer that it is in time for, and its repeats."""
    cancelled, since_last = set(), defaultdict[str, list[FormerRow]](list)
    for row in rows:
        if not row.cancels:
            since_last[row.id].append(row)
            continue
        earlier = since_last.pop(row.id, [])
        while earlier and earlier[0].details.due <= row.details.published:
            del earlier[0]
        cancelled |= {each.pk for each in earlier}
    return cancelled


def _next_batch(connection: Any, channel: Channel) -> tuple[list[FormerRow], bool]:
    """Also tell whether more may wait. A timer or a cancellation comes with all rows of its id."""
    unconverted = table.on(connection).filter(channel=channel.name, stage__gt=FORMER_ROW_CONVERTED)
    first = unconverted.order_by("stage", "pk")[:BATCH]
    pks, size = [], 0
    for pk, its_size in first.values_list("pk", "size"):
        if size < admission.CHUNK_BYTES:
            pks.append(pk)
        size += its_size
    batch = _read(table.on(connection).filter(pk__in=pks))
    namesakes = _with_ids(connection, channel, {row.id for row in batch if row.token})
    rows = sorted({row.pk: row for row in batch + namesakes}.values(), key=lambda row: row.pk)
    return rows, len(pks) == BATCH or size >= admission.CHUNK_BYTES


def convert_some(ledger: Ledger) -> bool:
    """Return whether more may wait."""
    connection, channel = ledger.connection, ledger.channel
    batch, has_more = _next_batch(connection, channel)
    timed = [row for row in batch if row.token]
    positions = dict(
        zip(timed, ledger.survey(receipts=[row.receipt for row in timed]).positions, strict=True)
    )
    cancelled = _cancelled_among(batch)

    plain, waiting, stand_ins, spent = [], [], [], []
    for row in batch:
        position = positions.get(row)
        if row.cancels or row.pk in cancelled:
            spent.append(row)
        elif row.is_converted:
            stand_ins.append(row)
        elif position is not None and (position == MISSING_RECEIPT or position >= NO_POSITION):
            waiting.append(row)
        else:
            plain.append(row)  # A timer that has fired is one too.

    # Redis goes first: if we fail in between, a timer with no receipt is converted the next time.
    cancellations = [row for row in spent if row.cancels]
    unsent = [
        (row.id, row.details.published)
        for row in cancellations
        if positions[row] == MISSING_RECEIPT
    ]
    withdrawn = {row.receipt: row.id for row in waiting + stand_ins + spent if row.is_timer}
    if withdrawn or unsent:
        old_formats.withdraw_timers(channel, withdrawn, unsent)
    with ledger.transaction():
        for row in cancellations:
            timers.cancel_set_by(connection, channel, row.id, row.details.published)
        _move(connection, channel, plain, waiting)
        table.delete(connection, [row.pk for row in plain + spent])
        left_behind = [row.pk for row in waiting + stand_ins]
        table.update(connection, left_behind, f"stage = {FORMER_ROW_CONVERTED:d}")
    return has_more


def _move(
    connection: Any, channel: Channel, plain: list[FormerRow], waiting: list[FormerRow]
) -> None:
    # A row that is gone meanwhile was finished, or cancelled.
    present = table.on(connection).filter(pk__in=[row.pk for row in plain + waiting])
    bodies = {pk: bytes(body) for pk, body in present.select_for_update().values_list("pk", "body")}
    origin, values = databases.identity(connection), []
    for row in plain:
        if row.pk in bodies:
            entry = Entry(row.id, bodies[row.pk], row.generated, row.details, row.receipt)
            values.append((*columns.values_of(entry, channel.name, origin), KEY_SHIFT + row.pk))
    if values:
        columns.insert(outbox_table, connection, (*columns.SHARED, "id"), values)

    delayed = [
        Delayed(row.id, bodies[row.pk], details=row.details) for row in waiting if row.pk in bodies
    ]
    timers.add(connection, channel, delayed, are_converted=True)
    with_flag = Concat(Value('{"converted": true, '), Substr("extras", 2), output_field=TextField())
    table.on(connection).filter(pk__in=[row.pk for row in waiting]).update(extras=with_flag)


class StandIns:
    """Deletes the rows that moved timers have left behind, once those are due."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._seen_to, self._next_round_at = 0, 0.0

    def delete_some(self) -> None:
        if monotonic() < self._next_round_at:
            return
        connection, name = self._ledger.connection, self._ledger.channel.name
        found = table.on(connection).filter(
            channel=name, stage=FORMER_ROW_CONVERTED, pk__gt=self._seen_to
        )
        with read_committed(connection):
            batch = list(found.order_by("stage", "pk").values_list("pk", "due")[:BATCH])
        # 0.2.0 clears `due` when that time comes.
        spent = [pk for pk, due in batch if (due or 0) <= now_in_ms()]
        if spent:
            with self._ledger.transaction():
                table.delete(connection, spent)
        if len(batch) == BATCH:
            self._seen_to = batch[-1][0]
        else:
            self._seen_to, self._next_round_at = 0, monotonic() + BETWEEN_ROUNDS


def cancel(connection: Any, channel: Channel, cancellation: Cancellation) -> bool:
    """Delete the id's timers that no sweeper has converted yet. Return whether one was waiting."""
    rows = _with_ids(connection, channel, {cancellation.id})
    cancelled, now = _cancelled_among(rows), now_in_ms()
    unconverted = [row for row in rows if row.is_timer and not row.is_converted]
    waiting = [row.pk for row in unconverted if row.pk not in cancelled and row.details.due > now]
    if not waiting:
        return False
    still_so = table.on(connection).filter(pk__in=waiting).exclude(stage=FORMER_ROW_CONVERTED)
    return bool(still_so.delete()[0])


def unsent(connection: Any, channel: str) -> tuple[int, list[str]]:
    """Count the rows that Redis may lack, and return the receipts of the first."""
    found = table.on(connection).filter(channel=channel, stage__in=UNSENT_STAGES)
    return found.count(), [row.receipt for row in _read(found.order_by("stage", "pk")[:BATCH])]
