"""Deals the faults one at a time: first behind Sentinel, and then on a lone server."""

import math
import random
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tools.chaos import journal
from tools.chaos.broadcast.checker import Heard, check
from tools.chaos.checker.verdict import Verdict
from tools.chaos.faults import REPLICA_LAG
from tools.chaos.fleet import Worker
from tools.testbed.redis_servers import RedisServer, SentinelSet
from tools.testbed.snapshots import replace_data, take_snapshot
from tools.testbed.waiting import wait_for

ROUNDS = 3
GAP = 1.2  # Seconds of traffic between two faults.
LONGEST_FREEZE = 2.0
CATCH_UP_TIMEOUT = 30

_ANYWHERE = ("freeze", "kill", "drop", "flush")
_ON_SENTINEL = (*_ANYWHERE, "failover", "switchover")
_ON_ONE_SERVER = (*_ANYWHERE, "hang", "restore")


def run(seed: int, scale: float, directory: Path) -> Verdict:
    rounds, verdict = math.ceil(ROUNDS * scale), Verdict()
    for name, make_redis, deck in (
        ("Sentinel", SentinelSet, _ON_SENTINEL),
        ("One server", lambda: RedisServer("--appendonly", "yes"), _ON_ONE_SERVER),
    ):
        with ExitStack() as stack:
            redis = stack.enter_context(make_redis())
            found = _Run(redis, seed, directory / name, stack).carry_out(deck, rounds)
        verdict |= Verdict(
            {f"{name}: {figure}": value for figure, value in found.figures.items()},
            [f"{name}: {problem}" for problem in found.problems],
        )
    return verdict


class _Run:
    def __init__(self, redis: Any, seed: int, directory: Path, stack: ExitStack) -> None:
        directory.mkdir()
        self._redis, self._directory, self._stack = redis, directory, stack
        self._random = random.Random(seed)
        self._losses: list[float] = []
        config = {"settings": "tools.chaos.broadcast.settings", "cache": redis.cache_settings()}
        self._publisher, *self._listeners = (
            Worker(role, "journal", ["tools.chaos.broadcast.worker", role], config, directory, None)
            for role in ("publish", "listen", "alisten")
        )

    def carry_out(self, deck: Sequence[str], rounds: int) -> Verdict:
        self._start(*self._listeners, self._publisher)
        plan = [kind for _ in range(rounds) for kind in self._random.sample(deck, len(deck))]
        for kind in plan:
            self._let_traffic_flow()
            self._strike(kind)
        self._let_traffic_flow()
        self._kill(self._publisher)
        with suppress(TimeoutError):
            wait_for(lambda: not self._judge().problems, CATCH_UP_TIMEOUT, interval=0.5)
        return Verdict({"Faults": len(plan)}) | self._judge()

    def _let_traffic_flow(self) -> None:
        published = self._publisher.journal.stat
        before = published().st_size
        wait_for(lambda: published().st_size > before, 60, "the publisher to go on")
        time.sleep(GAP)

    def _strike(self, kind: str) -> None:
        redis, listener = self._redis, self._random.choice(self._listeners)
        match kind:
            case "freeze":
                self._freeze(listener.process)
            case "hang":
                self._freeze(redis)
            case "kill":
                self._kill(listener)
                self._start(listener)
            case "drop":
                with redis.client() as client:
                    client.client_kill_filter(_type="pubsub")
                    client.client_kill_filter(_type="normal", skipme=True)
            case "flush":
                self._losses.append(time.monotonic())
                redis.flush()
            case "restore":
                self._restore_behind_every_back()
            case _:
                redis.failover(kill=kind == "failover", lag=REPLICA_LAG)
                redis.revive()

    def _freeze(self, target: Any) -> None:
        target.freeze()
        time.sleep(self._random.uniform(0, LONGEST_FREEZE))
        target.thaw()

    def _restore_behind_every_back(self) -> None:
        """The cursors are older than the snapshot, and no process lives to tell of the loss."""
        self._kill(*self._listeners)
        snapshot = take_snapshot(self._redis)
        self._let_traffic_flow()
        self._kill(self._publisher)
        self._losses.append(time.monotonic())
        replace_data(self._redis, snapshot)
        self._redis.start()
        self._start(self._publisher, *self._listeners)

    def _start(self, *workers: Worker) -> None:
        for worker in workers:
            worker.start()
            self._stack.callback(worker.process.kill)
            worker.wait_until_ready()

    def _kill(self, *workers: Worker) -> None:
        for worker in workers:
            worker.require_running()
            worker.kill()

    def _judge(self) -> Verdict:
        sent_at = [line[4] for line in journal.read_lives(self._directory, self._publisher.name)]
        return check(
            sent_at, {each.name: self._heard(each) for each in self._listeners}, self._losses
        )

    def _heard(self, listener: Worker) -> list[Heard]:
        listener.require_running()
        return [
            Heard(line[1], line[4] if line[0] == "heard" else None)
            for line in journal.read_lives(self._directory, listener.name)
            if line[0] != "began"
        ]
