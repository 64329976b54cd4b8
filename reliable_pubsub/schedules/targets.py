"""What a tick does: it publishes a message, or enqueues a task."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..conf import Channel, get_config
from ..content.records import moment
from ..message import Outgoing
from ..publishing.publisher import publish_many


@dataclass(frozen=True)
class Publication:
    channel: Channel
    data: Any
    body: bytes

    runs_at_once = False

    def __str__(self) -> str:
        return f"channel {self.channel.name}"

    @property
    def content(self) -> bytes:
        return self.body

    def message(self, schedule: str, tick: int) -> Outgoing:
        # The id overrides an ID rule, which would take every tick for a copy of the first.
        time = moment(tick).isoformat(timespec="milliseconds")
        id = f"{get_config().group}:{schedule}:{time}"
        return Outgoing(self.data, id=id, headers={"schedule": schedule, "tick": time})


@dataclass(frozen=True)
class TaskCall:
    task: Any  # Of django.tasks, or of its backport.
    args: list[Any]
    kwargs: dict[str, Any]

    channel = None

    def __str__(self) -> str:
        return f"task {self.task.module_path}"

    @property
    def content(self) -> bytes:
        return json.dumps([self.args, self.kwargs]).encode()

    @property
    def runs_at_once(self) -> bool:
        """Tell whether enqueue() itself runs the task. Both libraries have such a class."""
        classes = type(self.task.get_backend()).__mro__
        return any(each.__name__ == "ImmediateBackend" for each in classes)


Target = Publication | TaskCall


def send(ticks: Iterable[tuple[Target, str, int]]) -> None:
    """Each tick is a target, its schedule's name, and its time in ms."""
    messages = defaultdict(list)
    for target, schedule, time in ticks:
        if isinstance(target, TaskCall):
            target.task.enqueue(*target.args, **target.kwargs)
        else:
            messages[target.channel.name].append(target.message(schedule, time))
    for channel, items in messages.items():
        publish_many(channel, items)
