"""Tries each release as a canary, rolls that back, and then rolls it out."""

import json
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from tools.chaos import journal
from tools.chaos.checker.verdict import Verdict
from tools.chaos.deploys.checker import Effect, Owed, Published, check
from tools.chaos.deploys.releases import RELEASES
from tools.chaos.fleet import Worker, manage
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

SIDE_BY_SIDE = 1.0  # For how long two releases share the traffic.
DRAIN_TIMEOUT = 60


def run(seed: int, directory: Path) -> Verdict:
    directory.mkdir()
    with ExitStack() as stack:
        return _Run(seed, directory, stack).carry_out()


class _Run:
    def __init__(self, seed: int, directory: Path, stack: ExitStack) -> None:
        self._directory, self._stack = directory, stack
        self._database = directory / "shop.sqlite3"
        self._config: dict[str, Any] = {
            "settings": "tools.chaos.deploys.settings",
            "seed": seed,
            "release": len(RELEASES) - 1,
            "journal": str(directory / "commands"),
            "cache": stack.enter_context(RedisServer()).cache_settings(),
            "database": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": str(self._database),
                "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 20},
            },
        }
        self._query("PRAGMA journal_mode = WAL")
        self._query("CREATE TABLE effects (name, channel, id)")
        manage(self._config, "migrate")

    def carry_out(self) -> Verdict:
        web = self._worker("web", "publisher", ["tools.chaos.deploys.publish"])
        first, second, canary = (
            self._worker(name, "consumer", ["django", "run_consumer", f"--concurrency={places}"])
            for name, places in (("first", 1), ("second", 4), ("canary", 1))
        )
        for each in (first, second, web):
            self._start(each, 0)
        owed = [Owed(name) for name in RELEASES[0].receivers]
        for number, release in enumerate(RELEASES[1:], 1):
            if release.events != RELEASES[number - 1].events:
                self._replace(web, number)  # The web processes are ready before the consumers.
            added = release.receivers.keys() - {each.name for each in owed}
            # Rolling back a receiver of known types rightly leaves dead letters, on some channels.
            if all(release.receivers[name].event for name in added):
                self._start(canary, number)
                time.sleep(SIDE_BY_SIDE)
                self._stop(canary)
                time.sleep(SIDE_BY_SIDE)
            self._replace(first, number)
            for name in added:
                event = release.receivers[name].event
                owed.append(Owed(name, event, since=0 if event else time.monotonic()))
            time.sleep(SIDE_BY_SIDE)
            self._replace(second, number)
        self._stop(web)

        with suppress(TimeoutError):
            wait_for(lambda: not self._left_over(), DRAIN_TIMEOUT, interval=0.5)
        left = self._left_over()
        for each in (first, second):
            self._stop(each)
        verdict = check(self._published(), self._effects(), owed)
        return verdict | Verdict(problems=[f"Left after the deploys: {each}" for each in left])

    def _worker(self, name: str, role: str, arguments: list[str]) -> Worker:
        return Worker(name, role, arguments, self._config, self._directory, None)

    def _start(self, worker: Worker, release: int) -> None:
        worker.release = release
        worker.start()
        self._stack.callback(worker.process.kill)
        worker.wait_until_ready()

    def _stop(self, worker: Worker) -> None:
        worker.require_running()
        if code := worker.process.stop():
            raise RuntimeError(f"{worker.life} stopped with code {code}.")

    def _replace(self, worker: Worker, release: int) -> None:
        self._stop(worker)
        self._start(worker, release)

    def _left_over(self) -> list[str]:
        """By now every receiver is back in the service's group, so no other may be left."""
        rows = json.loads(manage(self._config, "pubsub", "status", "--json"))
        states = ("backlog", "in_flight", "retrying", "dead")
        return [
            f"{row['channel']} ({row['group']}): { {state: row[state] for state in states} }"
            for row in rows
            if row["group"] != "shop" or any(row[state] for state in states)
        ]

    def _published(self) -> list[Published]:
        return [Published(*fields) for fields in self._journalled("publisher")]

    def _effects(self) -> list[Effect]:
        rows = self._journalled("consumer") + self._query("SELECT * FROM effects")
        return [Effect(*fields) for fields in rows]

    def _journalled(self, role: str) -> list[Any]:
        lines = [line for path in self._directory.glob(f"*.{role}") for line in journal.read(path)]
        return [line[3:] for line in sorted(lines, key=lambda line: line[1])]

    def _query(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self._database)) as connection:
            return connection.execute(sql).fetchall()
