"""Publishes what the feeds have, as the sweeper would. A test has none."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections

from ..broker import admission
from ..conf import Channel, environment, get_config
from ..outbox import feeds
from ..outbox.tables import databases
from ..publishing import direct, publisher
from ..publishing.batch import Batch

_serial = 0


def publish_what_waits() -> None:
    """Raise the first error that a sweeper would only log."""
    if environment.current().shares_database:
        return  # Outside a test, a capture would swallow other processes' changes.
    for channel in get_config().channels.values():
        for feed in feeds.serving(channel):
            for connection in _allowed_connections():
                if feed.due_query(connection):
                    _empty(feed, connection, channel)


def _allowed_connections() -> Iterator[Any]:
    for alias in databases.candidates():
        try:
            connections[alias].cursor().close()
        except (AssertionError, RuntimeError, SynchronousOnlyOperation):
            continue  # That is how Django and pytest-django keep a test from a database.
        yield connections[alias]


def _empty(feed: feeds.Feed, connection: Any, channel: Channel) -> None:
    global _serial
    while True:
        _serial = feeds.next_serial(_serial)
        portion = feed.read(connection, channel, _serial)
        portion.settle()
        runs = [(chunk, "") for chunk in admission.chunks(portion.entries)]
        batch = Batch(channel, portion.entries, runs, has_delays=False, using=connection.alias)
        if not publisher.takes_detour(get_config(), batch):
            direct.send(batch)
        for error in portion.errors:
            raise error
        if not portion.has_more:
            return
