"""Carries out a plan of faults, and records when each one held."""

import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from tools.chaos import sweepers
from tools.chaos.bad_day import BadDay
from tools.chaos.fleet import Worker
from tools.chaos.history import POSTGRES, REDIS, SWEEPER, Fault
from tools.chaos.scenarios import LEASE, STALL, Step
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisServer, SentinelSet
from tools.testbed.snapshots import NO_DATA, replace_data, take_snapshot
from tools.testbed.waiting import wait_for

# On loopback a replica is never behind, which would hide a publisher that doesn't wait for it.
REPLICA_LAG = 0.3
# How long traffic goes on after a snapshot, or after a replica is cut off, before it is lost.
DOOMED_TRAFFIC = 2.0
# How long an absent group is down on either side of its fault.
ABSENCE = 1.5
# The longest that a sweeper is kept down, in wait for another to take its seat.
SWEEPER_OUT = 3 * LEASE


class Injector:
    """Faults on different targets overlap. The sleeps here are the faults' own durations."""

    def __init__(
        self,
        workers: list[Worker],
        servers: dict[str, Any],
        bad_day: BadDay,
        keys: list[bytes],
        seed: int,
    ) -> None:
        """`servers` maps "redis" and "postgres" to theirs; `keys` pick a Cluster's shards."""
        self.faults: list[Fault] = []
        self._workers = {worker.name: worker for worker in workers}
        self._servers = servers
        self._bad_day = bad_day
        self._keys = keys
        self._random = random.Random(seed)
        self._oldest_snapshot = NO_DATA

    def carry_out(self, plan: list[Step]) -> None:
        if any(step.kind == "restore-oldest" for step in plan):
            self._oldest_snapshot = take_snapshot(self._servers[REDIS])
        latest: dict[str, Future[None]] = {}
        with ThreadPoolExecutor(len({step.target for step in plan})) as pool:
            for step in plan:
                if step.target == SWEEPER:
                    self._strike_sweeper(step, latest)
                    continue
                targets = [step.target, *(worker.name for worker in self._also_struck(step))]
                for target in latest.keys() & targets:
                    latest[target].result()
                latest |= dict.fromkeys(targets, pool.submit(self._strike, step))
                time.sleep(step.gap)
        for future in latest.values():
            future.result()

    @contextmanager
    def _recording(self, kind: str, target: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.faults.append(Fault(kind, target, start, time.monotonic()))

    def _also_struck(self, step: Step) -> list[Worker]:
        return [
            worker
            for name, worker in self._workers.items()
            if step.kind == "partition" or name.split("-")[0] == step.absent_group
        ]

    def _strike(self, step: Step) -> None:
        if step.target in self._workers:
            self._strike_worker(step)
        elif step.kind in BadDay.KINDS:
            self.faults.append(self._bad_day.strike(step))
        elif step.absent_group:
            with _down(self._also_struck(step)):
                self._strike_server(step)
        else:
            self._strike_server(step)

    def _strike_worker(self, step: Step) -> None:
        worker = self._workers[step.target]
        worker.require_running()
        if step.mid_handler:
            _wait_until_stalled(worker)
        else:
            _wait_until_busy(worker)
        with self._recording(step.kind, worker.life):
            undo = _harm(worker, step)
            if undo:
                time.sleep(step.duration)
        if undo:
            undo()
        if step.kind in ("kill", "stop", "upgrade"):
            worker.release += step.kind == "upgrade"
            worker.start()
            worker.wait_until_ready()

    def _strike_sweeper(self, step: Step, latest: dict[str, Future[None]]) -> None:
        """No other fault begins meanwhile, so that the takeover can be timed."""
        postgres = self._servers[POSTGRES]

        def unharmed_sweeper() -> sweepers.Sweeper | None:
            found = sweepers.find(postgres)
            harmed = {name for name, future in latest.items() if not future.done()}
            return found if found and found.life.partition(".")[0] not in harmed else None

        sweeper = wait_for(unharmed_sweeper, 60, "a sweeper")
        worker = self._workers[sweeper.life.partition(".")[0]]
        sweepers.await_transaction(postgres, sweeper, 1)
        with self._recording(step.kind, SWEEPER), suppress(TimeoutError):
            thaw = _harm(worker, step)
            wait_for(lambda: sweepers.is_replaced(postgres, sweeper), SWEEPER_OUT)
        if thaw:
            time.sleep(step.duration)  # Its successor works on, so it wakes to a changed table.
            thaw()
        else:
            worker.start()
            worker.wait_until_ready()

    def _strike_server(self, step: Step) -> None:
        server = self._servers[step.target]
        key = self._random.choice(self._keys)
        with self._recording(step.kind, step.target):
            match step.kind:
                case "crash":
                    server.kill()
                    time.sleep(step.duration)
                    server.start()
                case "hang":
                    server.freeze()
                    time.sleep(step.duration)
                    server.thaw()
                case "flush":
                    server.flush()
                case "wipe" | "restore" | "restore-oldest":
                    self._lose_data(server, step)
                case "partition":
                    _partition(self._also_struck(step), step.duration)
                case _:
                    _change_primary(server, step, key)
        if step.kind.startswith("failover"):
            server.revive()

    def _lose_data(self, server: RedisServer, step: Step) -> None:
        snapshot = self._oldest_snapshot if step.kind == "restore-oldest" else NO_DATA
        if step.kind == "restore":
            snapshot = take_snapshot(server)
            time.sleep(DOOMED_TRAFFIC)
        replace_data(server, snapshot)
        time.sleep(step.duration)
        server.start()


def _harm(worker: Worker, step: Step) -> Callable[[], None] | None:
    """Start a fault. If it is one that lasts, return what ends it."""
    match step.kind, worker.proxy:
        case "kill", _:
            worker.kill()
        case "stop" | "upgrade", _:
            if code := worker.process.stop():
                raise RuntimeError(f"{worker.life} exited with code {code} on SIGTERM.")
        case "freeze", _:
            worker.process.freeze()
            return worker.process.thaw
        case "drop", proxy if proxy:
            proxy.drop()
        case "lose-reply", proxy if proxy:
            _lose_a_reply(proxy, worker)
        case "silence", proxy if proxy:
            proxy.silence()
            return proxy.resume
        case "silence-existing", proxy if proxy:
            proxy.silence_existing()
            return proxy.resume
        case _:
            raise ValueError(f"Can't carry out {step}.")
    return None


def _change_primary(server: Any, step: Step, key: bytes) -> None:
    """Have another server take the key's writes."""
    match step.kind:
        case "failover-cut-off":
            _fail_over_to_a_cut_off_replica(server)
        case "failover-frozen":
            _fail_over_from_a_frozen_primary(server)
        case "failover":
            server.failover(kill=True, key=key, lag=REPLICA_LAG)
        case "switchover":
            server.failover(kill=False, key=key)
            server.revive()  # Until it is a replica, the old primary still takes writes.
        case "migrate":
            server.migrate_slot(key)
        case _:
            raise ValueError(f"Can't carry out {step}.")


@contextmanager
def _down(workers: list[Worker]) -> Iterator[None]:
    """They miss messages that Redis then loses, and others that it takes without knowing them."""
    for worker in workers:
        worker.require_running()
        worker.kill()
    time.sleep(ABSENCE)
    yield
    time.sleep(ABSENCE)
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.wait_until_ready()


def _partition(workers: list[Worker], duration: float) -> None:
    """Cut them all off from Redis. They still reach the database."""
    proxies = [worker.proxy for worker in workers if worker.proxy]
    if len(proxies) < len(workers):
        raise ValueError("A partition needs a proxy for every worker.")
    for proxy in proxies:
        proxy.silence()
    time.sleep(duration)
    for proxy in proxies:
        proxy.resume()


def _fail_over_to_a_cut_off_replica(servers: SentinelSet) -> None:
    old = servers.primary()
    replicas: list[RedisServer] = [node for node in servers.nodes if node is not old]
    # With a wrong password a replica can't reconnect, but the sentinels still reach it.
    for replica in replicas:
        replica.command("CONFIG", "SET", "masterauth", "cut-off")
    old.command("CLIENT", "KILL", "TYPE", "replica")
    time.sleep(DOOMED_TRAFFIC)
    if old.online_replicas():
        raise RuntimeError("A replica that was to be cut off is online.")
    old.kill()
    for replica in replicas:
        replica.command("CONFIG", "SET", "masterauth", "")
    wait_for(lambda: servers.primary() is not old, 60, "a new primary")


def _fail_over_from_a_frozen_primary(servers: SentinelSet) -> None:
    """It wakes as a second primary, and loses what it takes until the sentinels demote it."""
    old = servers.primary()
    old.freeze()
    try:
        wait_for(lambda: servers.primary() is not old, 60, "a new primary")
    finally:
        old.thaw()


def _lose_a_reply(proxy: Proxy, worker: Worker) -> None:
    before = proxy.lost_replies
    proxy.lose_next_reply()
    wait_for(lambda: proxy.lost_replies > before, 60, f"{worker.life} to send")


def _wait_until_busy(worker: Worker) -> None:
    """A fault that meets an idle process proves little, so strike just as its journal grows."""
    size = worker.journal.stat().st_size
    with suppress(TimeoutError):
        wait_for(lambda: worker.journal.stat().st_size > size, 0.5, interval=0.001)


def _wait_until_stalled(worker: Worker) -> None:
    """Have a receiver stall in mid-batch. What finished before it must be acked meanwhile."""
    worker.stall.give()
    with suppress(TimeoutError):
        wait_for(lambda: not worker.stall.stands(), 1, interval=0.005)
        time.sleep(0.8 * STALL)
    worker.stall.take()
