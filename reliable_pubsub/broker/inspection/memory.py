"""Estimates what takes Redis's memory, from counts: the app's user may not ask for sizes."""

import msgspec

from ...conf import Channel
from ...transport.client import get_client
from .. import schedule
from ..scripts import Script

# Roughly, in bytes besides the id and the body.
PER_ENTRY, PER_DELAY, PER_FAILURE, PER_ID, PER_PROCESSED_KEY = 13, 400, 400, 144, 149

_SIZES = Script("inspection/sizes")


class _Sizes(msgspec.Struct):
    entries: int  # In the stream.
    stream_bytes: float
    average_bytes: float  # Of all messages so far.
    failed: int  # In all groups.
    failed_in_stream: int
    ids: int
    conflict_bytes: int = 0


def estimate(channel: Channel) -> dict[str, int]:
    sizes = msgspec.msgpack.decode(get_client().call(_SIZES.on(channel.name)), type=_Sizes)
    entry_bytes = sizes.stream_bytes / sizes.entries if sizes.entries else 0
    # An entry that is there because it has failed counts among the failures.
    unfailed_entries = max(sizes.entries - sizes.failed_in_stream, 0)
    failed_entry_bytes = (sizes.entries - unfailed_entries) * entry_bytes
    copied_bytes = (sizes.failed - sizes.failed_in_stream) * sizes.average_bytes
    return {
        "scheduled messages": _of_timers(channel),
        "messages": int(unfailed_entries * (entry_bytes + PER_ENTRY)),
        "failures": int(failed_entry_bytes + copied_bytes) + sizes.failed * PER_FAILURE,
        "ids": sizes.ids * (PER_ID + PER_PROCESSED_KEY * channel.plain_pubsub),
        "conflicts": sizes.conflict_bytes,
    }


def _of_timers(channel: Channel) -> int:
    [scheduled], sample = schedule.counts([channel]), schedule.page(channel, 0, 100)
    average = sum(timer.size for timer in sample) // (len(sample) or 1)
    return scheduled.count * (average + PER_DELAY)
