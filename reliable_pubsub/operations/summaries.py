"""Lets a layer above add a table of its own to `pubsub status` and to the admin's dashboard."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..conf import Channel, get_config


class Summary(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # They may hold users' text, unescaped.


SUMMARISERS: list[Callable[[Sequence[Channel]], Summary]] = []


def summaries(*channel_names: str) -> list[Summary]:
    """Return those that have something to say about the named channels, or about all."""
    channels = get_config().select(*channel_names)
    return [found for summarise in SUMMARISERS if (found := summarise(channels)).rows]
