"""Judges the Redis servers."""

from collections.abc import Iterator, Sequence

from ...broker.inspection import memory
from ...broker.inspection.servers import Server, describe_servers, refusal, replication_problems
from ...conf import Channel
from ..troubles import NEARLY, Trouble
from ..wording import size

# A large message is refused before a small one, and each refusal frees a little.
FULL = 0.95
PARTS_NAMED = 4


def judge(channels: Sequence[Channel]) -> Iterator[Trouble]:
    served: dict[Server | Exception, list[Channel]] = {}
    for channel, server in zip(channels, describe_servers(channels), strict=True):
        served.setdefault(server, []).append(channel)
    for server, its_channels in served.items():
        if isinstance(server, Exception):
            yield Trouble(None, None, "redis", str(server))
            continue
        if server.eviction_problem:
            yield Trouble(None, None, "eviction", server.eviction_problem)
        yield from _judge_memory(server, its_channels)
    for text in replication_problems(channels):
        yield Trouble(None, None, "replicas", text)


def _judge_memory(server: Server, channels: Sequence[Channel]) -> Iterator[Trouble]:
    refused = refusal(channels[0])
    share = server.used_memory / server.max_memory if server.max_memory else 0
    # A server that evicts other keys stays at its limit, and takes messages all the same.
    is_full = "maxmemory" in refused or (share >= FULL and server.eviction_policy == "noeviction")
    if refused and not is_full:
        yield Trouble(None, None, "refused", f"Publishing is refused: {refused}")
    elif is_full or share >= NEARLY:
        text = "Redis has reached its maxmemory"
        if share:
            text = f"Redis uses {share:.0%} of its maxmemory of {size(server.max_memory)}"
        outcome = "so publishing is refused" if refused else "and refuses publishing at 100%"
        text = f"{text}, {outcome}. {_largest_uses(channels)}"
        yield Trouble(None, None, "memory", text, is_warning=not is_full)


def _largest_uses(channels: Sequence[Channel]) -> str:
    parts = [
        (count, f"{what} of {channel.name}")
        for channel in channels
        for what, count in memory.estimate(channel).items()
        if count
    ]
    if not parts:
        return "Other data fills it"
    largest = sorted(parts, reverse=True)[:PARTS_NAMED]
    listed = ", ".join(f"{size(count)} in {what}" for count, what in largest)
    return f"The most that these channels hold is about {listed}"
