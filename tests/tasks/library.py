"""The library of tasks that this Django has, under one name. The tests' processes import it too."""

import django

if django.VERSION >= (6, 0):
    from django.tasks import TaskResult, TaskResultStatus, signals, task, task_backends
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
else:
    from django_tasks import TaskResult, TaskResultStatus, signals, task, task_backends
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch

__all__ = [
    "BACKEND",
    "InvalidTask",
    "TaskResult",
    "TaskResultDoesNotExist",
    "TaskResultMismatch",
    "TaskResultStatus",
    "signals",
    "task",
    "task_backends",
]

BACKEND = "reliable_pubsub.tasks.TaskBackend"
