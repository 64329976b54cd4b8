"""Frees expired leases, and trims."""

from collections.abc import Sequence

from ...conf import Channel, get_config
from ...transport.client import get_client
from ..inspection.servers import Server
from ..scripts import Script, milliseconds

_FREE = Script("upkeep/free")
_TRIM = Script("upkeep/trim")


def free(channel: Channel, group: str | None, dead_consumer: str | None = None) -> int:
    """Free the messages of expired leases, or of one consumer, in a group or all. Count them."""
    total = 0
    while True:
        count = get_client().call(_FREE.on(channel.name, group=group, consumer=dead_consumer))
        if count is None:
            return total
        total += count


def trim(channels: Sequence[tuple[Channel, Server]]) -> list[int | Exception]:
    """Trim a batch from each channel. A true result means that there is more."""
    return get_client().attempt(
        [
            _TRIM.on(
                channel.name,
                own_group=get_config().group,
                history=channel.history,
                history_ttl=milliseconds(channel.history_ttl),
                is_short_of_memory=server.short_of_memory,
            )
            for channel, server in channels
        ]
    )
