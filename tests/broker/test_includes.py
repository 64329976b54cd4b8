"""Lua finds a missing include only when that line runs, and some lines run very rarely."""

import re
from importlib.resources import files

from reliable_pubsub.broker.scripts import Script

DEFINITION = re.compile(r"local function (\w+)")


def calls_out_of_scope(source, functions):
    """A function can be called until the block that defines it ends, as the indentation shows."""
    defined, missing = [], set()
    for line in filter(str.strip, source.splitlines()):
        depth = len(line) - len(line.lstrip())
        defined = [(name, at) for name, at in defined if at <= depth]
        defined += [(name, depth) for name in DEFINITION.findall(line)]
        called = functions.intersection(re.findall(r"(?<![\w.])(\w+)\(", line))
        missing |= called - {name for name, _ in defined}
    return missing


def test_each_block_of_the_exchange_includes_what_it_calls():
    sources = [each.read_text() for each in files("reliable_pubsub.broker").glob("*/*.lua")]
    functions = set(DEFINITION.findall("".join(sources)))
    source = Script("exchange/exchange").source

    assert calls_out_of_scope(source, functions) == set()
    assert calls_out_of_scope(f"{source}admit_due()\n", functions) == {"admit_due"}
