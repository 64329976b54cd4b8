"""Lists, admits and discards the messages that were turned away for their id."""

from collections.abc import Sequence

from django.db import connections

from ..broker import admission, conflicts
from ..broker.conflicts import Conflict
from ..conf import Channel
from ..content.timing import Delayed
from ..db.tables import outbox_table
from ..exceptions import OperationError
from ..outbox import commit


def choose(channel: Channel, ids: Sequence[str] = ()) -> list[Conflict]:
    """Return the conflicts that have these ids, or all, oldest first."""
    kept = list(conflicts.read(channel))
    if not ids:
        return kept
    wanted = set(ids)
    missing = wanted - {each.id for each in kept}
    if missing:
        listed = ", ".join(map(repr, sorted(missing)))
        raise OperationError(f"Channel {channel.name!r} has no conflict with the id {listed}.")
    return [each for each in kept if each.id in wanted]


def admit(channel: Channel, chosen: Sequence[Conflict]) -> None:
    """Deliver the messages after all, under their own ids. It is safe to repeat."""
    if channel.outbox:
        chosen = _set_timers(channel, chosen)
    done = 0
    for chunk in admission.chunks([each.as_entry() for each in chosen]):
        # Redis can take them even when it is short of memory, since it holds them already.
        result = admission.admit(channel, chunk, despite_memory=True)
        conflicts.discard(channel, chosen[done : done + result.accepted])
        done += result.accepted
        if result.accepted < len(chunk):
            full = admission.backlog_full(channel, result)
            raise OperationError(f"{full} {done:,} of {len(chosen):,} conflicts were admitted.")


def _set_timers(channel: Channel, chosen: Sequence[Conflict]) -> list[Conflict]:
    """Admit those that are not due yet, and return the others."""
    entries = {each.name: each.as_entry() for each in chosen}
    early = {name: entry for name, entry in entries.items() if isinstance(entry, Delayed)}
    if early:
        commit.store(
            connections[outbox_table.alias], channel, list(early.values()), has_delays=True
        )
        conflicts.discard(channel, [each for each in chosen if each.name in early])
    return [each for each in chosen if each.name not in early]


def discard(channel: Channel, chosen: Sequence[Conflict]) -> None:
    conflicts.discard(channel, chosen)
