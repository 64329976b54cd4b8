"""Leaves word that Redis came back empty, which only a process that knew it before can tell."""

from contextlib import suppress

from ...conf import Channel
from ...exceptions import BrokerError
from ...transport.client import get_client
from ..scripts import Script

_NOTE = Script("roster/note_loss")


def note(channel: Channel, deadline: float = 0) -> None:
    with suppress(BrokerError):  # The caller has logged it, and has more urgent work.
        get_client().call(_NOTE.on(channel.name), deadline=deadline)
