"""Turns what a caller publishes into entries: checked, encoded, and each with its id."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from django.db import connections

from ..broker import admission
from ..conf import Channel, Config
from ..content import entries, timing
from ..content.identity import new_id
from ..content.records import Entry
from ..exceptions import InvalidMessage
from ..message import Outgoing
from ..telemetry.tracing import Trace
from . import middleware

# The one message of publish(), or the items of publish_many().
Items = Outgoing | Iterable[Any]
# Entries that fit one script, with the token that their generated ids share, or "".
Run = tuple[Sequence[Entry], str]
_Headers = Mapping[str, str] | None


class Batch(msgspec.Struct, gc=False):
    """The messages of one call, in order."""

    channel: Channel
    entries: list[Entry]
    runs: list[Run]
    has_delays: bool
    using: str | None = None
    awaits_commit_of: str = ""  # A database's alias, if until then it is only in our memory.

    @property
    def ids(self) -> list[str]:
        """An entry that joins a waiting timer gets that one's id, so ask once it is published."""
        return [entry.id for entry in self.entries]


def checked_alias(using: Any) -> str:
    if not isinstance(using, str) or using not in connections.settings:
        raise InvalidMessage(f"`using` must be one of the aliases in DATABASES, not {using!r}.")
    return str(using)


def checked_items(items: Iterable[Any]) -> Iterable[Any]:
    is_one_value = isinstance(items, str | bytes | bytearray | memoryview | Mapping)
    if is_one_value or not isinstance(items, Iterable):
        raise InvalidMessage(f"publish_many() takes a list of items, not a {type(items).__name__}.")
    return items


def prepare(
    config: Config, channel: Channel, items: Items, using: str | None, span: Trace | None = None
) -> Batch:
    """Raise InvalidMessage unless every item can be published."""
    trace = span.headers if span else None
    using = None if using is None else checked_alias(using)
    if isinstance(items, Outgoing):
        entry = _entry(config, channel, items, trace)
        entry.id = entry.id or new_id()
        prepared = [entry]
        return Batch(channel, prepared, [(prepared, "")], type(entry) is not Entry, using)
    prepared = _entries(config, channel, items, trace)
    runs = [_with_ids(chunk) for chunk in admission.chunks(prepared)]
    # A run with a token has only generated ids, and a delayed message's never counts as one.
    has_delays = any(type(each) is not Entry for run, token in runs if not token for each in run)
    return Batch(channel, prepared, runs, has_delays, using)


def _entry(config: Config, channel: Channel, item: Outgoing, trace: _Headers) -> Entry:
    headers = item.headers
    if config.middleware:
        headers = middleware.headers_after(config, channel, headers)
    entry = entries.prepare(channel, item.data, item.id, headers, trace, bool(config.scope))
    if item.to is not None:
        entries.address(channel, entry, item.to)
    if item.delay is None and item.at is None and item.debounce_key is None:
        return entry
    return timing.delayed(channel, entry, item)


def _entries(
    config: Config, channel: Channel, items: Iterable[Any], trace: _Headers
) -> list[Entry]:
    prepared = []
    try:
        for item in items:
            if isinstance(item, Outgoing):
                prepared.append(_entry(config, channel, item, trace))
            elif config.middleware or config.scope:
                prepared.append(_entry(config, channel, Outgoing(item), trace))
            else:  # Large batches come here, so they are spared a call for each item.
                prepared.append(entries.prepare(channel, item, None, None, trace))
    except InvalidMessage as error:
        raise InvalidMessage(f"{error} That is item {len(prepared)}; 0 were accepted.") from error
    return prepared


def _with_ids(chunk: Sequence[Entry]) -> Run:
    """Number the entries that have no id yet, under one random token."""
    token, is_shared = new_id(), True
    for number, entry in enumerate(chunk):
        if entry.generated:
            entry.id = f"{token}.{number}"
        else:
            is_shared = False
    return chunk, token if is_shared else ""
