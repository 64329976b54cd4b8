"""A `BROADCAST` channel beside channels_redis's Pub/Sub layer, with listeners in one process."""

import json
from contextlib import ExitStack

from tools.benchmarks.measure import MESSAGES, Case, Figures, Measure, Target
from tools.benchmarks.rig import PATIENCE, Child
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

LISTENERS = 1000
DELIVERIES = "Deliveries/s"
PROCESSOR_TIME = "Processor time per delivery, µs"


def burst(case: Case) -> Figures:
    count = case.scaled(2000)
    times = _run(case, count, pace=0)
    return {DELIVERIES: count * LISTENERS / (times["ended"] - times["started"]), MESSAGES: count}


def paced(case: Case) -> Figures:
    """Each message wakes every listener, so nothing is gained by reading several at once."""
    count = case.scaled(100)
    times = _run(case, count, pace=20)
    return {PROCESSOR_TIME: times["processor_time"] / count / LISTENERS * 1e6, MESSAGES: count}


def _run(case: Case, count: int, pace: int) -> dict[str, float]:
    with RedisServer() as server, ExitStack() as stack:

        def start(role: str, number: int) -> Child:
            arguments = role, case.contender, server.url, str(count), str(number)
            child = Child(server.directory / role, "fan_out", *arguments)
            stack.callback(child.kill)
            return child

        listening = start("listen", LISTENERS)
        listening.await_ready()
        return _result(start("publish", pace)) | _result(listening)


def _result(child: Child) -> dict[str, float]:
    wait_for(lambda: child.exit_code is not None, 4 * PATIENCE, "every message to arrive")
    if child.exit_code:
        raise child.failure()
    return dict(json.loads(child.output().rpartition("Result ")[2].splitlines()[0]))


MEASURES = (
    Measure(
        "listen",
        "Broadcast a burst to 1,000 async listeners",
        burst,
        ("ours", "channels"),
        (Target("Ratio to channels_redis", DELIVERIES, "≥", 2, ("channels",)),),
    ),
    Measure(
        "listen-paced",
        "Broadcast 20 messages a second to 1,000 async listeners",
        paced,
        ("ours", "channels"),
    ),
)
