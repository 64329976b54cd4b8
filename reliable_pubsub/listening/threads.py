"""Starts this folder's threads, which serve one set of settings."""

import threading
from collections.abc import Callable
from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured

from ..conf import Channel, environment, get_config
from ..telemetry.tracing import untraced


def start(name: str, function: Callable[[], None]) -> None:
    origin = environment.current()

    def run() -> None:
        with environment.pinned(origin), untraced():
            function()

    threading.Thread(target=run, name=name, daemon=True).start()


def is_current(channel: Channel) -> bool:
    """Settings change in tests, and a thread that went on would then reach another Redis."""
    with suppress(ImproperlyConfigured):
        return get_config().channels.get(channel.name) is channel
    return False
