"""
Publishes every object, by writing a note for each key as a trigger would.

The sweeper loads the objects, in turn with those that change meanwhile. So an older state never
follows a newer one.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db import connections, transaction

from ..broker import inspection
from ..conf import Channel, environment, values
from ..db.isolation import read_committed
from ..db.tables import Table
from ..exceptions import BrokerError, OperationError
from ..outbox import sending
from ..outbox.sweeping import background
from . import health, keys, listed, loading, notes, tenants, triggers
from .listed import Listed

CHUNK = 1000
WINDOW = 10_000  # Unfinished messages of a group that it fills, at which it waits.
LOOK_AGAIN = 0.02

_progress = Table("Backfill")


class Backfill:
    def __init__(
        self, channel: Channel, labels: Sequence[str], group: str, waiting: Callable[[str], None]
    ) -> None:
        """An empty `group` means all. `waiting` is called with the reason, each time it waits."""
        self._channel, self._group, self._waiting = channel, group, waiting
        self._models = _chosen(channel, labels)
        self._connections = list(
            {each.alias: connections[each.alias] for each in self._models}.values()
        )
        self._chunk = max(1, min(CHUNK, channel.max_backlog // 10))
        # A test has no sweeper or consumer to wait for. Its drain() publishes the notes.
        self._is_live = environment.current().shares_database

    def require_readiness(self) -> None:
        name = self._channel.name
        for connection in self._connections:
            models = [each for each in self._models if each.alias == connection.alias]
            if text := health.missing_triggers(connection, models):
                raise OperationError(f"On channel {name!r}, {text}.")
        if not self._is_live:
            return
        groups = [each.name for each in inspection.states([self._channel])[0].groups]
        advice = "Start the service's consumer first, or use `pubsub group add`."
        if not groups:
            raise OperationError(f"Channel {name!r} has no group. {advice}")
        if self._group not in ("", *groups):
            nearest = values.nearest(self._group, groups)
            raise OperationError(
                f"Channel {name!r} has no group {self._group!r}. {nearest} {advice}"
            )

    def count(self) -> tuple[int, int]:
        """Return how many objects an interrupted run has sent, and how many are left."""
        sent = left = 0
        for walk in self._walks():
            sent, left = sent + walk.sent, left + walk.rest().count()
        return sent, left

    def run(self) -> Iterator[int]:
        """Yield the size of each chunk, once it is certain to be published."""
        background.start()
        for walk in self._walks():
            while True:
                self._wait_until(self._why_no_room)
                if not (count := walk.note_some(self._chunk)):
                    break
                if self._is_live:
                    sending.wake_sweeper(self._channel)
                yield count
        self._wait_until(lambda: "the sweeper" if self._notes_waiting() else None)
        self.forget_progress()

    def forget_progress(self) -> None:
        for walk in self._walks():
            walk.forget()

    def failures(self) -> int:
        return sum(notes.failed(each, self._channel.name)[0] for each in self._connections)

    def _walks(self) -> Iterator["_Walk"]:
        for each in self._models:
            connection = connections[each.alias]
            for schema in tenants.visit_all(connection):
                if triggers.lives_in(connection, each):
                    yield _Walk(connection, each, schema, self._group)

    def _wait_until(self, why_not: Callable[[], str | None]) -> None:
        while self._is_live and (reason := why_not()):
            self._waiting(reason)
            time.sleep(LOOK_AGAIN)

    def _notes_waiting(self) -> int:
        return sum(notes.count_for_backfill(each, self._channel.name) for each in self._connections)

    def _why_no_room(self) -> str | None:
        """Half of MAX_BACKLOG is left to live changes. Other groups must pass over the messages."""
        try:
            [state] = inspection.states([self._channel])
        except BrokerError:
            return "Redis"
        for group in state.groups:
            unfinished = group.backlog + group.in_flight + group.retrying
            is_filled = self._group in ("", group.name) and unfinished >= WINDOW
            if is_filled or unfinished + group.dead >= self._channel.max_backlog / 2:
                return f"group {group.name!r}, which has {unfinished + group.dead:,} unfinished"
        return "the sweeper" if self._notes_waiting() > self._chunk else None


def _chosen(channel: Channel, labels: Sequence[str]) -> list[Listed]:
    models = listed.on(channel)
    if not models:
        raise OperationError(f"Channel {channel.name!r} has no MODELS.")
    if channel.broadcast:
        raise OperationError(f"Channel {channel.name!r} has BROADCAST, and so no group to fill.")
    for label in labels:
        if label.lower() not in models:
            advice = values.nearest(label, models)
            raise OperationError(f"Channel {channel.name!r} doesn't list {label!r}. {advice}")
    return [models[label] for label in dict.fromkeys(map(str.lower, labels or models))]


class _Walk:
    """Goes through one table by its primary key, and saves its place together with the notes."""

    def __init__(self, connection: Any, each: Listed, schema: str, group: str) -> None:
        self._connection, self._listed, self._schema, self._group = connection, each, schema, group
        self._fields = keys.fields_of(each.model)
        name = "\0".join((each.channel, each.label, schema, group))
        digest = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
        fresh = _progress.model(digest=digest, last_key="", count=0)
        self._place = _progress.on(connection).filter(pk=digest).first() or fresh

    @property
    def sent(self) -> int:
        return int(self._place.count)

    def rest(self) -> Any:
        rows = loading.all_rows(self._connection, self._listed.model)
        last = self._place.last_key and keys.read(
            self._connection, self._fields, self._place.last_key
        )
        return rows.filter(pk__gt=keys.as_pk(last)) if last else rows

    def note_some(self, most: int) -> int:
        connection, place = self._connection, self._place
        rows = self.rest().order_by("pk").values_list(*[each.attname for each in self._fields])
        with read_committed(connection):
            found = [keys.write(self._fields, row) for row in rows[:most]]
        if found:
            place.last_key, place.count = found[-1], place.count + len(found)
            with read_committed(connection), transaction.atomic(connection.alias):
                notes.add_for_backfill(connection, self._listed, self._schema, self._group, found)
                self.forget()
                place.save(using=connection.alias, force_insert=True)
        return len(found)

    def forget(self) -> None:
        _progress.on(self._connection).filter(pk=self._place.pk).delete()
