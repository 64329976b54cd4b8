"""Turns a batch of notes into messages, for the sweeper."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from ..conf import Channel, get_config
from ..content.records import Entry
from ..db.isolation import read_committed
from ..message import Outgoing
from ..outbox.feeds import Portion
from ..outbox.tables.columns import refuse_oversized
from ..publishing.batch import prepare
from ..telemetry.log import about, describe, logger, printable
from . import keys, listed, loading, notes, tenants
from .keys import Key
from .listed import Listed
from .notes import Note

# A portion ends at either of these, so that the sweeper keeps its seat and its memory.
MOST_SECONDS = 0.5
MOST_BYTES = 8 * 1024 * 1024


class NotListed(Exception):
    """In a rolling deploy, the next sweeper may list the model."""


class _Changes:
    def serves(self, channel: Channel) -> bool:
        return bool(channel.models)

    def due_query(self, connection: Any) -> str | None:
        is_used = any(map(self.serves, get_config().channels.values()))
        has_table = is_used and notes.table.exists(connection.alias)
        return notes.due_query(connection) if has_table else None

    def read(self, connection: Any, channel: Channel, serial: int) -> Portion:
        # The notes are read before the objects, so each object is at least as new as its notes.
        return _Reading(connection, channel, serial).of(notes.due(connection, channel.name))


CHANGES = _Changes()


class _Reading:
    """One portion, while it is put together. A note that it doesn't get to stays for the next."""

    def __init__(self, connection: Any, channel: Channel, version: int) -> None:
        self._connection, self._channel, self._version = connection, channel, version
        self._config = get_config()
        self._entries: list[Entry] = []
        self._done: list[Note] = []
        self._failed: list[tuple[Note, Exception]] = []
        self._published: set[tuple[str, str, Key, str]] = set()
        self._bytes, self._ends_at = 0, math.inf

    @property
    def _is_full(self) -> bool:
        return self._bytes > MOST_BYTES or monotonic() > self._ends_at

    def _start_the_clock(self) -> None:
        """Only after the first query, so that a slow one still gets its objects published."""
        self._ends_at = min(self._ends_at, monotonic() + MOST_SECONDS)

    def of(self, batch: Sequence[Note]) -> Portion:
        alike = defaultdict(list)
        for note in batch:
            alike[note.tenant, note.model].append(note)
        for (tenant, _), some in alike.items():
            if not tenants.exists(self._connection, tenant):
                self._done += some
                continue
            with tenants.entered(self._connection, tenant):
                self._take(some)
        is_all = len(self._done) + len(self._failed) == len(batch) < notes.BATCH
        errors = [error for _, error in self._failed if not isinstance(error, NotListed)]
        return Portion(self._entries, self._settle, not is_all, errors)

    def _take(self, some: Sequence[Note]) -> None:
        """If the notes can't be loaded together, halve them until the culprit stands alone."""
        if self._is_full:
            return
        try:
            with read_committed(self._connection):
                steps = self._load(some)
        except Exception as error:
            if len(some) == 1 or isinstance(error, NotListed):
                self._start_the_clock()
                self._failed += [(note, error) for note in some]
                return
            self._take(some[: len(some) // 2])
            self._take(some[len(some) // 2 :])
            return
        self._start_the_clock()
        for note, step in zip(some, steps, strict=True):
            if self._is_full:
                break
            try:
                step()
            except Exception as error:
                self._failed.append((note, error))
            else:
                self._done.append(note)

    def _load(self, some: Sequence[Note]) -> list[Callable[[], None]]:
        """Return for each note the call that publishes its object."""
        model = listed.on(self._channel).get(some[0].model)
        if model is None:
            raise NotListed(f"The sweeper's MODELS don't list {some[0].model}.")
        noted = loading.primary_keys(self._connection, model, some)
        found = loading.load(self._connection, model, set(filter(None, noted)))
        return [
            partial(self._publish, model, note, key, found.get(key)) if key else _nothing
            for note, key in zip(some, noted, strict=True)
        ]

    def _publish(
        self, model: Listed, note: Note, key: Key, describe: loading.Describe | None
    ) -> None:
        name = (note.tenant, note.model, key, note.addressee)
        if name in self._published:
            return
        pk = keys.as_pk(list(map(keys.plain, keys.fields_of(model.model), key)))
        data = {"model": note.model, "pk": pk, "version": self._version, "deleted": not describe}
        data["fields"] = describe() if describe else {}
        entry = self._entry(note, data)
        self._entries.append(entry)
        self._bytes += len(entry.body)
        self._published.add(name)

    def _entry(self, note: Note, data: dict[str, Any]) -> Entry:
        headers = {"schema": note.tenant} if note.tenant else None
        item = Outgoing(data, headers=headers, to=note.addressee or None)
        [entry] = prepare(self._config, self._channel, item, None).entries
        refuse_oversized(self._connection, [entry])
        if note.tenant:  # One tenant's object must not wait for another's that has the same key.
            key = hashlib.sha256(f"{note.tenant}\0{entry.details.key}".encode()).hexdigest()
            entry.details = replace(entry.details, key=key)
        return entry

    def _settle(self) -> None:
        # An object that goes on failing keeps one note, however often it is written.
        kept: dict[object, tuple[Note, Exception]] = {}
        needless = list(self._done)
        for note, error in self._failed:
            name = (note.tenant, note.model, note.via, note.key, note.addressee)
            if kept.setdefault(name, (note, error))[0] is not note:
                needless.append(note)
        notes.table.delete(self._connection, [note.pk for note in needless])
        for note, error in kept.values():
            notes.postpone(self._connection, note, printable(describe(error)))
        self._log_first([each for each in kept.values() if not each[0].attempts])

    def _log_first(self, failures: Sequence[tuple[Note, Exception]]) -> None:
        for note, error in failures[:1]:
            logger.log(
                logging.INFO if isinstance(error, NotListed) else logging.ERROR,
                "%s %s can't be published on %s, and will be tried again. So will %d more.",
                *(note.model, printable(note.key), self._channel.name, len(failures) - 1),
                exc_info=error,
                extra=about(self._channel.name),
            )


def _nothing() -> None:
    pass
