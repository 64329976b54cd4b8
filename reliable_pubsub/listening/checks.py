"""System checks for BROADCAST channels."""

from collections.abc import Iterator
from typing import Any

from django.core import checks

from .. import signals
from ..broker.constants import MESSAGES_PER_ADMISSION
from ..conf import Channel, Config, SettingsError, classes, get_config
from ..conf.environment import PRODUCTION, pinned

SHORTEST_USEFUL_TTL = 30.0  # A failover, or a web server's restart, can take this long.


@pinned(PRODUCTION)
def check_broadcasts(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        config = get_config()
    except SettingsError:
        return []  # The core's checks report it.
    channels = [each for each in config.channels.values() if each.broadcast]
    return [*_receivers(config), *(problem for each in channels for problem in _history(each))]


def _receivers(config: Config) -> Iterator[checks.CheckMessage]:
    for connection in (*signals.message_received.connections, *signals.batch_received.connections):
        sender = connection.sender
        channels = [each for each in config.select() if sender in (each.name, *each.events)]
        if channels and all(each.broadcast for each in channels):
            what = classes.label(sender) if isinstance(sender, type) else repr(sender)
            yield checks.Error(
                f"{signals.name_of(connection.function)} receives {what}, but channel "
                f"{channels[0].name!r} has BROADCAST, so no consumer would run it. Use listen(), "
                "or publish to an ordinary channel too.",
                id="reliable_pubsub.E030",
            )


def _history(channel: Channel) -> Iterator[checks.CheckMessage]:
    start = f"Channel {channel.name!r} has BROADCAST, and"
    if not (channel.history and channel.history_ttl):
        yield checks.Error(
            f"{start} a HISTORY or HISTORY_TTL of 0, so its listeners would miss every message.",
            id="reliable_pubsub.E031",
        )
    elif channel.history < MESSAGES_PER_ADMISSION:
        yield checks.Warning(
            f"{start} a HISTORY of {channel.history}. Up to {MESSAGES_PER_ADMISSION} messages "
            "arrive at once, so even a listener that keeps up can miss some.",
            id="reliable_pubsub.W030",
        )
    elif channel.history_ttl < SHORTEST_USEFUL_TTL:
        yield checks.Warning(
            f"{start} a HISTORY_TTL of {channel.history_ttl:g} s, so its listeners can miss "
            "messages in an ordinary restart or failover.",
            id="reliable_pubsub.W030",
        )
