"""The one judgement of what is wrong, for the commands, the admin and the metrics."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...broker import inspection, whereabouts
from ...broker.inspection import ChannelState
from ...conf import Channel, get_config
from ...exceptions import BrokerError
from ..status import Hours, Status, last_hour, status_of
from ..troubles import MAX_AGE, Trouble
from ..wording import redis_failure
from . import deploys, servers
from .channels import GroupJudge, judge_channel, judge_losses, judge_outbox

__all__ = ["MAX_AGE", "Trouble", "examine", "troubles_of"]

# Layers above add theirs. Each gets the channels and `max_age`.
FURTHER_JUDGES: list[Callable[[Sequence[Channel], float], Iterable[Trouble]]] = []


class Examination(NamedTuple):
    rows: list[Status]
    hours: Hours
    troubles: list[Trouble]  # Warnings come last.


def examine(*names: str, max_age: float = MAX_AGE, count_timers: bool = True) -> Examination:
    """Read the channels' state, and judge it. Raise BrokerError if Redis doesn't answer."""
    channels = get_config().select(*names)
    states = inspection.states(channels)
    rows = status_of(channels, states, names, count_timers=count_timers)
    hours = last_hour(channels, states)
    by_name = {channel.name: state for channel, state in zip(channels, states, strict=True)}
    found = [*servers.judge(channels), *judge_losses(by_name)]
    found += _judge_rows(rows, by_name, hours, max_age)
    found += [each for judge in FURTHER_JUDGES for each in judge(channels, max_age)]
    found = sorted(dict.fromkeys(found), key=lambda each: each.is_warning)
    for row in rows:
        row.troubles = [each for each in found if each.concerns(row.channel, row.group)]
    return Examination(rows, hours, found)


def troubles_of(*channel_names: str, max_age: float = MAX_AGE) -> list[Trouble]:
    """Judge the named channels, or all. An outage of Redis or the database is a trouble too."""
    if not (get_config().channels or get_config().schedules):
        return [Trouble(None, None, "settings", "RELIABLE_PUBSUB['CHANNELS'] lists no channel")]
    try:
        # No trouble depends on that count, and a million timers take a while.
        return examine(*channel_names, max_age=max_age, count_timers=False).troubles
    except BrokerError as error:
        return [Trouble(None, None, "redis", redis_failure(error))]


def _judge_rows(
    rows: list[Status], states: dict[str, ChannelState], hours: Hours, max_age: float
) -> Iterator[Trouble]:
    channels = get_config().channels
    busy = [(channels[r.channel], r.group or "") for r in rows if r.retrying + r.in_flight]
    oldest = dict(zip(busy, whereabouts.oldest(busy), strict=True))
    for row in rows:
        if row.configured:
            channel, state = channels[row.channel], states[row.channel]
            yield from judge_channel(channel, state, row)
            yield from deploys.judge(state, row)
            yield from GroupJudge(channel, state, row, max_age).judge(
                oldest.get((channel, row.group or ""), []),
                hours[row.channel, row.group],
            )
        yield from judge_outbox(row, max_age)
