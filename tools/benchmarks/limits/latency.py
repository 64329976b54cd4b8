"""Splits a message's way from `publish()` to an idle consumer's receiver into stages."""

import json
import statistics
from itertools import pairwise

from tools.benchmarks.contenders.timed import times_file
from tools.benchmarks.measure import Case
from tools.benchmarks.measures.speed import MEDIAN, latency
from tools.benchmarks.rig import Rig

PACE, MESSAGES, ROUNDS = 50, 150, 5
STAGES = (
    "From `publish()` until the consumer wakes",
    "Deciding what to fetch",
    "The exchange's round trip",
    "Taking in its reply",
    "Passing the message to the receiver's thread, and decoding it",
)


def _stages() -> list[list[float]]:
    """Return the milliseconds of each message's stages."""
    with Rig("timed", 2 + MESSAGES, pace=PACE) as rig:
        rig.start_warm_consumer()
        sent = rig.run("publish_paced", first=1, count=1 + MESSAGES)
        rig.await_arrivals()
        lines = times_file(rig.ledger.path).read_text().splitlines()
    # Message 1 waited for the publisher to connect.
    ways = [[sent[n - 1], *times] for n, *times in map(json.loads, lines) if n > 1]
    # Out of order means that another call, such as a lease's renewal, came in between.
    return [[(b - a) * 1000 for a, b in pairwise(way)] for way in ways if way == sorted(way)]


def main() -> None:
    ours, bare = [], []
    for number in range(ROUNDS):
        ours += _stages()
        bare.append(latency(Case("bare", number, 1), PACE, MESSAGES)[MEDIAN])
    print(f"| Medians of {len(ours)} messages, at {PACE} a second | ms |\n|---|--:|")
    for title, times in zip(STAGES, zip(*ours, strict=True), strict=True):
        print(f"| {title} | {statistics.median(times):.2f} |")
    print(f"| The whole way | {statistics.median(map(sum, ours)):.2f} |")
    print(f"| The bare loop's whole way | {statistics.median(bare):.2f} |")
