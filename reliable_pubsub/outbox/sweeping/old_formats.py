"""
Moves what 0.1.0 and 0.2.0 have written to their outbox table into today's tables.

Their processes may still run, and send their own rows. A moved row keeps its receipt, so Redis
admits it once, whoever sends it. A moved timer leaves an empty row behind: without one, 0.2.0's
cancel() would tell only Redis, where the timer no longer is.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from django.db import transaction

from ...broker import admission, old_formats
from ...broker.constants import MISSING_RECEIPT
from ...conf import Channel
from ...content.records import Details, Entry
from ...content.timing import Cancellation, Delayed
from ...db.tables import former_outbox_table as table
from ...db.tables import outbox_table, timer_table
from ...exceptions import OperationError
from ..tables import columns, databases, timers
from ..tables.seats import FORMER_ROW_CONVERTED
from .ledger import Ledger

BATCH = 200
UNSENT_STAGES = (-2, -1, 0)
NO_POSITION = 10**14  # In the receipt of a timer that waits in Redis.
# Moved rows get negative primary keys, so that they keep their order, and go before all others.
KEY_SHIFT = -(2**61)


class FormerRow(NamedTuple):
    pk: int
    id: str
    stage: int
    generated: bool
    details: Details
    token: str  # Only a timer and a cancellation have one.
    cancels: bool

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
    for pk, id, stage, generated, text in found.values_list(
        "pk", "message_id", "stage", "generated", "extras"
    ):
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
                stage,
                generated,
                details,
                extras.get("token", ""),
                extras.get("cancels", False),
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


def _next_batch(connection: Any, channel: Channel) -> list[FormerRow]:
    """A timer or a cancellation comes with all rows of its id."""
    unconverted = table.on(connection).filter(channel=channel.name, stage__gt=FORMER_ROW_CONVERTED)
    first = unconverted.order_by("stage", "pk")[:BATCH]
    pks, size = [], 0
    for pk, its_size in first.values_list("pk", "size"):
        if size < admission.CHUNK_BYTES:
            pks.append(pk)
        size += its_size
    batch = _read(table.on(connection).filter(pk__in=pks))
    namesakes = _with_ids(connection, channel, {row.id for row in batch if row.token})
    return sorted({row.pk: row for row in batch + namesakes}.values(), key=lambda row: row.pk)


def convert_some(ledger: Ledger) -> None:
    connection, channel = ledger.connection, ledger.channel
    batch = _next_batch(connection, channel)
    timed = [row for row in batch if row.token]
    positions = dict(
        zip(timed, ledger.survey(receipts=[row.receipt for row in timed]).positions, strict=True)
    )
    cancelled = _cancelled_among(batch)

    plain, waiting, spent = [], [], []
    for row in batch:
        position = positions.get(row)
        if row.cancels or row.pk in cancelled:
            spent.append(row)
        elif row.stage == FORMER_ROW_CONVERTED:
            pass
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
    withdrawn = {row.receipt: row.id for row in waiting + spent if row.is_timer}
    if withdrawn or unsent:
        old_formats.withdraw_timers(channel, withdrawn, unsent)
    with ledger.transaction():
        for row in cancellations:
            _cancel_converted(connection, channel, row)
        _move(connection, channel, plain, waiting)
        table.delete(connection, [row.pk for row in plain + spent])
        _delete_old_stand_ins(connection, channel)


def _cancel_converted(connection: Any, channel: Channel, cancellation: FormerRow) -> None:
    made_at = cancellation.details.published
    earlier = timer_table.on(connection).filter(
        channel=channel.name,
        message_id=cancellation.id,
        state=timers.State.WAITING,
        set_at__lt=(made_at + 1) * 10**6,
    )
    pks = list(earlier.select_for_update().values_list("pk", flat=True))
    timers.end(connection, channel, pks, timers.Ending.CANCELLED)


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
    left_behind = table.on(connection).filter(pk__in=[row.pk for row in waiting])
    left_behind.update(stage=FORMER_ROW_CONVERTED, body=b"")


def _delete_old_stand_ins(connection: Any, channel: Channel) -> None:
    stand_ins = table.on(connection).filter(channel=channel.name, stage=FORMER_ROW_CONVERTED)
    first = stand_ins.order_by("stage", "pk").values_list("pk", "due")[:BATCH]
    table.delete(connection, [pk for pk, due in first if (due or 0) <= timers.now()])


def cancel(connection: Any, channel: Channel, cancellation: Cancellation) -> bool:
    """Delete the id's timers that no sweeper has converted yet. Return whether one was waiting."""
    rows = _with_ids(connection, channel, {cancellation.id})
    cancelled, now = _cancelled_among(rows), timers.now()
    unconverted = [row for row in rows if row.is_timer and row.stage != FORMER_ROW_CONVERTED]
    waiting = [row.pk for row in unconverted if row.pk not in cancelled and row.details.due > now]
    if not waiting:
        return False
    with transaction.atomic(connection.alias, savepoint=False):
        gone, _ = (
            table.on(connection).filter(pk__in=waiting).exclude(stage=FORMER_ROW_CONVERTED).delete()
        )
        return timers.cancel(connection, channel, cancellation) or bool(
            gone
        )  # It may be there now.


def unsent(connection: Any, channel: str) -> tuple[int, list[str]]:
    """Count the rows that Redis may lack, and return the receipts of the first."""
    found = table.on(connection).filter(channel=channel, stage__in=UNSENT_STAGES)
    return found.count(), [row.receipt for row in _read(found.order_by("stage", "pk")[:BATCH])]
