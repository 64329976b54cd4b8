"""Finds the server that holds a key: a single one, Sentinel's primary, or a Cluster shard."""

import bisect
import contextlib
import math
import threading
from collections.abc import Sequence
from operator import attrgetter
from time import monotonic
from typing import Any, NamedTuple

import redis
from redis.crc import key_slot

from ..exceptions import BrokerError, Refused, Unavailable
from .command import Command
from .link import SILENCE
from .node import Node
from .replies import CommandRefused, as_dict, parse_info
from .round_trip import RoundTrip

ASKING_TIME = 0.5  # Seconds for each sentinel or node to answer, so that a dead one costs little.
TRUST = 1.0  # Seconds for which the sentinels' answer holds.
ASK_LAST_FOR = 10.0  # Seconds for which a Cluster node that has not answered is asked last.

_FIRST_SLOT = attrgetter("first")


class Topology:
    """A single server. Subclasses look a server up again if it was doubted since they asked."""

    def __init__(self, node: Node, names: Sequence[str] = ()) -> None:
        self._node = node
        self._names = names  # Those that a server's certificate may prove, besides its own.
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
        """Return the one Node for an address, even if threads race to make it."""
        address = (host.decode(), int(port))
        if address not in self._others:
            self._others.setdefault(address, self._node.at(*address, self._names))
        return self._others[address]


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
        self._asked_at = 0.0
        self._trusted_until = 0.0
        self._has_replica = False
        self._majority_heard_at: dict[Node, float] = {}  # When they last heard from the primary.

    def node(self, key: str, deadline: float) -> Node:
        primary = self._primary
        now = monotonic()
        in_doubt = primary is None or primary.doubted_at >= self._asked_at
        if primary is None or in_doubt or now > self._trusted_until:
            primary = self._discover(in_doubt, deadline)
            self._primary = primary
            self._asked_at = now
            self._trusted_until = monotonic() + TRUST
        return primary

    def lists_replica(self, node: Node) -> bool:
        return self._has_replica

    def confirms(self, node: Node, since: float, deadline: float) -> bool:
        if self._majority_heard_at.get(node, -math.inf) < since:
            node.doubt()
            self.node("", deadline)
        return self._majority_heard_at.get(node, -math.inf) >= since

    def _discover(self, in_doubt: bool, deadline: float) -> Node:
        asked = [each for each in self._sentinels if each not in self._silent]
        # With none that answers, wait for them only when the primary is in doubt.
        if not asked and in_doubt:
            asked = self._sentinels
        elif self._silent and self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe, name="pubsub-sentinel", daemon=True).start()
        answers = []
        errors = []
        pings = []  # For each answer: the primary that it names, and when that last answered.
        for sentinel in asked:
            now = monotonic()
            try:
                answer = self._ask(sentinel, deadline)
            except BrokerError as error:
                errors.append(error)
                continue
            answers.append(answer)
            # Not the "down" flags: they come late, and Valkey's stay after the trouble has gone.
            pinged_at = now - int(answer[b"last-ok-ping-reply"]) / 1000
            pings.append((self._at(answer[b"ip"], answer[b"port"]), pinged_at))
        if answers:
            primary = self._choose(answers)
            self._has_replica = any(int(answer[b"num-slaves"]) for answer in answers)
            times = sorted(pinged_at for node, pinged_at in pings if node is primary)
            majority = len(self._sentinels) // 2 + 1
            self._majority_heard_at = {primary: times[-majority]} if len(times) >= majority else {}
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
            if int(answer[b"config-epoch"]) < epoch:
                continue
            address = (answer[b"ip"], answer[b"port"])
            if b"failover_in_progress" in answer[b"flags"]:
                leaving.add(address)
            else:
                named.add(address)
        if not named - leaving:
            self._primary = None
            raise Unavailable(f"a failover of {self._service!r} is under way")
        return self._at(*min(named - leaving))


class SlotRange(NamedTuple):
    first: int
    last: int
    primary: Node
    replicas: list[Node]


class Cluster(Topology):
    """Only a caller that needs a doubted node waits for new slots. The others use the old ones."""

    def __init__(self, seeds: list[Node]) -> None:
        # Hosts announce addresses that their certificates lack, so the user's names count too.
        super().__init__(seeds[0], [str(seed.options.get("host")) for seed in seeds])
        self._seeds = seeds
        self._members: list[Node] = []  # In the order in which to ask them.
        self._ranges: list[SlotRange] = []  # By first slot.
        self._asked_at = 0.0
        self._replicated: set[Node] = set()
        self._confirmed_at: dict[Node, float] = {}

    def shard(self, key: str) -> Node | None:
        ranges = self._ranges  # Another thread may replace them.
        if not ranges:
            return None
        slot = key_slot(key.encode())
        found = ranges[bisect.bisect(ranges, slot, key=_FIRST_SLOT) - 1]
        return found.primary if found.first <= slot <= found.last else None

    def node(self, key: str, deadline: float) -> Node:
        node = self.shard(key)
        if node is None or node.doubted_at >= self._asked_at:
            self._discover(deadline)
            node = self.shard(key)
        if node is None:
            raise Unavailable(f"no Cluster node serves slot {key_slot(key.encode())}")
        return node

    def primaries(self, deadline: float) -> list[Node]:
        in_doubt = any(each.primary.doubted_at >= self._asked_at for each in self._ranges)
        if in_doubt or not self._ranges:
            self._discover(deadline)
        return list(dict.fromkeys(each.primary for each in self._ranges))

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
        others = {each.primary for each in self._ranges} - {node}
        if not others:
            return None
        now = monotonic()
        votes_needed = (len(others) + 1) // 2  # With the node's own, these make a majority.
        for other in sorted(others, key=lambda each: each.failed_at):
            with contextlib.suppress(BrokerError):
                if any(each.primary is node for each in self._slots(other, deadline)):
                    votes_needed -= 1
            if not votes_needed:
                self._confirmed_at[node] = now
                return True
        return False

    def _slots(self, node: Node, deadline: float) -> list[SlotRange]:
        """Ask a node which servers have which slots."""
        # An empty address means the one that we used to ask.
        asked_host = str(node.options.get("host", "localhost")).encode()
        ranges = []
        for first, last, *servers in _ask(node, ("CLUSTER", "SLOTS"), deadline):
            primary, *replicas = [self._at(host or asked_host, port) for host, port, *_ in servers]
            ranges.append(SlotRange(first, last, primary, replicas))
        return ranges

    def _discover(self, deadline: float) -> None:
        errors = []
        now = monotonic()
        known = self._members + self._seeds
        for node in sorted(known, key=lambda each: max(each.failed_at, now - ASK_LAST_FOR)):
            try:
                ranges = self._slots(node, deadline)
            except BrokerError as error:
                errors.append(error)
                continue
            if not ranges:
                errors.append(Unavailable("no slots are assigned"))
                continue
            members = [member for each in ranges for member in (each.primary, *each.replicas)]
            in_known_order = dict.fromkeys(each for each in known + members if each in members)
            # Next time another node goes first, in case this one is cut off from the rest.
            self._members = sorted(in_known_order, key=lambda each: each is node)
            self._replicated = {each.primary for each in ranges if each.replicas}
            self._ranges = sorted(ranges, key=_FIRST_SLOT)
            self._asked_at = now
            return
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
