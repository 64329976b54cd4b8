"""Loads the Lua scripts, and builds the commands that run them."""

import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from importlib.resources import files
from textwrap import dedent, indent
from typing import Any

import msgspec

from ..conf import get_config
from ..transport.command import Command
from . import constants

FORMAT_VERSION = "v1"

_INCLUDE = re.compile(r"(?m)^--#include (\S+)\n")
_BLOCK_WITH_INCLUDE = re.compile(r"(?m)^( +)--#include .*\n(?:\1.*\n|\n)*")
_COMMENT_LINE = re.compile(r"(?m)^ *--(?!#).*\n")
_FUNCTION = re.compile(r"(?m)^(local function (\w+)\((?:.*\n)+?end\n)")
_WORD = re.compile(r"\w+")
# Redis judges a command only with a valid number of arguments. Those not listed take three.
_ARGUMENT_COUNTS = {
    **dict.fromkeys(["DEL", "EXISTS", "HGETALL", "HRANDFIELD", "HVALS", "LLEN", "RPOP"], 1),
    **dict.fromkeys(["UNLINK", "XLEN", "ZCARD", "ZPOPMIN"], 1),
    **dict.fromkeys(["HDEL", "HGET", "HMGET", "LINDEX", "LPUSH", "RPUSH", "SADD", "SREM"], 2),
    **dict.fromkeys(["ZMSCORE", "ZREM", "ZSCORE"], 2),
}
# TIME has no key. The others are needed only in some calls, which ask for the right themselves.
_UNCHECKED_COMMANDS = {"TIME", "PUBLISH", "XDEL"}
_STEADY_EPOCH = time.time() - time.monotonic()
_pack = msgspec.msgpack.Encoder().encode


class Script:
    """
    A Lua file below this package, such as "groups/add".

    Its named arguments reach it as the table `args`. Redis can't unpack bytes from that, so those
    go in ARGV. `--#include lua/group`, outside any function, gives it that file's functions.
    Inside a block, it gives them to the rest of that block, and they cost nothing unless it runs.
    """

    def __init__(self, path: str, *, despite_memory: bool = True, wrapped: str = "") -> None:
        self._path, self._wrapped, self._despite_memory = path, wrapped, despite_memory
        self._wrappers: dict[str, Script] = {}
        # With a shebang, Redis judges memory once, before the script, and never half way.
        self._shebang = "#!lua flags=allow-oom" if despite_memory else "#!lua"

    def within(self, path: str) -> "Script":
        """Return another file's script, with this one in place of its line `--#wrapped`."""
        if path not in self._wrappers:
            wrapper = Script(path, despite_memory=self._despite_memory, wrapped=self._path)
            self._wrappers[path] = wrapper
        return self._wrappers[path]

    @cached_property
    def source(self) -> str:
        included: set[str] = set()
        code = _with_includes(self._path, included)
        if self._wrapped:
            code = code.replace("--#wrapped\n", _with_includes(self._wrapped, included))
        code = _without_unused_functions(code)
        return f"{self._shebang}\n{_with_constants(code)}"

    @cached_property
    def _sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def command(
        self, keys: Sequence[str], strings: Sequence[bytes], arguments: Mapping[str, Any]
    ) -> Command:
        words = ("EVALSHA", self._sha, len(keys), *keys, *strings, _pack(arguments))
        return Command(keys[0], words, self.source)

    def on_keys(self, keys: Sequence[str], /, *strings: bytes, **arguments: Any) -> Command:
        return self.command(keys, strings, arguments)

    def on(self, channel: str, /, *strings: bytes, **arguments: Any) -> Command:
        """Run on a channel's own keys."""
        arguments["steady_time"] = steady_time()
        return self.command(channel_keys(channel), strings, arguments)


def channel_keys(channel: str) -> tuple[str, str]:
    """
    Return the keys that a channel's scripts declare. They derive the others from the first.

    That key never exists. So while a Cluster moves the slot, a script is told to try again, and
    never sees half of the keys.
    """
    base = base_key(channel)
    return base, base + ":stream"


def base_key(channel: str) -> str:
    return f"{get_config().prefix}:{FORMAT_VERSION}:{{{channel}}}"


def steady_time() -> int:
    """Return the time in ms, by a clock that never steps. It is the witness of lua/clock.lua."""
    return int((_STEADY_EPOCH + time.monotonic()) * 1000)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _with_includes(path: str, included: set[str]) -> str:
    if path in included:
        return ""
    included.add(path)
    return _expanded(_code_of(path), included)


@cache
def _code_of(path: str) -> str:
    return _COMMENT_LINE.sub("", files(__package__).joinpath(f"{path}.lua").read_text("utf-8"))


def _expanded(code: str, included: set[str]) -> str:
    def expand_block(block: re.Match[str]) -> str:
        # It gets a copy of `included`, since the code after it can't see what it includes.
        inside = _expanded(dedent(block[0]), set(included))
        return indent(_without_unused_functions(inside), block[1])

    code = _INCLUDE.sub(lambda found: _with_includes(found[1], included), code)
    return _BLOCK_WITH_INCLUDE.sub(expand_block, code)


def _without_unused_functions(code: str) -> str:
    """Redis builds every function anew for each call, and Lua allows only 200 names."""
    # From the end, since a function can be used only by the code after it.
    before, *parts = _FUNCTION.split(code)
    kept: list[str] = []
    words: set[str] = set()
    while parts:
        after, name, function = parts.pop(), parts.pop(), parts.pop()
        words.update(_WORD.findall(after))
        kept.append(after)
        if name in words:
            words.update(_WORD.findall(function))
            kept.append(function)
    return before + "".join(reversed(kept))


def _with_constants(code: str) -> str:
    """Fill in the values of constants.py, and for lua/rights.lua the commands that are called."""
    values = {name: _literal(value) for name, value in vars(constants).items() if name.isupper()}
    commands = sorted(set(re.findall(r"\bcall\('(\w+)'", code)) - _UNCHECKED_COMMANDS)
    counts = [f"{command} = {_ARGUMENT_COUNTS.get(command, 3)}" for command in commands]
    values["COMMANDS"] = "{" + ", ".join(counts) + "}"
    return re.sub(r"\b[A-Z_]+\b", lambda name: values.get(name[0], name[0]), code)


def _literal(value: int | str) -> str:
    if isinstance(value, int):
        return str(value)
    return "'" + "".join(f"\\{byte:03d}" for byte in value.encode()) + "'"
