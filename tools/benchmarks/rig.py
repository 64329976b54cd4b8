"""The servers and processes of one trial."""

import json
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import psutil
import redis

from tools.benchmarks.job import TURNS, Job
from tools.benchmarks.ledger import Ledger
from tools.testbed.ports import HOST, free_port
from tools.testbed.processes import Process
from tools.testbed.redis_servers import RedisServer
from tools.testbed.waiting import wait_for

PATIENCE = 30  # Seconds without progress before a trial fails.
SLOWLOG_MICROSECONDS = 200

_ROOT = Path(__file__).parents[2]
# These would override a contender's settings, and could send it to someone's real Redis.
_FOREIGN_SETTINGS = ("CELERY_", "DJANGO_", "DRAMATIQ_")


class Child(Process):
    """One of this package's modules, run as a program."""

    def __init__(self, log: Path, module: str, *arguments: str) -> None:
        self._log = log
        env = {k: v for k, v in os.environ.items() if not k.upper().startswith(_FOREIGN_SETTINGS)}
        command = [sys.executable, "-u", "-m", f"tools.benchmarks.{module}", *arguments]
        super().__init__(command, log, cwd=_ROOT, env=env)

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self) -> RuntimeError:
        return RuntimeError(f"A worker exited with {self.exit_code}:\n{self.output()[-3000:]}")

    def check_running(self) -> None:
        if self.exit_code is not None:
            raise self.failure()

    def await_frozen(self) -> None:
        def frozen() -> bool:
            self.check_running()
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)

        wait_for(frozen, 10 * PATIENCE, "the end of a turn", interval=0.02)

    def await_ready(self) -> None:
        def ready() -> bool:
            self.check_running()
            return "\nReady" in f"\n{self.output()}"

        wait_for(ready, PATIENCE, "a line that starts with Ready")


class Rig:
    """Leaving the `with` block checks that the first `messages` messages arrived once each.

    Keyword arguments, here and on the methods, are fields of `Job`.
    """

    def __init__(
        self,
        contender: str,
        messages: int,
        *,
        redis_args: tuple[str, ...] = (),
        withheld: int = 0,
        **fields: Any,
    ) -> None:
        """`withheld` more messages, numbered after the rest, may be sent but must not arrive."""
        self.messages = messages
        self._consumers: list[Child] = []
        self._serials = count()
        with ExitStack() as stack:
            self.server = stack.enter_context(
                RedisServer(
                    *("--slowlog-log-slower-than", str(SLOWLOG_MICROSECONDS)),
                    *("--slowlog-max-len", "1000000", *redis_args),
                )
            )
            self.redis = stack.enter_context(self.server.client())
            ledger = self._new_file()
            self.ledger = Ledger.create(ledger, messages + withheld)
            sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self._new_file())}
            job = Job(contender, self.server.url, str(ledger), sqlite, count=messages)
            self._job = replace(job, **fields)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if exc_type is None:
            self.ledger.check(self.messages)

    def run(self, action: str, **fields: Any) -> Any:
        """Run one of the worker's actions to its end, and return its result."""
        result = self._new_file()
        return self._result_of(self._start_worker(action, result, fields), result)

    def run_in_turns(self, action: str) -> Generator[None, None, Any]:
        """Run an action that freezes itself around each of its turns, and yield while it is so."""
        result = self._new_file()
        worker = self._start_worker(action, result, {})
        for _ in range(1 + TURNS):
            worker.await_frozen()
            yield
            worker.thaw()
        return self._result_of(worker, result)

    def _result_of(self, worker: Child, result: Path) -> Any:
        wait_for(lambda: worker.exit_code is not None, 10 * PATIENCE, "a worker to end")
        if worker.exit_code:
            raise worker.failure()
        return json.loads(result.read_text())

    def start_consumer(self, **fields: Any) -> Child:
        self._consumers.append(self._start_worker("consume", self._new_file(), fields))
        return self._consumers[-1]

    @contextmanager
    def consumers_frozen(self) -> Iterator[None]:
        for consumer in self._consumers:
            consumer.freeze()
        yield
        for consumer in self._consumers:
            consumer.thaw()

    def start_timed_consumer(self) -> float:
        """Start a consumer, and return when it connected: after its imports, before any work."""
        before = self._connections_made()
        consumer = self.start_consumer()
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            consumer.check_running()
            asked = time.monotonic()
            if self._connections_made() > before:
                return asked
            time.sleep(0.001)
        raise TimeoutError("The consumer never connected.")

    def start_warm_consumer(self, **publisher: Any) -> Child:
        """Start a consumer and send it message 0, whose arrival shows that it is listening."""
        self.run("publish", count=1, **publisher)
        consumer = self.start_consumer()
        self.await_arrivals(1)
        return consumer

    def drain(self, **fields: Any) -> float:
        """Consume the backlog, and return messages a second."""
        self.start_consumer(**fields)
        self.await_arrivals()
        return self.ledger.rate(self.messages)

    def await_arrivals(
        self, stop: int | None = None, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        """Wait for every message numbered below `stop`, calling `meanwhile` every 10 ms."""
        stop = stop or self.messages
        reached, progressed = 0, time.monotonic()
        while reached < stop:
            time.sleep(0.01)
            for consumer in self._consumers:
                consumer.check_running()
            meanwhile()
            if (missing := self.ledger.first_missing(reached, stop)) > reached:
                reached, progressed = missing, time.monotonic()
            elif time.monotonic() - progressed > PATIENCE:
                output = "".join(consumer.output()[-3000:] for consumer in self._consumers)
                raise TimeoutError(f"Message {missing:,} of {stop:,} never arrived.\n{output}")

    def start_delay(self) -> tuple[str, float]:
        """Return the URL of a slower way to Redis, and the milliseconds a `PING` takes on it."""
        port = free_port()
        self._start("delay", str(port), str(self.server.port)).await_ready()
        with redis.Redis(HOST, port) as client:
            round_trip = statistics.median(timeit.repeat(client.ping, number=1, repeat=51))
        return f"redis://{HOST}:{port}/0", round_trip * 1000

    def longest_script(self) -> float:
        """Return the milliseconds of the longest since the last call, or the log's threshold."""
        entries = self.redis.slowlog_get(-1)
        self.redis.slowlog_reset()
        scripts = (e for e in entries if e["command"].upper().startswith((b"EVAL", b"FCALL")))
        return max((e["duration"] for e in scripts), default=SLOWLOG_MICROSECONDS) / 1000

    def _connections_made(self) -> int:
        return int(self.redis.info("stats")["total_connections_received"])

    def _start_worker(self, action: str, result: Path, fields: dict[str, Any]) -> Child:
        job = json.dumps(asdict(replace(self._job, **fields)))
        return self._start("worker", action, job, str(result))

    def _start(self, module: str, *arguments: str) -> Child:
        child = Child(self._new_file(), module, *arguments)
        self._stack.callback(child.kill)
        return child

    def _new_file(self) -> Path:
        return self.server.directory / f"bench-{next(self._serials)}"
