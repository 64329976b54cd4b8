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


def test_each_script_and_block_includes_what_it_calls():
    paths = list(files("reliable_pubsub.broker").glob("*/*.lua"))
    functions = {name for path in paths for name in DEFINITION.findall(path.read_text())}
    sources = {name: Script(name).source for name in (f"{p.parent.name}/{p.stem}" for p in paths)}

    missing = {name: calls_out_of_scope(source, functions) for name, source in sources.items()}

    assert {name: found for name, found in missing.items() if found} == {}
    # That is included only in a block.
    with_a_mistake = sources["exchange/exchange"] + "admit_due()\n"
    assert calls_out_of_scope(with_a_mistake, functions) == {"admit_due"}
