"""Back ends of django.tasks, each with default settings and one worker process."""

from typing import Any

from django.core.management import call_command, execute_from_command_line
from django.tasks import task

from tools.benchmarks.contenders.base import Contender
from tools.benchmarks.contenders.django import set_up_django
from tools.benchmarks.job import GROUP, Job
from tools.benchmarks.ledger import Record
from tools.benchmarks.workload import Data

# A worker finds a task by its dotted path, and a task can't be made before Django is set up.
handle: Any = None
_record: Record


def _handle(data: Data) -> int:
    _record(data)
    return len(data)


async def _handle_on_loop(data: Data) -> int:
    return _handle(data)


class _Backend(Contender):
    function: Any = staticmethod(_handle)
    worker: tuple[str, ...]

    def __init__(self, job: Job) -> None:
        global handle
        super().__init__(job)
        set_up_django(job, **self.settings())
        self.function.__name__ = self.function.__qualname__ = "handle"
        handle = task(self.function)

    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def prepare(self) -> None:
        call_command("migrate", verbosity=0)

    def publish_each(self, batch: list[Data]) -> None:
        for data in batch:
            handle.enqueue(data)

    def consume(self, record: Record) -> None:
        global _record
        _record = record
        execute_from_command_line(["manage.py", *self.worker])


class Ours(_Backend):
    """It keeps every task's result."""

    worker = ("run_consumer",)

    def settings(self) -> dict[str, Any]:
        return {
            "INSTALLED_APPS": ["reliable_pubsub"],
            "CACHES": {
                "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
                "pubsub": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": self.job.url},
            },
            "RELIABLE_PUBSUB": {"GROUP": GROUP},
            "TASKS": {"default": {"BACKEND": "reliable_pubsub.tasks.TaskBackend"}},
        }


class VTasks(_Backend):
    """It keeps no results, and runs 20 tasks at a time."""

    worker = ("runworker",)

    def settings(self) -> dict[str, Any]:
        backend = "django_vtasks.backends.valkey.ValkeyTaskBackend"
        return {
            "INSTALLED_APPS": ["django_vtasks"],
            "TASKS": {"default": {"BACKEND": backend, "OPTIONS": {"BROKER_URL": self.job.url}}},
        }


class AsyncVTasks(VTasks):
    """Its worker is an event loop, so a task that is a coroutine spares it a thread."""

    function = staticmethod(_handle_on_loop)


class AsyncOurs(Ours):
    function = staticmethod(_handle_on_loop)


class Database(_Backend):
    worker = ("db_worker", "--no-startup-delay", "--verbosity=0")

    def settings(self) -> dict[str, Any]:
        return {
            "INSTALLED_APPS": ["django_tasks_db"],
            "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
        }
