"""The other ways in which messages are drained and published, each beside the bare loop."""

import statistics
from functools import partial
from typing import Any

from tools.benchmarks.job import CHANNEL, GROUP
from tools.benchmarks.measure import (
    LONGEST_SCRIPT,
    MESSAGES,
    RATE,
    Case,
    Figures,
    Measure,
    Target,
    script_target,
)
from tools.benchmarks.measures.speed import MEDIAN, ROUND_TRIP, latency
from tools.benchmarks.rig import Rig
from tools.testbed.ports import free_port

BOTH = ("ours", "bare")
TRIPS = "Round trips a call"
EVENTS = "tools.benchmarks.events"


def drain(case: Case, messages: int = 100_000, metrics: bool = False, **fields: Any) -> Figures:
    count = case.scaled(messages)
    with Rig(case.contender, count, metrics_port=free_port() if metrics else 0, **fields) as rig:
        rig.run("publish_many")
        rig.longest_script()
        return {RATE: rig.drain(), MESSAGES: count, LONGEST_SCRIPT: rig.longest_script()}


def publish(case: Case, action: str = "publish", messages: int = 10_000, **fields: Any) -> Figures:
    count = case.scaled(messages)
    with Rig(case.contender, count, **fields) as rig:
        rate = rig.run(action)["rate"]
        rig.drain()
    return {RATE: rate, MESSAGES: count}


def publish_with_gaps(case: Case, **fields: Any) -> Figures:
    count = case.scaled(20)
    with Rig(case.contender, count, pace=7, **fields) as rig:
        url, round_trip = rig.start_delay()
        took = statistics.median(rig.run("time_paced_calls", url=url)) * 1000
        rig.drain()
    return {MEDIAN: took, ROUND_TRIP: round_trip, TRIPS: took / round_trip}


def replay(case: Case) -> Figures:
    count = case.scaled(10_000)
    with Rig("ours", count) as rig:
        rig.run("publish_many")
        rejected = rig.run("time_command", command=["run_consumer", "--burst"], receiver="reject")
        command = ["pubsub", "dead", "replay", CHANNEL, "--all", "--group", GROUP]
        replayed = rig.run("time_command", command=command)
        return {
            "Replayed/s": count / replayed,
            "Drained/s afterwards": rig.drain(),
            "Rejected/s": count / rejected,
            LONGEST_SCRIPT: rig.longest_script(),
        }


def _measure(
    name: str, title: str, trial: Any, least: float | None = None, **fields: Any
) -> Measure:
    targets = (Target("Ratio to the bare loop", RATE, "≥", least, ("bare",)),) if least else ()
    return Measure(name, title, partial(trial, **fields), BOTH, targets, once=not targets)


_ONE_KEY: dict[str, Any] = {"options": {"ORDERING_KEY": ["key"]}, "key": 1}
_DELAYED_IN_REDIS: dict[str, Any] = {"options": {"OUTBOX": False}, "delay": 0.01}
_PLAIN = {"PLAIN_PUBSUB": True, "ID": ["n"]}
_EXTRAS: dict[str, tuple[str, dict[str, Any]]] = {
    "schema": ("with SCHEMA", {"real": True, "options": {"SCHEMA": f"{EVENTS}.Paid"}}),
    "events": ("with EVENTS", {"real": True, "options": {"EVENTS": [f"{EVENTS}.Paid"]}}),
    "middleware": ("with MIDDLEWARE", {"real": True, "middleware": [f"{EVENTS}.Tenant"]}),
    "tracing": ("with tracing", {"real": True, "traced": True, "messages": 10_000}),
    "large": ("of 100 kB", {"size": 100_000, "messages": 2000}),
    "huge": ("of 1 MB", {"size": 1_000_000, "messages": 200}),
}

MEASURES = (
    _measure("drain-one-key", "Drain, all on one ordering key", drain, 0.3, **_ONE_KEY),
    _measure("drain-async", "Drain into an async receiver", drain, 0.5, receiver="async_no_op"),
    _measure("drain-metrics", "Drain with --metrics-port", drain, 0.7, metrics=True),
    _measure("drain-real", "Drain real events", drain, 1.2, real=True),
    _measure("drain-threads", "Drain on 8 threads", drain, 0.7, concurrency=8),
    _measure(
        *("drain-coroutines", "Drain on 100 coroutines", drain, 0.5),
        receiver="async_no_op",
        concurrency=100,
    ),
    _measure("drain-batches", "Drain into a batch receiver", drain, receiver="batch"),
    _measure("drain-own-group", "Drain into a receiver's own group", drain, own_group="search"),
    Measure(
        "drain-due",
        "Drain delayed messages that are all due, with OUTBOX off",
        partial(drain, **_DELAYED_IN_REDIS),
        BOTH,
        (script_target(),),
    ),
    *(_measure(f"drain-{n}", f"Drain messages {t}", drain, **f) for n, (t, f) in _EXTRAS.items()),
    _measure("publish-real", "Publish real events", publish, 1, real=True),
    _measure(
        "publish-later", "Publish with a delay, with OUTBOX off", publish, **_DELAYED_IN_REDIS
    ),
    *(
        _measure(f"publish-{name}", f"Publish messages {title}", publish, **fields)
        for name, (title, fields) in _EXTRAS.items()
    ),
    _measure("apublish", "apublish(), one at a time", publish, 0.7, action="apublish", tasks=1),
    _measure("apublish-100", "apublish() from 100 tasks", publish, 3, action="apublish", tasks=100),
    Measure("publish-gaps", "Publish now and then, with 1 ms of delay", publish_with_gaps, BOTH),
    Measure(
        "publish-gaps-plain",
        "The same on a PLAIN_PUBSUB channel",
        partial(publish_with_gaps, options=_PLAIN),
        BOTH,
    ),
    Measure(
        "latency-quiet",
        "Publish to receiver at 50 a second",
        partial(latency, pace=50, messages=150),
        BOTH,
        (Target("Ratio to the bare loop's median", MEDIAN, "≤", 1.5, ("bare",)),),
    ),
    Measure(
        "replay",
        "Reject, replay and drain dead letters",
        replay,
        targets=(script_target(),),
        once=True,
    ),
)
