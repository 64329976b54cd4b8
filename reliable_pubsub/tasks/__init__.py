"""
A back end for Django's tasks, and for their backport `django-tasks`.

Each queue is three channels, one for each rank of priority, and a task is a message that names its
function. The core runs and retries it as any other, and keeps its result.
docs/internals/design.md has the reasons.
"""

from typing import TYPE_CHECKING, Any

from .. import conf
from ..operations.health import FURTHER_JUDGES
from ..operations.summaries import SUMMARISERS
from . import health, queues, summary

if TYPE_CHECKING:
    from .backend import TaskBackend

__all__ = ["TaskBackend"]


def install() -> None:
    conf.add_channels("TASKS", queues.channels)
    if summary.failing_tasks not in SUMMARISERS:  # A test may have Django ready the apps again.
        SUMMARISERS.append(summary.failing_tasks)
        FURTHER_JUDGES.append(health.judge_removed_queues)


def __getattr__(name: str) -> Any:
    # A project that has no tasks may have no library for them either.
    if name == "TaskBackend":
        from .backend import TaskBackend

        return TaskBackend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
