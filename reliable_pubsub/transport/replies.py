"""Reads Redis's replies, and turns its error replies into exceptions that name the cause."""

import re
from typing import Any

import hiredis

from ..exceptions import BrokerError, Refused, Unavailable

VERSION_NEEDED = "It takes Redis 7.0 or newer, or Valkey"

_NOT_NOW = {"BUSY", "LOADING", "MASTERDOWN", "NOREPLICAS", "READONLY", "UNBLOCKED"}
_NOT_HERE = {"ASK", "CLUSTERDOWN", "MOVED", "TRYAGAIN"}
_TEMPORARY = _NOT_NOW | _NOT_HERE
_NO_LUA = re.compile(r"(?i)(unknown command|permissions to run the) ['`]eval|scripting engine")


class LoggedOut(Unavailable):
    """The server has forgotten a connection's login. A new connection logs in again."""


class CommandRefused(Refused):
    """The server refused one command, and may well take others."""


def is_temporary(error: object) -> bool:
    """Tell whether an error reply means "not now" or "not here", rather than "no"."""
    text = str(error)
    return text.partition(" ")[0] in _TEMPORARY or "WAIT cannot be used with replica" in text


def is_logged_out(reply: Any) -> bool:
    return type(reply) is hiredis.ReplyError and str(reply).startswith("NOAUTH")


def explain_reply(reply: Exception, what: str = "") -> BrokerError:
    """Return the exception for an error reply. `what` names the command that was refused."""
    text = str(reply)
    if is_temporary(reply):
        return Unavailable(f"Redis can't serve now: {text}")
    if text.startswith("OOM "):
        return Refused("Redis is out of memory (it has reached its maxmemory)")
    if "unexpected symbol near '#'" in text:  # The first line of each of our scripts.
        return Refused(f"This server can't run the app's scripts. {VERSION_NEEDED}")
    cause = text.partition(", with args")[0].rstrip(".")
    if _NO_LUA.search(cause):
        return Refused(f"The app needs Lua scripts, and Redis refuses them: {cause}")
    return CommandRefused(f"Redis refused {what}: {text}" if what else f"Redis refused: {text}")


def parse_info(reply: Any) -> dict[str, str]:
    """Return nothing where INFO is forbidden or unknown."""
    if isinstance(reply, hiredis.ReplyError):
        reply = explain_reply(reply, "INFO")
    if isinstance(reply, CommandRefused):
        return {}
    if isinstance(reply, BrokerError):
        raise reply
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


def as_dict(fields: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(fields[::2], fields[1::2], strict=True))
