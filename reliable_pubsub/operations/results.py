"""Tells what has become of a message, on channels that keep results, wherever it is."""

from collections.abc import Callable, Sequence

from ..broker import results, schedule
from ..conf import Channel, get_config
from ..content import identity
from ..content.results import Outcome, untried
from ..outbox.tables import rows, timers
from ..outbox.tables.databases import outbox_connections


def find_stored(channels: Sequence[Channel], id: str) -> Outcome | None:
    """Redis has most. It is asked again at the end, since a message may move there meanwhile."""
    group = get_config().group or ""
    if outcome := results.find(channels, group, id):
        return outcome
    for channel in channels:
        if (body := _body_on_its_way(channel, id)) is not None:
            return untried(body)
    return results.find(channels, group, id)


def _body_on_its_way(channel: Channel, id: str) -> bytes | None:
    """Look in the order in which a message moves."""
    if not channel.outbox:
        waiting = schedule.find(channel, id, identity.current_scope(channel))
        return waiting.read_body() if waiting else None
    for connection in outbox_connections():
        for timer in timers.with_id(connection, channel.name, id):
            if (body := timers.body_of(connection, timer.pk)) is not None:
                return body
        for entry in rows.with_id(connection, channel.name, id):
            return entry.body
    return None


# At start-up, a layer above may put its own function here.
find: Callable[[Sequence[Channel], str], Outcome | None] = find_stored
