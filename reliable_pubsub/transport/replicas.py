"""Waits until replicas have a write, so that a failover doesn't lose it."""

import math
import re
from collections.abc import Callable
from time import monotonic
from typing import Any

from hiredis import ReplyError

from ..exceptions import BrokerError, Refused, Unavailable
from ..telemetry.log import logger
from .link import Args, Link
from .node import Node
from .replies import CommandRefused, explain_reply, parse_info
from .round_trip import NotConfirmed
from .topology import Topology

WAIT_MS = 1000
GUESSED_WAIT_MS = 200  # For a replica that may not exist.
CONCLUSIVE_WAIT_MS = 50  # A shorter wait doesn't show that there is no replica.
COUNT_AGE = 0.1  # Seconds for which a count of the replicas holds.
CONFIRMED_FOR = 2.0  # Seconds for which a majority's answer holds. Sentinels ping once a second.
UNWATCHED_AFTER = 1.0  # In a longer gap between counts, a replica can come and be promoted.
SKIP_WAIT_FOR = 60.0  # Seconds until we try again, where WAIT has proved useless.

_INFO_REPLICATION = ("INFO", "replication")
# Some hosts list a replica that doesn't exist. It has neither address nor port, or it lacks one of
# them and has confirmed nothing. A real replica never looks like that, even when it hangs.
_PLACEHOLDER = re.compile(r"ip=0\.0\.0\.0,port=0,|(ip=0\.0\.0\.0|port=0),.*offset=0\b")
_UNPROTECTED = "a failover can lose messages that publish() has confirmed"
_NO_INFO = (
    "Redis refuses INFO, so nothing checks its eviction policy, persistence or free memory, and "
    f"unless MIN_REPLICAS is set, {_UNPROTECTED}. Allow INFO if you can."
)
_IN_DOUBT = (
    "the primary may have been replaced: no majority of the sentinels, or of the Cluster's "
    "primaries, confirms it"
)
_ALONE = (
    f"Redis has lost its replica, so {_UNPROTECTED}. Bring the replica back, or set MIN_REPLICAS "
    "to 0 if it has gone for good."
)


class PrimaryInDoubt(NotConfirmed, Unavailable):
    """No replica has the write, and the primary may be on the losing side of a partition."""


class Replicas:
    def __init__(self, minimum: int | None, topology: Callable[[float], Topology]) -> None:
        """
        With no `minimum`, one replica must confirm a write if any is online.

        If none does though there has been one, the topology must confirm the primary.
        """
        self._minimum = minimum
        self._topology = topology
        # For each primary that has had a replica: when we first noticed that it had gone. That is
        # infinity while the replica confirms writes, and minus infinity if we never saw it online.
        self._missed_at: dict[Node, float] = {}
        self._skip_wait_until: dict[Node, float] = {}
        self._warned: set[str] = set()

    def questions(self, link: Link) -> list[Args]:
        is_due = self._minimum is None and monotonic() > link.counted_at + COUNT_AGE / 2
        return [_INFO_REPLICATION] if is_due else []

    def confirm(self, link: Link, key: str, answers: list[Any], deadline: float) -> None:
        """Wait until enough replicas have what this link wrote. WAIT covers no other link."""
        try:
            needed = self._minimum
            if needed is None:
                if answers or monotonic() > link.counted_at + COUNT_AGE:
                    [info] = answers or link.request([_INFO_REPLICATION], deadline)
                    self._count(link, key, info, deadline)
                needed = 1 if link.replicas else 0
            should_wait = needed and monotonic() >= self._skip_wait_until.get(link.node, 0)
            if should_wait and self._wait(link, key, needed, deadline):
                self._missed_at[link.node] = math.inf
            elif link.node in self._missed_at:
                self._confirm_primary(link, deadline)
        except BrokerError as error:
            error.uncertain = True
            if isinstance(error, NotConfirmed):
                link.node.doubt()
            elif isinstance(error, Unavailable):
                link.node.reset()
            raise

    def problem(self, node: Node, reply: Any, deadline: float) -> str | None:
        """Judge a primary by its reply to INFO replication commandstats."""
        info = self.read_info(reply)
        topology = self._topology(deadline)
        online, only_placeholders = _online(info)
        has_had_replica = online or _has_fed_replica(info) or topology.lists_replica(node)
        confirmed = None
        if has_had_replica:
            confirmed = topology.confirms(node, monotonic() - CONFIRMED_FOR, deadline)
        if confirmed is False:
            return f"Redis may be cut off, and {_IN_DOUBT}. Check them, and the network."
        if only_placeholders or "role" not in info:
            return None
        if self._minimum is None:
            return _ALONE if has_had_replica and not online and not confirmed else None
        if online < self._minimum:
            return f"Publishing fails: MIN_REPLICAS is {self._minimum}, with {online} online."
        return None

    def read_info(self, reply: Any) -> dict[str, str]:
        info = parse_info(reply)
        if not info and isinstance(reply, Exception):
            self._warn_once(_NO_INFO)
        return info

    def _confirm_primary(self, link: Link, deadline: float) -> None:
        now = monotonic()
        missed_at = min(self._missed_at[link.node], now)
        self._missed_at[link.node] = missed_at
        # An answer from before the replica left doesn't count: a partition may be why it left.
        since = max(missed_at, now - CONFIRMED_FOR)
        confirmed = self._topology(deadline).confirms(link.node, since, deadline)
        if confirmed is False:
            raise PrimaryInDoubt(f"no replica has confirmed it, and {_IN_DOUBT}")
        if confirmed is None and not link.replicas:
            self._warn_once(_ALONE)

    def _wait(self, link: Link, key: str, needed: int, deadline: float) -> bool:
        """Return whether replicas have the write. False means that there are none to wait for."""
        is_required = bool(self._minimum)
        may_not_exist = link.replicas_are_guessed and not is_required
        # Redis ends a WAIT up to 0.1 s late, and takes 0 for no limit.
        third_of_time_left = max(1, int((deadline - monotonic()) * 1000 / 3))
        timeout = min(third_of_time_left, GUESSED_WAIT_MS if may_not_exist else WAIT_MS)
        confirmed, info = link.request([("WAIT", needed, timeout), _INFO_REPLICATION], deadline)
        if may_not_exist and confirmed == 0:
            link.node.doubt()  # A replica may have left, and be the primary now.
        self._count(link, key, info, deadline)

        if isinstance(confirmed, ReplyError):
            self._accept_refused_wait(confirmed)
        elif confirmed >= needed or not (is_required or link.replicas):
            return bool(confirmed)
        elif is_required or not link.replicas_are_guessed or timeout < CONCLUSIVE_WAIT_MS:
            raise NotConfirmed(
                f"only {confirmed} of the {needed} replicas needed have confirmed it"
            )
        elif not isinstance(info, ReplyError):  # A refused INFO has its own warning.
            self._warn_once(f"Redis lists only a placeholder for a replica, so {_UNPROTECTED}.")
        self._skip_wait_until[link.node] = monotonic() + SKIP_WAIT_FOR
        return False

    def _accept_refused_wait(self, reply: Exception) -> None:
        """Warn if the host forbids WAIT. Raise if MIN_REPLICAS needs it, and for other errors."""
        error = explain_reply(reply, "WAIT")
        if not isinstance(error, CommandRefused):
            raise error
        if self._minimum:
            raise Refused(f"the primary has it, but MIN_REPLICAS needs WAIT, and {error}")
        self._warn_once(f"Redis refuses WAIT, so {_UNPROTECTED}.")

    def _count(self, link: Link, key: str, reply: Any, deadline: float) -> None:
        """Note how many replicas INFO lists, and raise if one of them has taken over."""
        node = link.node
        info = self.read_info(reply)
        online, only_placeholders = _online(info)
        # A host may hide a real replica behind a placeholder or a refusal. WAIT will tell.
        link.replicas_are_guessed = only_placeholders or isinstance(reply, ReplyError)
        if link.replicas_are_guessed:
            online += 1

        is_first_count = link.replicas < 0
        unwatched = not online and monotonic() > link.counted_at + UNWATCHED_AFTER
        if online < link.replicas or is_first_count or unwatched:
            node.doubt()  # A replica has left, or may have. It may be the primary now.
        topology = self._topology(deadline)
        if info.get("role", "master") != "master" or topology.node(key, deadline) is not node:
            raise Unavailable("this server is no longer the primary")

        if online and not link.replicas_are_guessed:
            self._missed_at.setdefault(node, math.inf)
        elif topology.lists_replica(node):
            self._missed_at.setdefault(node, -math.inf)
        elif unwatched and node not in self._missed_at and info.get("repl_backlog_active") == "1":
            [stats] = link.request([("INFO", "commandstats")], deadline)
            if _has_fed_replica(parse_info(stats)):
                self._missed_at[node] = -math.inf
        link.replicas = online
        link.counted_at = monotonic()

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning(text)


def _online(info: dict[str, str]) -> tuple[int, bool]:
    """Count the replicas that are online, and tell whether INFO lists only placeholders."""
    listed = [value for value in info.values() if "state=online" in value]
    online = sum(not _PLACEHOLDER.search(each) for each in listed)
    return online, bool(listed) and not online


def _has_fed_replica(stats: dict[str, str]) -> bool:
    """A backup by `redis-cli --rdb` leaves a replication backlog too, but it sends SYNC."""
    return not stats.get("cmdstat_psync", "calls=0,").startswith("calls=0,")
