"""The table of failing tasks in `pubsub status` and on the dashboard."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..broker import dead
from ..conf import Channel, get_config
from ..operations.summaries import Summary

STATES = ("retrying", "dead")


def failing_tasks(channels: Sequence[Channel]) -> Summary:
    """Redis keeps these counts by cause anyway, so no message is read."""
    counts = defaultdict[tuple[str, str], Counter[str]](Counter)
    for channel in (each for each in channels if each.functions):
        for state in STATES:
            for cause in dead.causes(channel, get_config().group or "", state):
                counts[cause.report.receiver or "-", channel.queue][state] += cause.messages
    rows = [(*key, *(f"{counts[key][state]:,}" for state in STATES)) for key in sorted(counts)]
    return Summary(("Task", "Queue", "Retrying", "Failed"), rows)
