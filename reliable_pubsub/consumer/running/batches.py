"""Cuts a batch into the parts that can run together, and halves one that fails."""

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import chain

from ...content.bodies import events
from ...content.records import Delivery
from ..failures.attempt import Attempt
from . import middleware
from .dispatch import Dispatcher

Part = list[Delivery]


class BatchParts:
    """Iterating gives the next part to attempt. Each key's messages stay in order throughout."""

    def __init__(self, dispatcher: Dispatcher, deliveries: Part) -> None:
        self._judge = dispatcher.judge
        self._route = route = dispatcher.route
        self._plan = dispatcher.planner.plan()
        self._is_ordered = route.channel.ordering_key is not None
        self._has_class_senders = any(isinstance(each.sender, type) for each in route.receivers())
        self._middleware = middleware.configured()
        self._parts = deque(self._divide(deliveries))

    def __iter__(self) -> Iterator[Part]:
        while self._parts:
            part = self._parts.popleft()
            if (most := self._most_at_once(part)) < len(part):
                self._parts.appendleft(part[most:])
                part = part[:most]
            yield part

    def could_halve(self, failed: Attempt) -> bool:
        return len(failed.deliveries) > 1 and bool(failed.errors) and not failed.stops_all

    def try_in_halves(self, failed: Attempt) -> bool:
        """Return False if halving would not help. Then the failure is its first message's."""
        part = failed.deliveries
        if len(part) == 1 or failed.stops_all:
            return False
        middle = len(part) // 2
        self._parts.appendleft(part[middle:])
        self._parts.appendleft(part[:middle])
        return True

    def take_blocked_by(self, failed: Attempt) -> Part:
        """Take out what must not run, now that the attempt's first message has failed."""
        first, *others = failed.deliveries
        if failed.stops_all:
            return others + self.abandon()
        if self._is_ordered:
            return self._take_key(_key(first))
        return []

    def abandon(self) -> Part:
        """Take out all that has not run."""
        unrun = list(chain(*self._parts))
        self._parts.clear()
        return unrun

    def _most_at_once(self, part: Part) -> int:
        if any(self._judge.is_down(each.name) for each in self._route.receivers()):
            return 1
        first = part[0]
        return (first.record.report and first.report.part) or len(part)

    def _is_plain(self, delivery: Delivery) -> bool:
        has_history = delivery.record.report or delivery.is_behind
        return delivery.position > self._plan.plain_after and not has_history

    def _take_key(self, key: str) -> Part:
        taken = [each for each in chain(*self._parts) if _key(each) == key]
        remainders = [[each for each in part if _key(each) != key] for part in self._parts]
        self._parts = deque(part for part in remainders if part)
        return taken

    def _divide(self, deliveries: Part) -> list[Part]:
        """Put each message in the last part of its kind, unless order demands a later one."""
        # The log can't take an id twice at once, and a receiver would not expect it.
        has_repeats = len({each.id for each in deliveries}) < len(deliveries)
        is_mixed = self._has_class_senders or self._middleware or has_repeats
        if not is_mixed and all(map(self._is_plain, deliveries)):
            return [deliveries]
        parts: list[Part] = []
        last_of_kind: dict[Hashable, int] = {}  # These three hold indexes into `parts`.
        last_with_key: dict[str, int] = {}
        last_with_id: dict[str, int] = {}
        for delivery in deliveries:
            earliest = last_with_id.get(delivery.id, -1) + 1
            if self._is_ordered:
                earliest = max(earliest, last_with_key.get(_key(delivery), 0))
            kind = self._kind(delivery)
            # One that will be skipped can go along with any part.
            index = min(earliest, len(parts) - 1) if kind is None else last_of_kind.get(kind, -1)
            if index < earliest:
                index = len(parts)
                parts.append([])
                if kind is not None:
                    last_of_kind[kind] = index
            parts[index].append(delivery)
            last_with_key[_key(delivery)] = index
            last_with_id[delivery.id] = index
        return parts

    def _kind(self, delivery: Delivery) -> Hashable:
        """Return what the messages of a part have in common, or None if this one is skipped."""
        route = self._route
        try:
            listed = events.of(route.channel) if route.channel.events else None
            name = listed.name_of(delivery.body) if listed else ""
            event = listed.by_name.get(name) if listed else None
            if self._is_plain(delivery) and (event or not listed):
                receivers = route.receivers_of(event) if event else route.receivers()
            else:
                receivers, lacks = self._plan.assign(delivery, name)
                if lacks:
                    return delivery
            if not receivers:
                return None
            if delivery.is_behind or not all(each.batching for each in receivers):
                return delivery
            sender = event if self._has_class_senders else None
            size = delivery.report.part if delivery.record.report else 0
            names = [each.name for each in receivers]
            return sender, size, *names, middleware.batch_key(route, self._middleware, delivery)
        except Exception:
            # A kind of its own. Run alone, it fails with this error, or needs no batch key.
            return delivery


def _key(delivery: Delivery) -> str:
    return delivery.details.key or ""
