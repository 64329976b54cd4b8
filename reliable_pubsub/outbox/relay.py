"""Gets one channel's outbox rows to Redis: from memory after a commit, or by a sweep."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from time import monotonic
from weakref import WeakKeyDictionary

from ..broker import admission, receipts
from ..broker.receipts import Progress
from ..conf import Channel, get_config
from ..content.records import Entry
from ..content.timing import Cancellation, Timed
from ..db.transactions import open_transactions
from ..exceptions import BacklogFull, OperationError
from ..telemetry.log import Outage
from ..transport.client import PATIENCE
from . import cancellation_rows
from . import rows as outbox
from .floor import Floor
from .rows import Stage
from .sweep import BATCH, UNSENT, Step, Sweep

SWEEP_AFTER_ROWS = 256  # Of this process, so that the table stays bounded with no relay.
MOST_NEW_ROWS = 64  # On an ordered channel, each publish reads them.
FLOOR_AGE = 10.0
IDLE_AFTER = 5.0  # With no sweep for this long, finished rows are worth a connection.
FULL_SWEEP_INTERVAL = 60.0


class Relay:
    """What this process knows of a channel's outbox. Threads share it: all of it is only hints."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.outage = Outage(f"The outbox of {channel.name} waits")
        self.is_behind = False  # A sweep was cut short, or a send failed.
        self.unswept = 0  # Rows that this process has written since its last sweep.
        self.uncalled: set[object] = set()  # Callbacks of commits, which have yet to send.
        self.swept_at = self._deleted_at = self._full_at = -math.inf
        self.watched: list[str] = []  # Receipts whose loss or finish calls for a sweep.
        self._floor = Floor()
        self._delayed_after = 0  # A few of the DELAYED rows are looked at each time.

    @property
    def has_rows(self) -> bool:
        return bool(self.is_behind or self.uncalled or self.unswept or self.watched)

    def send_from_memory(self, entries: Sequence[Entry], patience: float) -> bool:
        """Send rows that have just committed. Return False if it takes a sweep instead."""
        # A process's first sweep sends what others have left, in case it is a short one too.
        if self.is_behind or self.swept_at == -math.inf:
            return False
        earlier, last = [], entries[-1]
        if has_timed := any(isinstance(each, Timed) for each in entries):
            cancellation_rows.send(self.channel, entries, monotonic() + patience)
            entries = [each for each in entries if type(each) is not Cancellation]
        if entries and self.channel.ordering_key:
            if (ahead := self.rows_ahead_of(entries)) is None:
                return False
            earlier = ahead + self.watched  # If those are lost, they have to be sent first.
        for run in admission.chunks(entries):
            first = earlier
            if has_timed:
                first = earlier + [e.receipt for e in cancellation_rows.ahead_of(self.channel, run)]
            result = admission.admit_rows(self.channel, run, first, monotonic() + patience)
            if not result:
                return False
            if result.accepted < len(run):
                raise admission.backlog_full(self.channel, result)
        self.watched = [last.receipt]
        return True

    def rows_ahead_of(self, entries: Sequence[Entry]) -> list[str] | None:
        """Return the receipts of other NEW rows with these keys; None if there may be more."""
        own = {each.receipt for each in entries if each.details.published}
        most = MOST_NEW_ROWS + len(own)
        if not (found := outbox.some_new(self.channel.name, most, self._floor.pk)):
            return []
        if len(found) == most or not all(found):
            return None
        keys = {each.details.key for each in entries}
        ahead = [each.receipt for each in found if each and (each.details.key or "") in keys]
        ahead = [receipt for receipt in ahead if receipt not in own]
        return ahead if len(ahead) <= MOST_NEW_ROWS else None

    def needs_sweep(self) -> bool:
        """Tell whether a request should see to the rows, on the connection that it has anyway."""
        old_floor = self.channel.ordering_key and monotonic() > self.swept_at + FLOOR_AGE
        return bool(self.unswept >= SWEEP_AFTER_ROWS or old_floor)

    def needs_connection(self) -> bool:
        """Ask Redis, and not the database, whether a sweep would find work."""
        stages, age = receipts.progress(self.channel, self.watched), monotonic() - self.swept_at
        if self.is_behind or self.uncalled or Progress.MISSING in stages:
            return True
        finished = self.unswept or Progress.FINISHED in stages
        return age > (IDLE_AFTER if finished else FULL_SWEEP_INTERVAL)

    def sweep(self, patience: float, *, thorough: bool) -> Iterator[Step]:
        """Unless `thorough`, do only now and then what takes longer when there are dead rows."""
        now, sweep = monotonic(), Sweep(self.channel, patience)
        is_full = thorough or now > self._full_at + FULL_SWEEP_INTERVAL
        deletes = thorough or now > self._deleted_at + 1
        if self.uncalled:
            self.is_behind = True  # Until their rows are sent.
            self.uncalled.clear()
        self.unswept, self.swept_at, refusal = 0, now, None
        if deletes:
            sweep.look_for_loss()
        # After a failure, one row is enough to learn whether the trouble has passed.
        first_batch = 1 if self.outage.failing else BATCH
        try:
            with self._floor.rising():
                yield from sweep.send(0 if is_full else self._floor.pk, first_batch)
        except (BacklogFull, OperationError) as error:
            refusal = error  # It may last, and finished rows must go meanwhile.
        else:
            self.is_behind, self._full_at = False, now if is_full else self._full_at
            self.outage.ended()
        if deletes:
            self._deleted_at = now
            yield from self._delete(sweep)
        if refusal:
            raise refusal

    def _delete(self, sweep: Sweep) -> Iterator[Step]:
        yield from sweep.unschedule_due()
        first: list[outbox.Row] = []
        for kept in sweep.delete(Stage.STORED):
            first = first or kept[:1]
            yield Step()
        after, self._delayed_after = self._delayed_after, 0
        for kept in sweep.delete(Stage.DELAYED, after):
            if len(kept) == BATCH:
                self._delayed_after = kept[-1].pk
                break
            yield Step()
        self.watched = [row.entry.receipt for row in first if row.entry] + sweep.look_for_loss()
        if outbox.newest(self.channel.name, Stage.LOST):
            self.is_behind = True

    def failed(self, error: Exception) -> None:
        self.is_behind = True
        self.outage.failed(error)


_relays: WeakKeyDictionary[object, dict[str, Relay]] = WeakKeyDictionary()


def of(channel: Channel) -> Relay:
    relays = _relays.setdefault(get_config(), {})
    return relays.get(channel.name) or relays.setdefault(channel.name, Relay(channel))


_strays = Outage("The outbox waits")


def _may_wait(name: str) -> bool:
    return any(outbox.newest(name, stage) for stage in UNSENT)


def relay_all(
    until: float = math.inf, only: str | None = None
) -> tuple[dict[str, int], list[Exception]]:
    """Sweep the channels that have rows, a batch each in turn. Return counts and errors."""
    sent, errors = Counter[str](), list[Exception]()
    if outbox.table.alias in open_transactions():
        return {}, []  # We would see rows that may yet be rolled back.
    sweeps: deque[tuple[Relay, Iterator[Step]]] = deque()
    known = get_config().channels
    # The sent rows of another channel may be those of a service that shares the database.
    names = [name for name in outbox.channels_with_rows() if name in known or _may_wait(name)]
    _strays.keep_only(set(names) - set(known))
    for name in [name for name in names if only in (None, name)]:
        try:
            relay = of(get_config().channel(name))
        except OperationError as error:
            _strays.failed(error, name)
            errors.append(error)
        else:
            sweeps.append((relay, relay.sweep(PATIENCE, thorough=True)))
    first_round = len(sweeps)
    while sweeps and ((first_round := first_round - 1) >= 0 or monotonic() < until):
        relay, steps = sweeps.popleft()
        try:
            if step := next(steps, None):
                sent[relay.channel.name] += step.sent
                sweeps.append((relay, steps))
        except Exception as error:
            relay.failed(error)
            errors.append(error)
    return +sent, errors
