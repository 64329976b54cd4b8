"""
The two libraries of tasks: Django's own, from 6.0, and its backport.

A project can use both at once, as one with Wagtail does. Each has its own classes and signals, and
a task is always served with those of the library that declared it.
"""

import logging
import sys
from functools import cache
from importlib import import_module
from typing import Any

import django

from ..runtime import private
from .frozen import unchecked

OWN, BACKPORT = "django.tasks", "django_tasks"


class Library:
    def __init__(self, package: str) -> None:
        base, exceptions = import_module(f"{package}.base"), import_module(f"{package}.exceptions")
        self.backends: Any = import_module(package).task_backends
        self.signals: Any = import_module(f"{package}.signals")
        self.Backend: Any = import_module(f"{package}.backends.base").BaseTaskBackend
        self.Task: Any = base.Task
        self.TaskContext: Any = base.TaskContext
        self.TaskError: Any = base.TaskError
        # Its arguments are JSON already, and checking them takes longer than a quick task runs.
        self.task_result = unchecked(base.TaskResult)
        self.Status: Any = base.TaskResultStatus
        self.normalize_json: Any = base.normalize_json
        self.DoesNotExist: type[Exception] = exceptions.TaskResultDoesNotExist
        self.InvalidTask: type[Exception] = getattr(
            exceptions, "InvalidTask" if package == OWN else "InvalidTaskError"
        )
        self._logger = logging.getLogger(package)

    def is_enqueuing_heard(self, sender: type) -> bool:
        """Tell whether `task_enqueued` can reach the project: by a receiver, or through the log."""
        receivers = private.receivers_of(self.signals.task_enqueued, sender)
        has_others = receivers != [getattr(self.signals, "log_task_enqueued", None)]
        return has_others or self._logger.isEnabledFor(logging.DEBUG)


_load = cache(Library)
_by_class: dict[type, Library] = {}


def main() -> Library:
    if django.VERSION >= (6, 0):
        return _load(OWN)
    try:
        return _load(BACKPORT)
    except ModuleNotFoundError as error:
        text = "before Django 6.0, tasks need their backport: pip install 'django-tasks>=0.12'"
        raise ImportError(text) from error


def in_use() -> list[Library]:
    """Return the main one last."""
    has_both = django.VERSION >= (6, 0) and f"{BACKPORT}.base" in sys.modules
    return [_load(BACKPORT), main()] if has_both else [main()]


def of(task: object) -> Library:
    if type(task) not in _by_class:
        _by_class[type(task)] = next(each for each in in_use() if isinstance(task, each.Task))
    return _by_class[type(task)]


def is_task(value: object) -> bool:
    # Not isinstance(), which would evaluate a lazy object.
    return any(issubclass(type(value), each.Task) for each in in_use())
