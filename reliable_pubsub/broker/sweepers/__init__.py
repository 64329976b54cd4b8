"""Lets processes see that an outbox's sweeper lives, and wake it, without asking the database."""

from collections.abc import Collection
from typing import NamedTuple

from ...conf import get_config
from ...transport.client import get_client
from ...transport.command import Command
from ..scripts import FORMAT_VERSION, Script, milliseconds

_ANNOUNCE = Script("sweepers/announce")
_WAKE = Script("sweepers/wake")


class WakeUp(NamedTuple):
    channel: str  # Empty if a sweeper has resigned.
    timer_due: int  # In ms; or 0 if rows wait that their publisher won't send.


def announce(sweeper: str, seconds: float) -> None:
    get_client().call(_ANNOUNCE.on_keys([_key(sweeper)], ttl=milliseconds(seconds)))


def withdraw(sweeper: str) -> None:
    get_client().call(Command(_key(sweeper), ("DEL", _key(sweeper))))


def alive(sweepers: Collection[str]) -> set[str]:
    commands = [Command(_key(each), ("EXISTS", _key(each))) for each in sweepers]
    found = get_client().call_many(commands) if commands else []
    return {each for each, exists in zip(sweepers, found, strict=True) if exists}


def wake_name() -> str:
    return f"{get_config().prefix}:{FORMAT_VERSION}:sweepers"


def wake(wake_up: WakeUp, deadline: float = 0) -> None:
    text = f"{wake_up.timer_due} {wake_up.channel}"
    command = _WAKE.on_keys([wake_name()], name=wake_name(), text=text)
    get_client().call(command, deadline=deadline)


def read_wake_up(text: bytes) -> WakeUp:
    due, _, channel = text.decode(errors="replace").partition(" ")
    return WakeUp(channel, int(due) if due.isdecimal() else 0)


def _key(sweeper: str) -> str:
    return f"{wake_name()}:{sweeper}"
