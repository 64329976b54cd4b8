"""Draining, publishing and latency, beside every peer."""

import statistics
from functools import cache, partial

from tools.benchmarks.contenders import EVERYONE, PEERS, PER_MESSAGE_PEERS
from tools.benchmarks.measure import MESSAGES, RATE, Case, Figures, Measure, Target
from tools.benchmarks.rig import Rig

MEDIAN = "Median, ms"
ROUND_TRIP = "Round trip, ms"
APPEND_ONLY = ("--appendonly", "yes")

# FastStream publishes alike in both modes.
PUBLISHING_PEERS = tuple(name for name in PEERS if name != "faststream-batch")
PUBLISHERS = ("ours", "bare", *PUBLISHING_PEERS)


@cache
def _fill_and_drain(case: Case, redis_args: tuple[str, ...]) -> tuple[int, float, float]:
    """Cached, because one trial times both `publish_many` and the drain."""
    count = case.share(100_000)
    with Rig(case.contender, count, redis_args=redis_args) as rig:
        return count, rig.run("publish_many")["rate"], rig.drain()


def drain(case: Case, redis_args: tuple[str, ...] = ()) -> Figures:
    count, _, rate = _fill_and_drain(case, redis_args)
    return {RATE: rate, MESSAGES: count}


def publish_many(case: Case) -> Figures:
    count, rate, _ = _fill_and_drain(case, ())
    return {RATE: rate, MESSAGES: count}


def publish(case: Case, redis_args: tuple[str, ...] = ()) -> Figures:
    count = case.share(10_000, at_least=1500)
    with Rig(case.contender, count, redis_args=redis_args) as rig:
        rate = rig.run("publish")["rate"]
        rig.drain()
    return {RATE: rate, MESSAGES: count}


def drain_delayed(case: Case) -> Figures:
    # A round trip or two for each message leaves some with a few hundred a second.
    count = case.scaled(300) if case.contender in PUBLISHING_PEERS else case.share(50_000)
    with Rig(case.contender, count) as rig:
        rig.run("publish_many")
        url, round_trip = rig.start_delay()
        return {RATE: rig.drain(url=url), MESSAGES: count, ROUND_TRIP: round_trip}


def publish_delayed(case: Case) -> Figures:
    count = case.scaled(200)
    with Rig(case.contender, count) as rig:
        url, round_trip = rig.start_delay()
        rate = rig.run("publish", url=url)["rate"]
        rig.drain()
    return {RATE: rate, MESSAGES: count, ROUND_TRIP: round_trip}


def latency(case: Case, pace: int = 200, messages: int = 250) -> Figures:
    count = case.scaled(messages)
    with Rig(case.contender, 2 + count, pace=pace) as rig:
        rig.start_warm_consumer()
        sent = rig.run("publish_paced", first=1, count=1 + count)
        rig.await_arrivals()
    # Message 1 waited for the publisher to connect.
    delays = [(rig.ledger.times[n] - at) * 1000 for n, at in enumerate(sent[1:], 2)]
    return {
        MEDIAN: statistics.median(delays),
        "95th percentile, ms": statistics.quantiles(delays, n=20, method="inclusive")[-1],
        MESSAGES: count,
    }


MEASURES = (
    Measure(
        "drain",
        "Drain a backlog",
        drain,
        EVERYONE,
        (
            Target("Ratio to the bare loop", RATE, "≥", 1.3, ("bare",)),
            Target("Ratio to FastStream's batches", RATE, "≥", 2, ("faststream-batch",)),
            Target("Ratio to the fastest per-message peer", RATE, "≥", 20, PER_MESSAGE_PEERS),
        ),
    ),
    Measure(
        "publish",
        "Publish one at a time",
        publish,
        PUBLISHERS,
        (
            Target("Ratio to a bare XADD", RATE, "≥", 1, ("bare",)),
            Target("Ratio to the fastest peer", RATE, ">", 1, PUBLISHING_PEERS),
        ),
    ),
    Measure(
        "publish-many",
        "Publish in bulk",
        publish_many,
        PUBLISHERS,
        (Target("Ratio to pipelined XADDs", RATE, "≥", 1.5, ("bare",)),),
    ),
    Measure(
        "latency",
        "Publish to receiver at 200 a second",
        latency,
        EVERYONE,
        (
            Target("Ratio to the bare loop's median", MEDIAN, "≤", 2, ("bare",)),
            Target("Ratio to the quickest peer's median", MEDIAN, "<", 1, PEERS),
        ),
    ),
    Measure("drain-delay", "Drain with 1 ms of delay to Redis", drain_delayed, EVERYONE),
    Measure("publish-delay", "Publish with 1 ms of delay to Redis", publish_delayed, PUBLISHERS),
    Measure(
        "drain-aof", "Drain with appendonly yes", partial(drain, redis_args=APPEND_ONLY), EVERYONE
    ),
    Measure(
        "publish-aof",
        "Publish with appendonly yes",
        partial(publish, redis_args=APPEND_ONLY),
        PUBLISHERS,
    ),
)
