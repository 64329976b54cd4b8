"""One command for Redis, with what it takes to route it and to send it again."""

from collections.abc import Callable
from typing import Any

import msgspec


class Command(msgspec.Struct, gc=False):
    key: str  # Chooses the server.
    args: tuple[Any, ...]
    source: str | None = None  # Sent instead of its hash to a server that doesn't know it.
    # The same work in a command for each key, for a sharding proxy that refuses them together.
    key_by_key: Callable[[], list[tuple[Any, ...]]] | None = None
    name: str = ""  # For the error, if it is refused.
    renewed: Callable[[], "Command"] | None = None  # Builds the resend, if that must differ.
