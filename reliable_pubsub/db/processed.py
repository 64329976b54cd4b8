"""The log of processed messages, whose unique row makes a transaction's effects happen once."""

import base64
import json
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from django.db import IntegrityError, OperationalError, connections, transaction
from django.db.transaction import TransactionManagementError
from django.utils import timezone

from ..conf import Channel
from ..log import about, logger
from ..message import Delivery, Message
from .tables import Table, digest, storable

BATCH = 900  # Below SQLite's limit on parameters.
MAX_PAYLOAD_DEPTH = 30  # MariaDB takes deeper JSON for invalid.

table = Table("ProcessedMessage")


class LogUnavailable(Exception):
    """The row could not be written, through no fault of the message."""


class _Conflict(Exception):
    """Our own insert met another row. A receiver's IntegrityError is something else."""


def run_once(
    channel: Channel,
    group: str,
    delivery: Delivery,
    message: Message,
    window: int,
    work: Callable[[], None],
) -> bool:
    """
    Run `work` in a transaction with the message's row, unless there is one; then return False.

    A row counts if it has the same id and was admitted less than `window` ms apart.
    """
    alias, committed, started = table.alias, [], False
    row = table.model(
        channel=channel.name,
        group=group,
        message_id=message.id,
        published_at=storable(message.published_at),
        processed_at=timezone.now(),
        attempt=message.attempt,
        payload=_payload(channel, delivery) if channel.db_log_payload else None,
        digest=digest(channel.name, group, message.id),
        admitted_at=delivery.admitted_at,
        latest=True,
    )
    for careful in (False, True, True):
        try:
            with transaction.atomic(alias):
                if careful and not _make_room(row, window):
                    return False
                try:
                    row.save(force_insert=True, using=alias)
                except IntegrityError as error:
                    raise _Conflict from error
                transaction.on_commit(lambda: committed.append(True), alias)
                started = True
                work()
                _check_intact(alias, row)
        except _Conflict:
            continue
        except BaseException as error:
            if isinstance(error, OperationalError) and not started:
                raise LogUnavailable(f"the log can't be written: {error}") from error
            if not committed:
                raise
            fields = about(channel.name, message.id, message.attempt)
            logger.exception("An on_commit callback of %r failed.", message.id, extra=fields)
        return True
    raise LogUnavailable("other consumers keep logging the same id")


def _make_room(row: Any, window: int) -> bool:
    """Look at the id's other rows. Return False if one of them is this message's."""
    others = table.rows.filter(digest=row.digest)
    times = list(others.select_for_update().values_list("admitted_at", flat=True))
    if any(abs(time - row.admitted_at) < window for time in times):
        return False
    row.latest = all(time < row.admitted_at for time in times) or None
    if row.latest:
        others.filter(admitted_at__in=times).update(latest=None)
    return True


def _check_intact(alias: str, row: Any) -> None:
    """A database error that a receiver swallowed can undo the transaction without a word."""
    connection = connections[alias]
    if not connection.needs_rollback:
        name = connection.ops.quote_name(row._meta.db_table)
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT digest FROM {name} WHERE id = %s", [row.pk])
            if cursor.fetchone() == (row.digest,):
                return
    raise TransactionManagementError(
        "A receiver broke the transaction, probably by catching a database error outside an "
        "atomic() block of its own."
    )


def _payload(channel: Channel, delivery: Delivery) -> Any:
    """Return the body as a JSON value; what a JSON column can't hold becomes JSON text."""
    if channel.format == "json" or delivery.extra("hash"):
        text = delivery.body.decode()
        data = json.loads(text)
        return text if "\\u0000" in text or _deeper_than(data, MAX_PAYLOAD_DEPTH) else data
    if channel.format == "text":
        text = delivery.body.decode()
        return json.dumps(text) if "\0" in text else text
    return base64.b64encode(delivery.body).decode()


def _deeper_than(data: Any, limit: int) -> bool:
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return limit == 0 or any(_deeper_than(item, limit - 1) for item in items)


def forget(channel: str, group: str, deliveries: list[Delivery], window: int) -> None:
    """Delete the rows that would make these messages be skipped."""
    times: dict[str, list[int]] = {}
    for delivery in deliveries:
        times.setdefault(digest(channel, group, delivery.id), []).append(delivery.admitted_at)
    rows = table.rows.filter(digest__in=times).values_list("pk", "digest", "admitted_at")
    delete([pk for pk, key, at in rows if any(abs(at - time) < window for time in times[key])])


def processed_before(cutoff: datetime) -> Iterator[list[Any]]:
    """Yield batches of rows, as named tuples of pk, channel, group, message_id and admitted_at."""
    rows = table.rows.filter(processed_at__lt=cutoff).order_by("pk")
    rows = rows.values_list("pk", "channel", "group", "message_id", "admitted_at", named=True)
    after = 0
    while batch := list(rows.filter(pk__gt=after)[:BATCH]):
        yield batch
        after = batch[-1].pk


def delete(pks: list[int]) -> int:
    return int(table.rows.filter(pk__in=pks).delete()[0])
