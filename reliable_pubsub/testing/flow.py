"""Runs receivers on the test's own thread, in the surroundings that a consumer gives them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from time import monotonic
from typing import Any

from django.db import connections

from ..consumer.failures.attempt import Attempt
from ..consumer.routes import Route
from ..consumer.running.batches import BatchParts
from ..consumer.running.callers import ThreadCaller
from ..consumer.running.dispatch import Dispatcher
from ..consumer.running.event_loop import wait_anywhere
from ..content.records import Delivery
from ..message import Message
from . import feeding, memory
from .agenda import Agenda

MOST_FOLLOW_UPS = 5000  # Besides ten for each message that the test has published.

_start_up = Context()


def note_start_up() -> None:
    """Receivers get the context variables of start-up, as in a consumer, and not the test's."""
    global _start_up
    _start_up = copy_context()


@contextmanager
def in_public_schema() -> Iterator[None]:
    """Leave the test's django-tenants tenant for a while, since a consumer starts with none."""
    found: list[Any] = list(connections.all())
    with ExitStack() as stack:
        for each in found:
            if hasattr(each, "set_schema_to_public"):
                stack.callback(each.set_tenant, each.tenant, each.include_public_schema)
                each.set_schema_to_public()
        yield


def run_attempt(dispatcher: Dispatcher, deliveries: list[Delivery]) -> Attempt:
    caller, attempt = ThreadCaller(_start_up, wait_anywhere), Attempt(deliveries)
    started_at = monotonic()
    caller.in_clean_context(dispatcher.run(attempt, caller), 0)
    for each in deliveries:
        each.started_at, each.took = started_at, monotonic() - started_at
    return attempt


def burst(found: Sequence[Route]) -> None:
    """Do the work of `run_consumer --burst` on the messages that the test has published."""
    Flow(found, raises=False).run()


class Flow:
    """Stands in for a consumer, on the test's own thread."""

    def __init__(self, found: Sequence[Route], raises: bool) -> None:
        self.store, self._raises = memory.BACKEND.store(), raises
        self.handled: dict[tuple[str, int], Message[Any]] = {}
        self._dispatchers = [Dispatcher(each) for each in found]
        feeding.publish_what_waits()
        self._limit = 11 * self.store.published + MOST_FOLLOW_UPS

    @in_public_schema()
    def run(self) -> None:
        """Take messages in the order of their publishing, and batches once nothing else is left."""
        dispatchers = self._dispatchers.copy()
        while True:
            feeding.publish_what_waits()
            offers = [(each, self._offer(each.route)) for each in dispatchers]
            if not (offers := [each for each in offers if each[1]]):
                return
            ready = {each.route.channel.name for each, _ in offers}
            offers = [each for each in offers if ready.isdisjoint(each[0].route.channel.yields_to)]
            dispatcher, deliveries = min(offers, key=_turn)
            if not self._handle(dispatcher, deliveries):
                dispatchers.remove(dispatcher)
            if self.store.published > self._limit:
                raise RuntimeError(
                    f"Receivers have published over {MOST_FOLLOW_UPS:,} follow-ups, the last for "
                    f"a message on {deliveries[0].channel!r}. The chain seems to be endless."
                )

    @in_public_schema()
    def advance(self, seconds: float) -> None:
        """Move time on, and run what falls due. The time that receivers take is not counted."""
        agenda = self.store.agenda = Agenda.for_present_settings(self.store.agenda)
        while seconds > 0:
            skipped = self.store.skip_to_next(min(seconds, agenda.until_next))
            seconds -= skipped
            self._limit += 11 * agenda.advance(skipped)
            self.run()

    def _offer(self, route: Route) -> list[Delivery]:
        return self.store.take(route.channel, route.group, (route.batching or [1])[0])

    def _handle(self, dispatcher: Dispatcher, deliveries: list[Delivery]) -> bool:
        """Return False if nothing on its route can succeed just now."""
        group = dispatcher.route.group
        for part in (batch := BatchParts(dispatcher, deliveries)):
            attempt = run_attempt(dispatcher, part)
            if not (attempt.errors or attempt.is_partial):
                self.store.finish(group, part)
                positions = [(each.channel, each.position) for each in part if not each.skipped]
                self.handled.update(zip(positions, attempt.messages, strict=True))
            elif not batch.try_in_halves(attempt):
                batch.take_blocked_by(attempt)
                failure = dispatcher.judge.verdict(attempt)
                self.store.fail(group, part[0], failure)
                if failure.announce:
                    _start_up.copy().run(failure.announce, True)
                if attempt.errors and self._raises:
                    raise attempt.errors[0].exception
            if attempt.stops_all:
                return False
        return True


def _turn(offer: tuple[Dispatcher, list[Delivery]]) -> tuple[bool, int]:
    return offer[0].route.batching is not None, offer[1][0].position
