"""The publishers that delay messages, and cancel, move or debounce some."""

import heapq
import random
import time
from abc import abstractmethod
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db import DatabaseError, InterfaceError, connection, transaction

from reliable_pubsub import Outgoing, PublishError, PublishUncertain, cancel, publish, publish_many
from tools.chaos.history import Item
from tools.chaos.journal import Journal
from tools.chaos.project.bank import execute
from tools.chaos.project.bodies import encode
from tools.chaos.project.publishers import RETRY_PAUSE, Publisher
from tools.chaos.project.settings import CHAOS
from tools.chaos.scenarios import DEBOUNCE

LONGEST_DELAY = 3.0
DOCUMENTS = 4


class Timer(Publisher):
    """Cancels a third of its messages, some just as they fall due."""

    channels = ("events", "ordered")
    sizes = (1, 1, 10)

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._journal = Journal(CHAOS["journal"])
        self._to_cancel: list[tuple[float, Item]] = []

    def send(self, items: list[Item]) -> bool:
        delay, now = self._random.uniform(0, LONGEST_DELAY), time.monotonic()
        at = datetime.now(UTC) + timedelta(seconds=delay)
        when: dict[str, Any] = self._random.choice([{"delay": delay}, {"at": at}])
        self._journal.write("due", now + delay, *items)
        outgoing = [Outgoing(encode(item), id=str(item), **when) for item in items]
        while not self._publish(items[0].channel, outgoing):
            time.sleep(RETRY_PAUSE)

        if is_doomed := self._random.random() < 1 / 3:
            for item in items:
                share = self._random.choice([self._random.random(), 1])
                heapq.heappush(self._to_cancel, (now + share * delay - 0.05, item))
        while self._to_cancel and self._to_cancel[0][0] <= time.monotonic():
            self._cancel(heapq.heappop(self._to_cancel)[1])
        # Those count as accepted once cancel() has said that it came too late.
        return not is_doomed

    def _publish(self, channel: str, outgoing: list[Outgoing]) -> bool:
        with suppress(PublishError):
            publish_many(channel, outgoing)
            return True
        return False

    def _cancel(self, item: Item) -> None:
        try:
            event = "cancelled" if cancel(item.channel, str(item)) else "accepted"
        except PublishUncertain:
            return
        except PublishError:
            event = "accepted"  # It says that nothing was cancelled.
        self._journal.write(event, item)


class _Reminder(NamedTuple):
    id: str  # Of its message. That stays when it is moved.
    moves: int
    due: float

    @property
    def name(self) -> str:
        return f"{self.id}#{self.moves}"


class _InTransactions(Publisher):
    """Publishes together with its own rows, and rolls a tenth of that back."""

    channels = ("reminders",)
    sizes = (1,)

    def send(self, items: list[Item]) -> bool:
        try:
            return self._work(str(items[0]))
        except (DatabaseError, InterfaceError):
            connection.close()
            time.sleep(RETRY_PAUSE)
            return False

    @abstractmethod
    def _work(self, id: str) -> bool: ...

    def _decide_to_commit(self) -> bool:
        commits = self._random.random() > 0.1
        transaction.set_rollback(not commits)
        return commits


class Clerk(_InTransactions):
    """Sets reminders, and cancels or moves them: in good time, as they fall due, and too late."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._to_change: list[tuple[float, _Reminder]] = []

    def _work(self, id: str) -> bool:
        while self._to_change and self._to_change[0][0] <= time.monotonic():
            self._change(heapq.heappop(self._to_change)[1])
        with transaction.atomic():
            reminder = self._set(id, moves=0)
            if self._random.random() < 0.1:
                self._cancel(reminder)
            commits = self._decide_to_commit()
        if commits:
            self._plan_a_change(reminder)
        return commits

    def _plan_a_change(self, reminder: _Reminder) -> None:
        if self._random.random() < 0.6:
            spread = self._random.choice([0.03, LONGEST_DELAY])
            when = reminder.due + self._random.uniform(-spread, spread / 3)
            heapq.heappush(self._to_change, (when, reminder))

    def _change(self, reminder: _Reminder) -> None:
        with transaction.atomic():
            self._cancel(reminder)
            is_moved = self._random.random() < 0.6
            changed = self._set(reminder.id, reminder.moves + 1) if is_moved else reminder
            commits = self._decide_to_commit()
        self._plan_a_change(changed if commits else reminder)

    def _set(self, id: str, moves: int) -> _Reminder:
        delay = self._random.uniform(0, 2 * LONGEST_DELAY)
        reminder = _Reminder(id, moves, time.monotonic() + delay)
        values = reminder.name, reminder.due, moves > 0
        execute("INSERT INTO reminders VALUES (%s, %s, false, %s)", *values)
        publish("reminders", {"id": id, "reminder": reminder.name}, id=id, delay=delay)
        return reminder

    def _cancel(self, reminder: _Reminder) -> None:
        """It must run only if its time has come, and cancel() says that it came too late."""
        if cancel("reminders", reminder.id) or time.monotonic() < reminder.due:
            execute("UPDATE reminders SET cancelled = true WHERE id = %s", reminder.name)


class Editor(_InTransactions):
    """Edits a few documents again and again, each under its debounce key."""

    def _work(self, id: str) -> bool:
        document, start = f"document-{self._random.randrange(DOCUMENTS)}", time.monotonic()
        with transaction.atomic():
            data = {"id": id, "document": document}
            timer = publish("reminders", data, delay=DEBOUNCE, debounce_key=document)
            values = id, document, timer, start, time.monotonic()
            execute("INSERT INTO edits VALUES (%s, %s, %s, %s, %s)", *values)
            return self._decide_to_commit()
