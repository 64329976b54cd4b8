"""Finds the tasks that were left behind when their queue was taken out of TASKS."""

from collections.abc import Iterator, Sequence

from django.db import Error as DatabaseError
from django.db import connections

from ..broker import inspection
from ..broker.inspection import ChannelState
from ..conf import Channel, get_config
from ..db.tables import seat_table
from ..operations.troubles import Trouble
from ..operations.wording import counted
from ..outbox.tables import databases
from . import queues


def judge_removed_queues(channels: Sequence[Channel], max_age: float) -> Iterator[Trouble]:
    if len(channels) < len(get_config().channels):  # Only some channels were asked about.
        return
    removed = [Channel(name) for name in _removed_channels()]
    for channel, state in zip(removed, inspection.states(removed) if removed else (), strict=True):
        if stranded := _stranded(state):
            text = (
                f"TASKS no longer has this queue, and no consumer runs its "
                f"{counted(stranded, 'task')}. Put the queue back until it is empty"
            )
            yield Trouble(channel.name, None, "no_consumer", text)


def _removed_channels() -> list[str]:
    """Redis has no list of channels, but each one's seat in the outbox outlasts it."""
    config, alias = get_config(), seat_table.alias
    try:
        names = seat_table.channels(connections[alias]) if databases.has_outbox(alias) else []
    except DatabaseError:
        return []  # The outbox's own judge reports that.
    unlisted = [name for name in names if name not in config.channels]
    return [name for name in unlisted if queues.is_of_a_queue(name, config.group or "")]


def _stranded(state: ChannelState) -> int:
    """During a deploy, the other release's consumers may serve a queue that this one lacks."""
    if not state.groups:
        return state.length
    return sum(g.backlog + g.in_flight + g.retrying for g in state.groups if not g.consumers)
