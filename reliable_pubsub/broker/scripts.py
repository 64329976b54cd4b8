"""Loads the Lua scripts, and builds the commands that the client sends."""

import hashlib
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

from ..conf import get_config

FORMAT_VERSION = "v1"


class Command(msgspec.Struct, gc=False):
    key: str  # Chooses the server.
    args: tuple[Any, ...]
    source: str | None = None  # Sent instead of its hash to a server that doesn't know it.


class Script:
    """A file of lua/, in which `--#include name` stands for lua/lib/name.lua."""

    def __init__(self, name: str, flags: str = "allow-oom") -> None:
        # With a shebang, Redis judges memory once, before the script, and never half way.
        shebang = f"#!lua flags={flags}" if flags else "#!lua"
        body = re.sub(r"(?m)^--#include (\w+)$", lambda m: _read(f"lib/{m[1]}"), _read(name))
        self._source = f"{shebang}\n{body}"
        self._sha = hashlib.sha1(self._source.encode(), usedforsecurity=False).hexdigest()

    def on_keys(self, keys: Sequence[str], *args: Any) -> Command:
        return Command(keys[0], ("EVALSHA", self._sha, len(keys), *keys, *args), self._source)

    def on(self, channel: str, *args: Any) -> Command:
        """
        Run on a channel's own keys, which the script derives from the first.

        That key never exists. So while a Cluster moves the slot, the script is told to try
        again, and never sees half of the keys.
        """
        base = base_key(channel)
        return Command(
            base, ("EVALSHA", self._sha, b"2", base, base + ":stream", *args), self._source
        )


def base_key(channel: str) -> str:
    return f"{get_config().prefix}:{FORMAT_VERSION}:{{{channel}}}"


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _read(name: str) -> str:
    return files(__package__).joinpath(f"lua/{name}.lua").read_text("utf-8")
