"""Sends commands to the right server, and again if need be, within a deadline."""

import os
import time
from collections.abc import Callable, Hashable, Sequence
from time import monotonic
from typing import Any

from ..conf import Config, get_config
from ..exceptions import BrokerError, Unavailable
from ..runtime.backoff import backoff
from . import isolation, location, topology
from .command import Command
from .link import SILENCE
from .node import Node
from .replicas import PrimaryInDoubt, Replicas
from .replies import LoggedOut
from .round_trip import RoundTrip

PATIENCE = 4.5  # Seconds for a call with all its resends, so that publish() ends within five.
PATIENCE_WITHOUT_FAILOVER = 0.01  # The same, when waiting can't help.


class Client:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.pid = os.getpid()
        self.reads_keys_apart = False  # Set once Redis has kept a script from the processed keys.
        self.replicas = Replicas(config.min_replicas, self.topology)
        pools = location.pools(config)
        self._seeds = [Node(pool.connection_class, pool.connection_kwargs) for pool in pools]
        self._topology: topology.Topology | None = None
        if location.uses_sentinel(pools[0]):
            self._topology = topology.Sentinel(pools[0])
        self._unchecked_caches = location.caches_on_same_server(config)

    def topology(self, deadline: float) -> topology.Topology:
        if self._topology is None:
            self._topology = topology.discover(self._seeds, deadline)
        caches = self._unchecked_caches
        if caches:
            isolation.check(self._topology, self.config.prefix, caches, deadline)
            self._unchecked_caches = {}
        return self._topology

    def node(self, key: str, deadline: float) -> Node:
        return self.topology(deadline).node(key, deadline)

    def shard(self, key: str) -> Hashable:
        """Return, with no I/O, the Cluster node that is last known to serve the key, or None."""
        return self._topology.shard(key) if isinstance(self._topology, topology.Cluster) else None

    def call(self, command: Command, *, durable: bool = False, deadline: float = 0) -> Any:
        """
        Run a command that is safe to repeat, and resend it until the deadline.

        With `durable`, return only when MIN_REPLICAS replicas have it too. If they don't in a
        third of the time left, or the primary may have been replaced, raise NotConfirmed.
        """
        started = monotonic()
        deadline = deadline or started + PATIENCE
        confirmer = self.replicas if durable else None
        failures = 0
        uncertain = False  # Whether any of the tries may have taken effect.
        doubt: PrimaryInDoubt | None = None
        while True:
            try:
                node = self.node(command.key, deadline)
                round_trip = RoundTrip(node, (command,), deadline, SILENCE, confirmer)
                [result] = round_trip.results(deadline)
                if isinstance(result, BrokerError):
                    raise result
                return result
            except BrokerError as error:
                uncertain = uncertain or error.uncertain
                error.uncertain = uncertain
                if isinstance(error, PrimaryInDoubt):
                    doubt = error
                elif doubt and monotonic() >= deadline:
                    raise doubt from None  # The last resend only ran out of time.
                failures += 1
                pause = backoff(failures, 0.005, 0.2)
                limit = self._last_resend_at(error, started, deadline)
                if not isinstance(error, Unavailable) or monotonic() + pause >= limit:
                    raise
            time.sleep(pause)
            if command.renewed:
                command = command.renewed()

    def _last_resend_at(self, error: BrokerError, started: float, deadline: float) -> float:
        """When a lone server plainly turns us away, there is no failover to wait for."""
        is_lone_server = self._topology is None or type(self._topology) is topology.Topology
        if is_lone_server and not error.uncertain and not isinstance(error, LoggedOut):
            return min(deadline, started + PATIENCE_WITHOUT_FAILOVER)
        return deadline

    def attempt(
        self,
        commands: Sequence[Command],
        deadline: float = 0,
        silence: float = SILENCE,
        on_sent: Callable[[], object] | None = None,
    ) -> list[Any]:
        """
        Try the commands once, in a round trip per server. One that fails yields its error.

        `on_sent` is called once, between writing and reading. Its time is added to the deadline.
        """
        deadline = deadline or monotonic() + 2 * PATIENCE
        results: list[Any] = [None] * len(commands)
        by_node: dict[Node, list[int]] = {}
        try:
            for index, command in enumerate(commands):
                by_node.setdefault(self.node(command.key, deadline), []).append(index)
        except BrokerError as error:
            results = [error] * len(commands)
            by_node = {}

        def send(node: Node) -> RoundTrip:
            return RoundTrip(node, [commands[index] for index in by_node[node]], deadline, silence)

        round_trips = {node: send(node) for node in by_node}
        if on_sent:
            left = deadline - monotonic()
            on_sent()
            deadline = monotonic() + left
        for node, indexes in by_node.items():
            try:
                try:
                    replies = round_trips[node].results(deadline)
                except LoggedOut:
                    replies = send(node).results(deadline)
            except BrokerError as error:
                replies = [error] * len(indexes)
            for index, reply in zip(indexes, replies, strict=True):
                results[index] = reply
        return results

    def call_many(self, commands: Sequence[Command], deadline: float = 0) -> list[Any]:
        """Like call() for each command, but in one round trip when all goes well."""
        return [
            self.call(command, deadline=deadline) if isinstance(reply, BrokerError) else reply
            for command, reply in zip(commands, self.attempt(commands, deadline), strict=True)
        ]


_client: Client | None = None


def get_client() -> Client:
    global _client
    config = get_config()
    # A forked child must not share its parent's sockets.
    if _client is None or _client.config is not config or _client.pid != os.getpid():
        _client = Client(config)
    return _client
