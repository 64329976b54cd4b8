"""Finds the server that holds a key: a single one, Sentinel's primary, or a Cluster shard."""

import bisect
from collections.abc import Sequence
from time import monotonic
from typing import Any

import redis
from redis.crc import key_slot

from ..exceptions import BrokerError, Refused, Unavailable
from .link import SILENCE, Node, as_dict, parse_info

ASKING_TIME = 0.5  # For each server that we ask the way, so that a dead one costs little.


class Topology:
    """A single server."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._others: dict[tuple[str, int], Node] = {}

    def node(self, key: str, deadline: float) -> Node:
        return self._node

    def doubt(self) -> None:
        """Look the servers up again before the next use."""

    def by_slot(self, keys: Sequence[str]) -> list[Sequence[str]]:
        """Split the keys into sets that one command may name together."""
        return [keys]

    def _at(self, host: bytes, port: bytes | int) -> Node:
        address = (host.decode(), int(port))
        return self._others.setdefault(address, self._node.at(*address))


class Sentinel(Topology):
    """
    The primary that the sentinels name.

    They are asked again every second, because a primary that is being replaced goes on taking
    writes for a while, and those are lost.
    """

    def __init__(self, pool: Any) -> None:
        secure = issubclass(pool.connection_class, redis.SSLConnection)
        kind = redis.SSLConnection if secure else redis.Connection
        super().__init__(Node(kind, pool.connection_kwargs))
        self._service = pool.service_name
        # Each sentinel, and the time until which it is passed over for not answering.
        self._sentinels = {
            Node(each.connection_pool.connection_class, each.connection_pool.connection_kwargs): 0.0
            for each in pool.sentinel_manager.sentinels
        }
        self._primary: Node | None = None
        self._trusted_until = 0.0

    def node(self, key: str, deadline: float) -> Node:
        primary = self._primary
        if primary is None or monotonic() > self._trusted_until:
            primary = self._primary = self._discover(deadline)
            self._trusted_until = monotonic() + 1
        return primary

    def doubt(self) -> None:
        self._trusted_until = 0.0

    def _discover(self, deadline: float) -> Node:
        answers = []
        problem: object = "no answer"
        responsive = [node for node, until in self._sentinels.items() if until < monotonic()]
        for sentinel in responsive or list(self._sentinels):
            try:
                [reply] = sentinel.request(
                    [("SENTINEL", "MASTER", self._service)], deadline, ASKING_TIME
                )
            except BrokerError as error:
                reply = error
                self._sentinels[sentinel] = monotonic() + 10
            if isinstance(reply, list):
                answers.append(as_dict(reply))
            else:
                problem = reply
        if not answers:
            if self._primary:  # Without sentinels, no failover can have begun either.
                return self._primary
            raise Unavailable(f"no sentinel names a primary for {self._service!r}: {problem}")
        epoch = max(int(answer[b"config-epoch"]) for answer in answers)
        # While a failover runs, its leader still names the old primary.
        named: set[tuple[bytes, bytes]] = set()
        leaving: set[tuple[bytes, bytes]] = set()
        for answer in answers:
            if int(answer[b"config-epoch"]) == epoch:
                moving = b"failover_in_progress" in answer[b"flags"]
                (leaving if moving else named).add((answer[b"ip"], answer[b"port"]))
        if not named - leaving:
            self._primary = None
            raise Unavailable(f"a failover of {self._service!r} is under way")
        return self._at(*min(named - leaving))


class Cluster(Topology):
    def __init__(self, seeds: list[Node]) -> None:
        super().__init__(seeds[0])
        self._known = seeds
        self._ranges: list[tuple[int, int, Node]] = []

    def node(self, key: str, deadline: float) -> Node:
        ranges = self._ranges = self._ranges or self._discover(deadline)
        slot = key_slot(key.encode())
        first, last, node = ranges[bisect.bisect(ranges, slot, key=lambda each: each[0]) - 1]
        if not first <= slot <= last:
            self.doubt()
            raise Unavailable(f"no Cluster node serves slot {slot}")
        return node

    def doubt(self) -> None:
        self._ranges = []

    def by_slot(self, keys: Sequence[str]) -> list[Sequence[str]]:
        slots: dict[int, list[str]] = {}
        for key in keys:
            slots.setdefault(key_slot(key.encode()), []).append(key)
        return list(slots.values())

    def _discover(self, deadline: float) -> list[tuple[int, int, Node]]:
        problem: object = "no slots are assigned"
        for node in self._known:
            # Next time another node goes first, in case this one is dead or cut off.
            self._known = [*(other for other in self._known if other is not node), node]
            try:
                [reply] = node.request([("CLUSTER", "SLOTS")], deadline, ASKING_TIME)
            except Unavailable as error:
                problem = error
                continue
            if isinstance(reply, Exception):
                raise Refused(f"Redis refused CLUSTER SLOTS: {reply}")
            ranges = []
            for first, last, *servers in sorted(reply):
                # An empty address means the one that we used to ask.
                asked = str(node.options["host"]).encode()
                nodes = [self._at(host or asked, port) for host, port, *_ in servers]
                self._known = list(dict.fromkeys(self._known + nodes))
                ranges.append((first, last, nodes[0]))
            if ranges:
                return ranges
        raise Unavailable(f"no Cluster node tells the slots: {problem}")


def discover(pools: list[Any], deadline: float) -> Topology:
    if hasattr(pools[0], "sentinel_manager"):
        return Sentinel(pools[0])
    seeds = [Node(pool.connection_class, pool.connection_kwargs) for pool in pools]
    errors = []
    for seed in seeds:
        try:
            patience = SILENCE if len(seeds) == 1 else 2 * ASKING_TIME
            [reply] = seed.request([("INFO", "cluster")], deadline, patience)
        except Unavailable as error:
            error.uncertain = False
            errors.append(error)
            continue
        if parse_info(reply).get("cluster_enabled") == "1":
            return Cluster([seed, *(other for other in seeds if other is not seed)])
        # Outside a Cluster, django-redis takes the later locations for replicas.
        return Topology(seeds[0])
    raise errors[0]
