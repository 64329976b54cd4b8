"""Sweeps on the caller's thread, for commands that do what waits and then end."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db import connections

from ...conf import Channel
from ...db.tables import outbox_table
from ...db.transactions import open_transactions
from ...exceptions import BrokerError, OperationError
from ...telemetry.log import logger
from ..tables import databases
from .ledger import Ledger
from .sweeper import Sweeper


class Swept(NamedTuple):
    recovered: Counter[str]  # By channel.
    errors: list[Exception]


def sweep(channels: Sequence[Channel]) -> Swept:
    """Send all that waits in every database, fire due timers, and delete what is finished."""
    swept = Swept(Counter(), [])
    for alias in databases.candidates():
        try:
            with _seated(alias, channels) as sweeper:
                if sweeper:
                    swept.recovered.update(sweeper.recovered)
                    swept.errors.extend(sweeper.errors.values())
        except (BrokerError, OperationError) as error:
            swept.errors.append(error)
        except DatabaseError as error:
            if alias == outbox_table.alias:
                raise
            logger.warning("The outbox in database %r can't be read: %s", alias, error)
    return swept


def act(channels: Sequence[Channel], action: Callable[[Ledger], int]) -> int:
    """Act as the sweeper of the channels, in every database. Return the sum of the results."""
    total = 0
    for alias in databases.candidates():
        with _seated(alias, channels) as sweeper:
            if not sweeper:
                continue
            if len(sweeper.ledgers) < len(channels):
                raise OperationError(
                    f"A sweeper with another Redis has held database {alias!r} within the last "
                    "LEASE. If the database has only just been copied, try again in a moment."
                )
            for error in sweeper.errors.values():
                if isinstance(error, BrokerError | DatabaseError):
                    raise error
            total += sum(action(ledger) for ledger in sweeper.ledgers)
            sweeper.work_until_done()
    return total


@contextmanager
def _seated(alias: str, channels: Sequence[Channel]) -> Iterator[Sweeper | None]:
    """Yield a sweeper that has done what waits, or None if the database is not to be swept."""
    if not connections[alias].settings_dict["AUTOCOMMIT"] and databases.has_outbox(alias):
        raise OperationError(
            f"Database {alias!r} has AUTOCOMMIT off, so its outbox can't be swept."
        )
    # In a transaction, we would see rows that may yet be rolled back.
    if not channels or alias in open_transactions() or not databases.has_outbox(alias):
        yield None
        return
    sweeper = Sweeper(alias, channels, urgent=True)
    try:
        sweeper.take_seats()
        sweeper.work_until_done()
        yield sweeper
    finally:
        sweeper.resign()
