"""Reads what the servers say of themselves."""

from collections.abc import Hashable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from ...conf import Channel
from ...exceptions import BrokerError
from ...transport.client import PATIENCE, get_client
from ...transport.command import Command
from ...transport.replies import CommandRefused
from ..scripts import Script, base_key

_PROBE = Script("inspection/probe", despite_memory=False)


class Server(NamedTuple):
    """What INFO tells. A managed server may leave any of it out."""

    version: str
    uptime: float  # At the least: Redis notes its start to the second only.
    short_of_memory: bool
    eviction_policy: str
    persistent: bool
    used_memory: int = 0
    max_memory: int = 0
    node: Hashable = None  # Tells apart servers that say nothing of themselves.

    @property
    def eviction_problem(self) -> str | None:
        if not self.eviction_policy.startswith("allkeys"):
            return None
        return (
            f"Redis has maxmemory-policy {self.eviction_policy}, so it deletes messages when its "
            "memory is full. Set maxmemory-policy to noeviction."
        )


def describe_servers(channels: Sequence[Channel]) -> list[Server | Exception]:
    """Describe the server of each channel, asking each server once."""
    client, deadline = get_client(), monotonic() + PATIENCE
    keys = [base_key(channel.name) for channel in channels]
    nodes = [client.node(key, deadline) for key in keys]
    asked = dict(zip(nodes, keys, strict=True))
    replies = client.attempt([Command(key, ("INFO",)) for key in asked.values()], deadline=deadline)
    described = dict(zip(asked, map(_describe, asked, replies), strict=True))
    return [described[node] for node in nodes]


def replication_problems(channels: Sequence[Channel]) -> list[str]:
    """Say what is wrong with the replicas of the channels' servers, or with their standing."""
    client, deadline = get_client(), monotonic() + PATIENCE
    keys = [base_key(channel.name) for channel in channels]
    asked = {client.node(key, deadline): key for key in keys}
    commands = [Command(key, ("INFO", "replication", "commandstats")) for key in asked.values()]
    found = [
        client.replicas.problem(node, reply, monotonic() + PATIENCE)
        for node, reply in zip(asked, client.attempt(commands, deadline), strict=True)
        if isinstance(reply, bytes | CommandRefused)  # describe_servers() reports the others.
    ]
    return [text for text in found if text]


def refusal(channel: Channel) -> str:
    """Return why the channel's server takes no writes, if that is so."""
    try:
        get_client().call(_PROBE.on(channel.name))
    except BrokerError as error:
        return str(error)
    return ""


def _describe(node: Hashable, reply: Any) -> Server | Exception:
    if isinstance(reply, Exception) and not isinstance(reply, CommandRefused):
        return reply
    info = get_client().replicas.read_info(reply)
    second_so_far = int(info.get("server_time_usec", 0)) / 1e6 % 1
    limit, used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
    return Server(
        version=info.get("redis_version", ""),
        uptime=float(info.get("uptime_in_seconds", "inf")) - 1 + second_so_far,
        short_of_memory=0 < 0.8 * limit < used,
        eviction_policy=info.get("maxmemory_policy", ""),
        persistent=info.get("aof_enabled") != "0",
        used_memory=used,
        max_memory=limit,
        node=node,
    )
