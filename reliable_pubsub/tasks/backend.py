"""The class that TASKS names."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from django.core.exceptions import ImproperlyConfigured

from ..conf import Channel, Config, get_config
from ..content.identity import checked_id
from ..content.results import untried
from ..message import Outgoing
from ..operations import results
from ..publishing.asynchronous import prepare_on_loop
from ..publishing.publisher import hand_over
from ..publishing.sender import get_sender
from ..telemetry import tracing
from . import calls, declared, libraries, queues, task_results, uncommitted
from .running import Tasks

if TYPE_CHECKING:
    from django.tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = libraries.main().Backend


class _Prepared(msgspec.Struct):
    """A task that was valid under these settings."""

    task: Any
    config: Config
    library: libraries.Library
    channel: Channel


class TaskBackend(BaseTaskBackend):
    """Django makes one for each thread and async context, so making one is cheap."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True
    is_reliable_pubsub = True  # It tells subclasses too, with no need to import this module.

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._params = params
        self._prepared: dict[str, _Prepared] = {}  # The latest for each dotted path.

    @classmethod
    def functions(cls, alias: str) -> Tasks:
        return Tasks(cls, alias)

    @property
    def task_class(self) -> Any:  # type: ignore[override]
        return self._own_library().Task

    def validate_task(self, task: Any) -> None:
        """This runs while apps load, so it can't read RELIABLE_PUBSUB, which may import models."""
        library = libraries.of(task)
        library.Backend.validate_task(self, task)
        if task.priority and self._has_rate_limit(task.queue_name):
            raise library.InvalidTask(
                f"Queue {task.queue_name!r} has a RATE_LIMIT, so its tasks can have no priority."
            )
        declared.note(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        config = get_config()
        library, channel = self._prepare(task, config)
        fields, data = calls.new(task, args, kwargs, library)
        message = Outgoing(data, at=task.run_after)
        if tracing.enabled():
            with tracing.enqueuing(fields["task"], channel.name):
                batch = hand_over(config, channel, message)
        else:
            batch = hand_over(config, channel, message)
        [entry] = batch.entries
        if batch.awaits_commit_of:
            uncommitted.note(batch.awaits_commit_of, entry)
        result = task_results.enqueued(task, fields, self.alias, entry.id, library)
        library.signals.task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Spare the trip to the ORM's thread, unless the project's code or database has a part."""
        if type(self) is not TaskBackend or getattr(self.enqueue, "__func__", None) is not _ENQUEUE:
            return await super().aenqueue(task, args, kwargs)
        library, channel = self._prepare(task, get_config())
        fields, data = calls.new(task, args, kwargs, library)
        batch = prepare_on_loop(channel.name, Outgoing(data, at=task.run_after), None)
        if batch is None:
            return await super().aenqueue(task, args, kwargs)
        await get_sender().send(batch)
        result = task_results.enqueued(task, fields, self.alias, batch.ids[0], library)
        if library.is_enqueuing_heard(TaskBackend):
            await library.signals.task_enqueued.asend(TaskBackend, task_result=result)
        else:
            library.signals.task_enqueued.send(TaskBackend, task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        prefix = queues.prefix(self.alias, get_config().group)
        channels = [c for c in get_config().select() if c.functions and c.name.startswith(prefix)]
        try:
            result_id = checked_id(result_id)
        except ValueError:
            raise self._own_library().DoesNotExist(result_id) from None
        outcome = results.find(channels, result_id)
        if outcome is None and (body := uncommitted.body_of(result_id)):
            outcome = untried(body)
        if outcome is None:
            raise self._own_library().DoesNotExist(result_id)
        try:
            call = calls.read(outcome.result.body)
        except msgspec.DecodeError as error:
            raise self._own_library().DoesNotExist(f"{result_id} is not a task: {error}") from None
        task = declared.find(call.task)
        if task is None:
            text = f"{result_id} is of the task {call.task!r}, which this release lacks."
            raise self._own_library().DoesNotExist(text)
        return task_results.stored(task, call, self.alias, result_id, *outcome)

    def _prepare(self, task: Any, config: Config) -> tuple[libraries.Library, Channel]:
        """Validate the task and find its channel. Tasks are frozen, so once is enough."""
        known = self._prepared.get(task.module_path)
        if not (known and known.task is task and known.config is config):
            self.validate_task(task)
            library = libraries.of(task)
            if declared.find(task.module_path).func is not task.func:
                raise library.InvalidTask(
                    f"A consumer would run another function, which was declared later as "
                    f"{task.module_path!r}. Give each task a `def` and a name of its own."
                )
            known = _Prepared(task, config, library, self._channel_of(task, config))
            if type(self) is TaskBackend:  # A subclass may judge a task differently each time.
                self._prepared[task.module_path] = known
        return known.library, known.channel

    def _channel_of(self, task: Any, config: Config) -> Channel:
        queue = task.queue_name if self.queues else queues.DEFAULT
        name = queues.channel_name(self.alias, config.group, queue, queues.rank_of(task.priority))
        if name not in config.channels:
            raise ImproperlyConfigured(
                "Tasks can be enqueued only once the app 'reliable_pubsub' is ready. Is it in "
                "INSTALLED_APPS?"
            )
        return config.channels[name]

    def _has_rate_limit(self, queue: str) -> bool:
        """Each channel has a limit of its own, so such a queue must keep to one."""
        own = queues.listed(self._params).get(queue, {})
        options = [each for each in (own, self.options) if isinstance(each, dict)]
        return bool(next((each["RATE_LIMIT"] for each in options if "RATE_LIMIT" in each), None))

    def _own_library(self) -> libraries.Library:
        """Each library makes its own instances from TASKS, and doesn't tell them that it has."""
        *others, main = libraries.in_use()
        for each in others:
            if self.alias in each.backends and each.backends[self.alias] is self:
                return each
        return main


_ENQUEUE = TaskBackend.enqueue  # As it is before anyone patches it.
