"""The one event loop on which async receivers run, started when first needed."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Coroutine, Sequence
from typing import Any

from asgiref.sync import async_to_sync

from ...runtime import forks, private
from .sync_calls import OrmThreads, OtherThreads


class EventLoop:
    def __init__(self, concurrency: int) -> None:
        self._others = OtherThreads(concurrency + 32, "pubsub-sync")
        self._lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._running: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="pubsub-async", daemon=True)

    def start(self, coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
        """Take many at once, since waking the loop costs more than a task does."""
        self._get().call_soon_threadsafe(self._create_tasks, coroutines)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Run on the loop, while the ORM calls come back to this thread and its transaction."""
        with private.async_to_sync_on(self._get()):
            return wait_anywhere(awaitable)

    def close(self) -> None:
        if self.loop:
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join(1)

    def _create_tasks(self, coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
        for task in map(asyncio.create_task, coroutines):
            # The loop refers to tasks only weakly, so a waiting one could be garbage-collected.
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def _get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                self.loop = asyncio.new_event_loop()
                self.loop.set_default_executor(self._others)
                private.send_orm_calls_to(OrmThreads(), self.loop)
                self._thread.start()
            return self.loop

    def _run(self) -> None:
        assert self.loop
        while True:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue  # From a receiver's own task. Whoever awaits that sees it too.
            return self.loop.close()


def wait_anywhere(awaitable: Awaitable[Any]) -> Any:
    async def run() -> Any:
        pid = forks.pid
        try:
            return await awaitable
        finally:
            if forks.pid != pid:
                forks.end_child(sys.exception())

    return async_to_sync(run)()
