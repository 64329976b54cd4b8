"""Finds the server that holds a key: a single one, Sentinel's primary, or a Cluster shard."""

import bisect
import contextlib
import math
import threading
from collections.abc import Sequence
from time import monotonic
from typing import Any

import redis
from redis.crc import key_slot

from ..exceptions import BrokerError, Refused, Unavailable
from .command import Command
from .link import SILENCE, CommandRefused, Node, as_dict, parse_info
from .round_trip import RoundTrip

ASKING_TIME = 0.5  # For each server that we ask the way, so that a dead one costs little.
TRUST = 1.0  # Seconds for which the sentinels' answer holds.
ASK_LAST_FOR = 10.0  # Seconds for which a Cluster node that has not answered is asked last.


class Topology:
    """A single server. Subclasses look a server up again if it was doubted since they asked."""

    def __init__(self, node: Node, names: Sequence[str] = ()) -> None:
        self._node, self._names = node, names
        self._others: dict[tuple[str, int], Node] = {}

    def node(self, key: str, deadline: float) -> Node:
        return self._node

    def primaries(self, deadline: float) -> list[Node]:
        """Return the servers that take writes. Each of them hears every PUBLISH."""
        return [self.node("", deadline)]

    def by_slot(self, keys: Sequence[str]) -> list[Sequence[str]]:
        """Split the keys into sets that one command may name together."""
        return [keys]

    def lists_replica(self, node: Node) -> bool:
        """Tell, with no I/O, whether the sentinels or the Cluster know a replica of this node."""
        return False

    def confirms(self, node: Node, since: float, deadline: float) -> bool | None:
        """
        Tell whether a majority has taken the node for a primary at or after `since`.

        A failover needs a majority too. None means that there is nobody to ask.
        """
        return None

    def _at(self, host: bytes, port: bytes | int) -> Node:
        address = (host.decode(), int(port))
        return self._others.get(address) or self._others.setdefault(
            address, self._node.at(*address, self._names)
        )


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
        self._sentinels = [
            Node(each.connection_pool.connection_class, each.connection_pool.connection_kwargs)
            for each in pool.sentinel_manager.sentinels
        ]
        self._silent: set[Node] = set()  # Asked from a thread, so that no caller waits for them.
        self._probing = threading.Lock()
        self._primary: Node | None = None
        self._asked_at = self._trusted_until = 0.0
        self._has_replica = False
        self._reached: dict[Node, float] = {}  # When a majority had last heard from the primary.

    def node(self, key: str, deadline: float) -> Node:
        primary, now = self._primary, monotonic()
        in_doubt = primary is None or primary.doubted_at >= self._asked_at
        if primary is None or in_doubt or now > self._trusted_until:
            primary = self._primary = self._discover(in_doubt, deadline)
            self._asked_at, self._trusted_until = now, monotonic() + TRUST
        return primary

    def lists_replica(self, node: Node) -> bool:
        return self._has_replica

    def confirms(self, node: Node, since: float, deadline: float) -> bool:
        if self._reached.get(node, -math.inf) < since:
            node.doubt()
            self.node("", deadline)
        return self._reached.get(node, -math.inf) >= since

    def _discover(self, in_doubt: bool, deadline: float) -> Node:
        asked = [each for each in self._sentinels if each not in self._silent]
        # With none that answers, wait for them only when the primary is in doubt.
        if not asked and in_doubt:
            asked = self._sentinels
        elif self._silent and self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe, name="pubsub-sentinel", daemon=True).start()
        answers, errors, pings = [], [], []
        for sentinel in asked:
            now = monotonic()
            try:
                answers.append(answer := self._ask(sentinel, deadline))
            except BrokerError as error:
                errors.append(error)
                continue
            # The flags won't do: they come late, and Valkey's stay after the trouble has gone.
            pinged_at = now - int(answer[b"last-ok-ping-reply"]) / 1000
            pings.append((self._at(answer[b"ip"], answer[b"port"]), pinged_at))
        if answers:
            primary = self._choose(answers)
            self._has_replica = any(int(answer[b"num-slaves"]) for answer in answers)
            times = sorted(at for node, at in pings if node is primary)
            majority = len(self._sentinels) // 2 + 1
            self._reached = {primary: times[-majority]} if len(times) >= majority else {}
            return primary
        if self._primary:
            return self._primary
        raise _failure(f"no sentinel names a primary for {self._service!r}", errors)

    def _ask(self, sentinel: Node, deadline: float) -> dict[bytes, bytes]:
        started = monotonic()
        try:
            reply = _ask(sentinel, ("SENTINEL", "MASTER", self._service), deadline)
        except BrokerError:
            if monotonic() - started > ASKING_TIME / 2:
                self._silent.add(sentinel)
            raise
        self._silent.discard(sentinel)
        return as_dict(reply)

    def _probe(self) -> None:
        try:
            for sentinel in self._silent.copy():
                with contextlib.suppress(BrokerError):
                    self._ask(sentinel, monotonic() + SILENCE)
        finally:
            self._probing.release()

    def _choose(self, answers: list[dict[bytes, bytes]]) -> Node:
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
    """Only a caller that needs a doubted node waits for new slots. The others use the old ones."""

    def __init__(self, seeds: list[Node]) -> None:
        # Hosts announce addresses that their certificates lack, so the user's names count too.
        super().__init__(seeds[0], [str(seed.options.get("host")) for seed in seeds])
        self._seeds = seeds
        self._members: list[Node] = []
        self._ranges: list[tuple[int, int, Node]] = []
        self._asked_at = 0.0
        self._replicated: set[Node] = set()
        self._confirmed_at: dict[Node, float] = {}

    def shard(self, key: str) -> Node | None:
        if not (ranges := self._ranges):
            return None
        slot = key_slot(key.encode())
        first, last, node = ranges[bisect.bisect(ranges, slot, key=lambda each: each[0]) - 1]
        return node if first <= slot <= last else None

    def node(self, key: str, deadline: float) -> Node:
        if not (node := self.shard(key)) or node.doubted_at >= self._asked_at:
            self._discover(deadline)
            if not (node := self.shard(key)):
                raise Unavailable(f"no Cluster node serves slot {key_slot(key.encode())}")
        return node

    def primaries(self, deadline: float) -> list[Node]:
        if not self._ranges or any(node.doubted_at >= self._asked_at for *_, node in self._ranges):
            self._discover(deadline)
        return list(dict.fromkeys(node for *_, node in self._ranges))

    def by_slot(self, keys: Sequence[str]) -> list[Sequence[str]]:
        slots: dict[int, list[str]] = {}
        for key in keys:
            slots.setdefault(key_slot(key.encode()), []).append(key)
        return list(slots.values())

    def lists_replica(self, node: Node) -> bool:
        return node in self._replicated

    def confirms(self, node: Node, since: float, deadline: float) -> bool | None:
        if self._confirmed_at.get(node, -math.inf) >= since:
            return True
        if not (others := {each for *_, each in self._ranges} - {node}):
            return None
        now, missing = monotonic(), (len(others) + 1) // 2  # The node's own vote is the last.
        for other in sorted(others, key=lambda each: each.failed_at):
            with contextlib.suppress(BrokerError):
                missing -= any(nodes[0] is node for *_, nodes in self._slots(other, deadline))
            if not missing:
                self._confirmed_at[node] = now
                return True
        return False

    def _slots(self, node: Node, deadline: float) -> list[tuple[int, int, list[Node]]]:
        """Return each range of slots with its servers, the primary first, as this node has it."""
        # An empty address means the one that we used to ask.
        asked = str(node.options.get("host", "localhost")).encode()
        return [
            (first, last, [self._at(host or asked, port) for host, port, *_ in servers])
            for first, last, *servers in _ask(node, ("CLUSTER", "SLOTS"), deadline)
        ]

    def _discover(self, deadline: float) -> None:
        errors, now = [], monotonic()
        known = self._members + self._seeds
        for node in sorted(known, key=lambda each: max(each.failed_at, now - ASK_LAST_FOR)):
            try:
                slots = self._slots(node, deadline)
            except BrokerError as error:
                errors.append(error)
                continue
            if ranges := [(first, last, nodes[0]) for first, last, nodes in slots]:
                members = [each for *_, nodes in slots for each in nodes]
                self._replicated = {nodes[0] for *_, nodes in slots if nodes[1:]}
                # Next time another node goes first, in case this one is cut off from the rest.
                order = dict.fromkeys(each for each in known + members if each in members)
                self._members = sorted(order, key=lambda each: each is node)
                self._ranges, self._asked_at = sorted(ranges, key=lambda each: each[0]), now
                return
            errors.append(Unavailable("no slots are assigned"))
        raise _failure("no Cluster node tells the slots", errors)


def discover(seeds: list[Node], deadline: float) -> Topology:
    """Ask the first server that answers whether it is part of a Cluster."""
    patience = SILENCE if len(seeds) == 1 else 2 * ASKING_TIME
    errors = []
    for seed in seeds:
        try:
            clustered = _is_clustered(seed, deadline, patience)
        except Unavailable as error:
            errors.append(error)
            continue
        if clustered:
            return Cluster([seed, *(other for other in seeds if other is not seed)])
        # Outside a Cluster, django-redis takes the later locations for replicas.
        return Topology(seeds[0])
    raise errors[0]


def _is_clustered(seed: Node, deadline: float, patience: float) -> bool:
    with contextlib.suppress(CommandRefused):
        info = parse_info(_ask(seed, ("INFO", "cluster"), deadline, patience))
        return info.get("cluster_enabled") == "1"
    with contextlib.suppress(CommandRefused):  # As a server outside a Cluster does.
        _ask(seed, ("CLUSTER", "SLOTS"), deadline, patience)
        return True
    return False


def _ask(node: Node, args: tuple[str, ...], deadline: float, silence: float = ASKING_TIME) -> Any:
    """Send one command that changes nothing, and raise if it fails."""
    command = Command("", args, name=" ".join(args[:2]))
    try:
        [result] = RoundTrip(node, [command], deadline, silence).results(deadline)
    except BrokerError as error:
        error.uncertain = False
        raise
    if isinstance(result, BrokerError):
        raise result
    return result


def _failure(text: str, errors: Sequence[BrokerError]) -> BrokerError:
    """If every server refuses, the set-up is wrong. Otherwise waiting may help."""
    refusals = [error for error in errors if isinstance(error, Refused)]
    kind = Refused if errors and len(refusals) == len(errors) else Unavailable
    return kind(f"{text}: {next(iter(refusals or errors), 'no answer')}")
