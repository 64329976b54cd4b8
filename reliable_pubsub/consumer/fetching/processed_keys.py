"""Sets the processed keys of plain Pub/Sub messages, by which an older consumer skips them."""

from collections.abc import Sequence

from ...broker import backup
from ...conf import Channel
from ...exceptions import BrokerError, Refused, Unavailable
from ...telemetry.log import Outage
from ...transport.command import Command
from .calls import CallPart

MAX_UNSET_KEYS = 2000


class ProcessedKeys:
    """Belongs to one exchanger, which sends these commands along with its calls."""

    def __init__(self) -> None:
        self._unset: dict[Channel, list[str]] = {}  # The handled ids that still lack their key.
        self._outage = Outage("Processed keys can't be set")

    def commands_for(self, call: Sequence[CallPart]) -> list[Command]:
        """Pass the replies to note_replies()."""
        for part in call:
            channel = part.lane.channel
            if channel.plain_pubsub and part.handled:
                self._unset.setdefault(channel, []).extend(each.id for each in part.handled)
        commands: list[Command] = []
        for channel, ids in self._unset.items():
            commands += backup.processed_key_commands(channel, ids)
        return commands

    def note_replies(self, replies: Sequence[object]) -> None:
        error = next((each for each in replies if isinstance(each, BrokerError)), None)
        if isinstance(error, Refused):
            self._outage.failed(error)
        elif error is None:
            self._outage.ended()
        if isinstance(error, Unavailable):
            # Try again with the next call. We don't rely on these keys, so they may not pile up.
            self._unset = {channel: ids[-MAX_UNSET_KEYS:] for channel, ids in self._unset.items()}
        else:
            self._unset = {}
