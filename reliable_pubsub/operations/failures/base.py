"""Lists, groups and searches a group's messages that have failed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import ClassVar

from ...broker import dead, inspection, whereabouts
from ...conf import Channel
from ...content.records import Delivery
from ...exceptions import OperationError
from . import causes
from .search import Search

Batches = Iterable[list[Delivery]]


class FailedMessages(ABC):
    """Lists give each message without its body and headers; read() gives one whole."""

    state: ClassVar[str]
    noun: ClassVar[str]

    def __init__(self, channel: Channel, group: str) -> None:
        self.channel = channel
        self.group = group

    @staticmethod
    @abstractmethod
    def name_of(message: Delivery) -> str:
        """Name a message so that an action on it can reach no other."""

    def page(self, start: int, stop: int) -> list[Delivery]:
        return dead.page(self.channel, self.group, start, stop, self.state)

    def read(self, position: int, whole: bool = True) -> Delivery | None:
        found = whereabouts.locate(self.channel, self.group, [position], whole)
        return next((each.message for each in found if each.place.state == self.state), None)

    def all(self) -> Iterator[list[Delivery]]:
        return dead.batches(self.channel, self.group, self.state)

    def so_far(self, batches: Batches) -> Iterator[list[Delivery]]:
        """Leave out those that fail from now on, which nobody has seen."""
        [state] = inspection.states([self.channel])
        return self.up_to(batches, state.now)

    def up_to(self, batches: Batches, time: int) -> Iterator[list[Delivery]]:
        return _filter(batches, lambda message: message.record.failed_at <= time)

    def causes(self, total: int) -> list[causes.Cause]:
        return causes.summarize(dead.causes(self.channel, self.group, self.state), total)

    def matching(self, text: str = "", cause: str = "") -> Iterator[list[Delivery]]:
        batches = self.all()
        if cause:
            batches = _filter(batches, lambda message: causes.has(message, cause))
        if text:
            batches = _filter(batches, Search(self.channel, self.group, text).matches)
        return batches

    def named(self, names: Iterable[str]) -> Iterator[list[Delivery]]:
        for name in dict.fromkeys(names):
            message = self.read(int(name.partition("-")[0]), whole=False)
            if message and self.name_of(message) == name:
                yield [message]

    def with_ids(self, ids: Collection[str]) -> list[list[Delivery]]:
        wanted = set(ids)
        batches = list(_filter(self.all(), lambda message: message.id in wanted))
        missing = wanted - {message.id for batch in batches for message in batch}
        if missing:
            raise OperationError(
                f"{min(missing)!r} is no {self.noun} of {self.group!r} on {self.channel.name!r}. "
                "`pubsub show` says where it is."
            )
        return batches

    def _names(self, batch: list[Delivery]) -> list[str]:
        return [self.name_of(message) for message in batch]


def _filter(batches: Batches, keep: Callable[[Delivery], bool]) -> Iterator[list[Delivery]]:
    for batch in batches:
        kept = [each for each in batch if keep(each)]
        if kept:
            yield kept
