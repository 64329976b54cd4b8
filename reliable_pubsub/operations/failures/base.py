"""Lists, groups and searches a group's messages that have failed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import ClassVar

from ...broker import dead, whereabouts
from ...conf import Channel
from ...content.records import Delivery
from ...exceptions import OperationError
from .. import contents
from . import causes
from .search import Search
from .selection import Question, Selection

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

    @staticmethod
    @abstractmethod
    def time_of(message: Delivery) -> int:
        """Return the latest of the times in its name."""

    def page(self, start: int, stop: int) -> list[Delivery]:
        return dead.page(self.channel, self.group, start, stop, self.state)

    def read(self, position: int, whole: bool = True) -> Delivery | None:
        found = whereabouts.locate(self.channel, self.group, [position], whole)
        return next((each.message for each in found if each.place.state == self.state), None)

    def all(self) -> Iterator[list[Delivery]]:
        return dead.batches(self.channel, self.group, self.state)

    def question(self, batches: Batches) -> Question:
        return Question.about(chain.from_iterable(batches), self.time_of)

    def selected(self, selection: Selection) -> Iterator[list[Delivery]]:
        def is_selected(message: Delivery) -> bool:
            return message.position in positions and self.time_of(message) <= until

        positions, until = selection
        first, last = min(positions, default=1), max(positions, default=0)
        return _filter(dead.batches(self.channel, self.group, self.state, first, last), is_selected)

    def causes(self, total: int) -> list[causes.Cause]:
        return causes.summarize(dead.causes(self.channel, self.group, self.state), total)

    def matching(self, text: str = "", cause: str = "") -> Iterator[list[Delivery]]:
        """A text that is some message's whole id, or its "field=value", matches no other."""

        def candidates() -> Iterator[list[Delivery]]:
            return _filter(self.all(), lambda each: not cause or each.record.cause in names)

        stored = dead.causes(self.channel, self.group, self.state) if cause else []
        names = causes.stored_names(stored, cause)
        if not text:
            yield from candidates()
        elif exact := list(_filter(candidates(), lambda each: each.id.strip() == text)):
            yield from exact
        elif positions := self._positions_with(text):
            yield from _filter(candidates(), lambda each: each.position in positions)
        else:
            yield from _filter(candidates(), Search(self.channel, self.group, text).matches)

    def _positions_with(self, text: str) -> set[int]:
        wanted = contents.parse(text)
        found = contents.in_redis(self.channel, [self.group], wanted) if wanted else ()
        return {each.position for each in found}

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

    def discard(self, batch: list[Delivery], by: str = "") -> int:
        """Return how many were still there to delete."""
        return dead.discard(self.channel, self.group, self._names(batch), by, self.state)

    def _names(self, batch: list[Delivery]) -> list[str]:
        return [self.name_of(message) for message in batch]


def _filter(batches: Batches, keep: Callable[[Delivery], bool]) -> Iterator[list[Delivery]]:
    for batch in batches:
        kept = [each for each in batch if keep(each)]
        if kept:
            yield kept
