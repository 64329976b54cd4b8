"""What takes a process's messages: Redis with its outbox, unless a layer above has a stand-in."""

from collections.abc import Callable
from typing import Protocol

from ..conf import Channel, Config
from ..content.timing import Cancellation
from . import cancelling, routing
from .cancelling import Cancelled
from .routing import Detour


class Backend(Protocol):
    def detour(self, channel: Channel, in_transaction: bool, has_delays: bool) -> Detour | None:
        """
        Choose the way for a call's messages. None means straight to Redis.

        It does no I/O, so that a coroutine can ask too.
        """

    def cancel(self, channel: Channel, cancellation: Cancellation) -> Cancelled:
        """Do the part of cancel() that needs the caller's database connections."""


class _Redis:
    detour = staticmethod(routing.detour)
    cancel = staticmethod(cancelling.begin)


REDIS: Backend = _Redis()

# At start-up, a layer above may put its own function here.
choose: Callable[[Config], Backend] = lambda config: REDIS  # noqa: E731
