"""Cuts a batch into the parts that can run together, and halves one that fails."""

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import chain

from ...content import events
from ...content.records import Delivery
from ..failures.attempt import Attempt
from . import middleware
from .dispatch import Dispatcher

Part = list[Delivery]


class Batch:
    """Iterating gives the next part to attempt. Each key's messages stay in order throughout."""

    def __init__(self, dispatcher: Dispatcher, deliveries: Part) -> None:
        self._judge, self._route = dispatcher.judge, dispatcher.route
        self._is_ordered = self._route.channel.ordering_key is not None
        self._middleware = middleware.projects()
        self._parts = deque(self._divide(deliveries))

    def __iter__(self) -> Iterator[Part]:
        while self._parts:
            part = self._parts.popleft()
            if len(part) > 1 and any(self._judge.is_down(r.name) for r in self._route.receivers()):
                self._parts.appendleft(part[1:])  # A probe is one message.
                part = part[:1]
            yield part

    def failed(self, attempt: Attempt) -> Part | None:
        """Return None to try it in halves. Else its first has failed: return what must not run."""
        first, *others = part = attempt.deliveries
        if attempt.stops_all:
            return others + self.abandon()
        if others:
            self._parts.extendleft([part[len(part) // 2 :], part[: len(part) // 2]])
            return None
        if not self._is_ordered:
            return []
        key, parts = first.details.key or "", self._parts
        kept = ([each for each in part if (each.details.key or "") != key] for part in parts)
        self._parts = deque(filter(None, kept))
        return [each for each in chain(*parts) if (each.details.key or "") == key]

    def abandon(self) -> Part:
        """Return all that has not run."""
        parts, self._parts = self._parts, deque()
        return list(chain(*parts))

    def _divide(self, deliveries: Part) -> list[Part]:
        by_class = any(isinstance(each.sender, type) for each in self._route.receivers())
        # The log can't take an id twice at once, and a receiver would not expect it.
        has_repeats = len({each.id for each in deliveries}) < len(deliveries)
        if not (by_class or self._middleware or has_repeats):
            return [deliveries]
        parts: list[Part] = []
        latest: dict[Hashable, int] = {}  # For each kind of message, the last part that takes it.
        not_before: dict[tuple[str, str], int] = {}
        for each in deliveries:
            key, id_ = ("key", each.details.key or ""), ("id", each.id)
            least = max(not_before.get(key, 0) * self._is_ordered, not_before.get(id_, 0))
            kind = self._kind(each, by_class)
            # One that will be skipped can go along with any part.
            index = latest.get(kind, -1) if kind is not None else min(least, len(parts) - 1)
            if index < least:
                index = len(parts)
                parts.append([])
                latest.update({} if kind is None else {kind: index})
            parts[index].append(each)
            not_before[key], not_before[id_] = index, index + 1
        return parts

    def _kind(self, delivery: Delivery, by_class: bool) -> Hashable:
        route, cls = self._route, None
        try:
            if route.channel.events:
                cls = events.of(route.channel).class_of(delivery.body)
                if not route.receivers_of(cls):
                    return None
            return by_class and cls, middleware.batch_key(route, self._middleware, delivery)
        except Exception:
            return delivery  # Alone, it meets the error itself, or has no need of a key.
