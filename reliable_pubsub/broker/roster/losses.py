"""Leaves word that Redis came back empty, as a sweeper or a process that knew it can tell."""

from contextlib import suppress

from ...conf import Channel
from ...exceptions import BrokerError
from ...transport.client import get_client
from ..scripts import Script

_NOTE = Script("roster/note_loss")


def note(channel: Channel, deadline: float = 0, *, if_no_checkpoint: bool = False) -> None:
    with suppress(BrokerError):  # The caller has logged it, and has more urgent work.
        command = _NOTE.on(channel.name, if_no_checkpoint=if_no_checkpoint)
        get_client().call(command, deadline=deadline)
