"""One run of a scenario: set up, break things, drain, judge."""

import json
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tools.chaos import dead_letters, ledger
from tools.chaos.bad_day import BadDay
from tools.chaos.checker.bank import check_bank
from tools.chaos.checker.batches import check_batches
from tools.chaos.checker.debouncing import check_debouncing
from tools.chaos.checker.delays import check_delays, check_reminders
from tools.chaos.checker.delivery import check_dead_letters, check_delivery
from tools.chaos.checker.order import check_order
from tools.chaos.checker.outages import check_outages
from tools.chaos.checker.pauses import check_pauses
from tools.chaos.checker.takeovers import check_takeovers
from tools.chaos.checker.verdict import Verdict
from tools.chaos.faults import Injector
from tools.chaos.fleet import Worker, manage
from tools.chaos.history import POSTGRES, REDIS, History, Item, read_due, read_items
from tools.chaos.scenarios import CONCURRENCY, LEASE, PAUSE, STALL, Scenario
from tools.testbed.databases import Postgres
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisCluster, RedisServer, SentinelSet
from tools.testbed.waiting import wait_for

DRAIN_TIMEOUT = 60
# How long the bank must stay drained, so that a late second copy has time to do its harm.
BANK_QUIET = 2 * LEASE


def run(scenario: Scenario, seed: int, directory: Path) -> Verdict:
    """Run the scenario, leaving its journals and logs in `directory`."""
    with ExitStack() as stack:
        return _Run(scenario, directory, stack).carry_out(seed)


class _Run:
    def __init__(self, scenario: Scenario, directory: Path, stack: ExitStack) -> None:
        self.scenario = scenario
        self.directory = directory
        self.stack = stack
        self.redis = _redis_for(scenario)
        stack.enter_context(self.redis)
        self.nodes = getattr(self.redis, "nodes", [self.redis])
        self.config: dict[str, Any] = {
            "cache": self.redis.cache_settings(),
            "nodes": [node.url for node in self.nodes],
            "channels": scenario.channels,
            # A margin for the time that publishers spend dead.
            "rate": 1.2 * scenario.messages / (scenario.faults * scenario.gap),
            "publishers": len(scenario.publishers),
        }
        self.postgres = stack.enter_context(Postgres()) if scenario.is_bank else None
        if self.postgres:
            self.config["database"] = self.postgres.create_database(ledger.DATABASE)
            ledger.create_tables(self.postgres)
            manage(self.config, "migrate")

    def carry_out(self, seed: int) -> Verdict:
        self.config["seed"] = seed
        consumers = self._start_consumers()
        publishers = [
            self._start(name, "publisher", ["tools.chaos.project.publish"])
            for name in self.scenario.publishers
        ]
        for publisher in publishers:
            publisher.wait_until_ready()

        servers = {REDIS: self.redis, POSTGRES: self.postgres}
        bad_day = BadDay(self.config, self.directory)
        injector = Injector(consumers + publishers, servers, bad_day, self._stream_keys(), seed)
        try:
            injector.carry_out(self.scenario.plan(seed))
        finally:
            self._save("faults", [asdict(fault) for fault in injector.faults])
            self._save("lives", {k: v for each in consumers for k, v in each.lives.items()})

        wait_for(lambda: self._published_enough(publishers), 120, "the publishers", interval=0.5)
        for publisher in publishers:
            publisher.kill()
        if "flush redis" in self.scenario.deck:
            self.redis.flush()  # Recovery must start by itself, with no new traffic to prompt it.
        drained = self._drain()
        for consumer in consumers:
            consumer.require_running()
            consumer.process.stop()
        self._save("dead", self._dead_letters())
        return drained | self._judge()

    def _save(self, name: str, content: object) -> None:
        (self.directory / f"{name}.json").write_text(json.dumps(content, indent=1))

    def _start_consumers(self) -> list[Worker]:
        consumers = []
        for name in self.scenario.consumers:
            group, index = name.split("-")
            arguments = ["django", "run_consumer", f"--concurrency={CONCURRENCY[int(index)]}"]
            own = [r for r in self.scenario.receivers if r.group.partition(".")[0] == group]
            consumers.append(self._start(name, "consumer", arguments, group=group, receivers=own))
        # Promise 1 covers a group from the moment that it is registered.
        for consumer in consumers:
            consumer.wait_until_ready()
        return consumers

    def _start(self, name: str, role: str, arguments: list[str], **config: Any) -> Worker:
        proxy = None
        if isinstance(self.redis, RedisServer):  # One each, so a fault can cut off one process.
            proxy = self.stack.enter_context(Proxy(self.nodes[0].port))
            config |= {
                "cache": self.config["cache"] | {"LOCATION": proxy.url},
                "nodes": [proxy.url],
            }
        worker = Worker(name, role, arguments, self.config | config, self.directory, proxy)
        worker.start()
        self.stack.callback(worker.kill)
        return worker

    def _stream_keys(self) -> list[bytes]:
        """Wait for all of them: a channel has no stream until its first message."""
        with self.redis.client() as client:

            def keys() -> list[bytes]:
                return sorted(set(client.scan_iter(count=10_000, _type="stream")))

            wait_for(lambda: len(keys()) == len(self.scenario.channels), 60, "the first messages")
            return keys()

    def _published_enough(self, publishers: list[Worker]) -> bool:
        for publisher in publishers:
            publisher.require_running()
        return len(read_items(self.directory, "accepted")) >= self.scenario.messages

    def _drain(self) -> Verdict:
        """Wait until the app says that it has nothing left. The checker won't take its word."""
        last_due = max(read_due(self.directory).values(), default=0)
        time.sleep(max(0, last_due + STALL - time.monotonic()))  # Cancelled or not.

        def drained() -> bool:
            if self._left_over():
                return False
            if not self.scenario.is_bank:
                return True
            time.sleep(BANK_QUIET)
            return not self._left_over()

        with suppress(TimeoutError):
            wait_for(drained, DRAIN_TIMEOUT, interval=0.5)
            return Verdict()
        return Verdict(problems=[f"Not drained in {DRAIN_TIMEOUT} s: {self._left_over()}"])

    def _left_over(self) -> dict[str, int]:
        # A wiped Redis has nothing left either, so the bank's own tables are asked first.
        if self.postgres:
            outstanding = ledger.read_reminders(self.postgres).outstanding(time.monotonic())
            outstanding |= ledger.read_books(self.postgres).outstanding()
            outstanding |= ledger.read_edits(self.postgres).outstanding()
            if outstanding:
                return outstanding
        with self.redis.client() as client:
            left = {
                f"{c} backup list": client.llen(f"msg_backup:{c}") for c in self.scenario.channels
            }
        for row in self._status():
            for state in ("outbox", "backlog", "in_flight", "retrying"):
                left[f"{row['channel']} {row['group']} {state}"] = row[state]
        return {name: count for name, count in left.items() if count}

    def _dead_letters(self) -> list[tuple[str, Item, str]]:
        return [
            letter
            for row in self._status()
            if row["dead"]
            for letter in dead_letters.read(self.config, row["channel"], row["group"])
        ]

    def _status(self) -> Any:
        return json.loads(manage(self.config, "pubsub", "status", "--json"))

    def _judge(self) -> Verdict:
        history = History.read(self.directory, LEASE, self.scenario.receivers)
        kinds = Counter(
            f"{fault.kind} {fault.target}" if fault.kind == "crash" else fault.kind
            for fault in history.faults
        )
        faults = Verdict(
            {"faults": kinds.total()} | {f"  {kind}": n for kind, n in sorted(kinds.items())}
        )
        if self.postgres:
            offered, accepted = (
                {str(item) for item in items if item.channel == "transfers"}
                for items in (history.offered, history.accepted)
            )
            books = ledger.read_books(self.postgres)
            verdict = faults | check_bank(books, offered, accepted)
            verdict |= check_reminders(ledger.read_reminders(self.postgres))
            verdict |= check_debouncing(ledger.read_edits(self.postgres))
            has_proxies = isinstance(self.redis, RedisServer)
            verdict |= check_takeovers(history, share_an_address=not has_proxies)
            return verdict | check_dead_letters(history) | check_batches(history)
        if not history.due.keys() & history.accepted:
            faults.problems.append("No delayed message was accepted, so none could be judged.")
        ordered = [c for c, options in self.scenario.channels.items() if "ORDERING_KEY" in options]
        verdict = faults | check_delivery(history) | check_order(history, ordered)
        verdict |= check_batches(history) | check_delays(history)
        return verdict | check_outages(history) | check_pauses(history, PAUSE)


def _redis_for(scenario: Scenario) -> RedisServer | SentinelSet | RedisCluster:
    if scenario.name.endswith("sentinel"):
        return SentinelSet(replicas=1)
    if scenario.name == "cluster":
        return RedisCluster(replicas=1)
    return RedisServer("--appendonly", "yes", "--appendfsync", "always")
