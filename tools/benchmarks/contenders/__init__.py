"""Who is measured. A contender's module is imported only in its own worker processes."""

import sys
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from tools.benchmarks.contenders.base import Contender

# `make bench` makes this environment beside the main one, from requirements-tasks.txt.
TASKS_PYTHON = Path(f"{sys.prefix.removesuffix('-tasks')}-tasks", "bin", "python")


@dataclass(frozen=True)
class Entry:
    label: str
    path: str
    share: float = 1  # Of a measure's messages: slow contenders get fewer.
    needs_django_6: bool = False  # It runs on TASKS_PYTHON.

    def load(self) -> type[Contender]:
        contender: type[Contender] = resolve_name(f"{__name__}.{self.path}")
        return contender


ENTRIES = {
    "ours": Entry("django-reliable-pubsub", "ours:Ours"),
    "bare": Entry("Bare loop", "bare:Bare"),
    "faststream-batch": Entry("FastStream, batches", "faststream:Batched", 0.25),
    "pattern": Entry("Backup-list pattern", "pattern:Pattern", 0.1),
    "faststream": Entry("FastStream, per message", "faststream:PerMessage", 0.04),
    "huey": Entry("Huey", "huey:Huey", 0.04),
    "dramatiq": Entry("Dramatiq", "dramatiq:Dramatiq", 0.04),
    "celery": Entry("Celery", "celery:Celery", 0.02),
    "procrastinate": Entry("Procrastinate", "procrastinate:Procrastinate", 0.1),
    "tasks-db": Entry("django-tasks-db", "tasks_db:TasksDb", 0.1),
    "vtasks": Entry("django-vtasks", ""),  # Its workers are below.
    "tasks on ours": Entry("", "tasks:Ours", needs_django_6=True),
    "tasks on vtasks": Entry("", "tasks:VTasks", needs_django_6=True),
    "tasks on tasks-db": Entry("", "tasks:Database", needs_django_6=True),
    "async tasks on ours": Entry("", "tasks:AsyncOurs", needs_django_6=True),
    "async tasks on vtasks": Entry("", "tasks:AsyncVTasks", needs_django_6=True),
    "channels": Entry("channels_redis, Pub/Sub layer", ""),  # It runs in fan_out.py.
    "on-commit": Entry("Bare XADD on commit", "django:OnCommit"),
    "transactions": Entry("One bare transaction a message", "django:Transactions"),
    "publish-many": Entry("publish_many()", "ours:Ours"),
    "listed": Entry("A model in MODELS", "changes:Listed"),
    "unlisted": Entry("A model that is not listed", "changes:Unlisted"),
    "scheduled": Entry("SCHEDULES", "schedules:Scheduled"),
    "timed": Entry("", "timed:Timed"),
    "idle-django": Entry("Idle Django", "django:Idle"),
}

PER_MESSAGE_PEERS = ("faststream", "huey", "dramatiq", "celery")
PEERS = ("faststream-batch", "pattern", *PER_MESSAGE_PEERS)
DATABASE_PEERS = ("procrastinate", "tasks-db")
EVERYONE = ("ours", "bare", *PEERS)
