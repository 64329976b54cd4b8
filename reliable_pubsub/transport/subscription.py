"""A Pub/Sub subscription that notices silence and comes back by itself."""

import random
import select
import socket
from collections.abc import Iterable
from time import monotonic

from hiredis import ProtocolError, ReplyError

from ..exceptions import BrokerError, Unavailable
from ..runtime.backoff import backoff
from .client import get_client
from .link import SILENCE, Link, LoggedOut, Node, explain_reply, is_logged_out

PING_INTERVAL = 1.0


class Subscription:
    """Used by one thread. When `connections` rises, messages may have been missed meanwhile."""

    def __init__(self, names: Iterable[str], key: str | None = None) -> None:
        """With a `key`, listen on the primary that serves it. Without, on any primary."""
        self._names, self._key = list(names), key
        self._link: Link | None = None
        self._poller = select.poll()  # select() fails once a process has over 1,024 files open.
        self._polled: list[socket.socket] = []
        self._early: list[list[bytes]] = []  # What arrived with the reply to SUBSCRIBE.
        self._next_check = 0.0
        self._unanswered = self._failures = 0
        self._choice = random.randrange(1024)  # Spreads subscribers over a Cluster's nodes.
        self.connections = 0
        self.error: BrokerError | None = None

    def open(self) -> None:
        if self._names and not self._link:
            try:
                self._check()
            except BrokerError:
                self.close()
                raise

    def wait(self, timeout: float, other: socket.socket) -> list[object]:
        """Sleep until a message comes or `other` can be read, and return what is readable."""
        if self._names:
            timeout = min(timeout, self._next_check - monotonic())
        sockets = [other, self._link.socket] if self._link else [other]
        if sockets != self._polled:
            self._poller, self._polled = select.poll(), sockets
            for each in sockets:
                self._poller.register(each, select.POLLIN)
        ready = dict(self._poller.poll(max(timeout, 0) * 1000))
        return [each for each in sockets if each.fileno() in ready]

    def read(self) -> list[tuple[bytes, bytes]]:
        """Return the channels and bodies that have arrived, and look after the connection."""
        replies, self._early = self._early, []
        try:
            if self._link and (arrived := self._link.pushed()):
                replies += arrived
                self._unanswered = 0
                if any(map(is_logged_out, arrived)):
                    raise LoggedOut("Redis has forgotten the subscription's login")
            if self._names and monotonic() >= self._next_check:
                self._check()
        except (OSError, ProtocolError, BrokerError) as error:
            self.close()
            failed = Unavailable(f"the subscription failed: {error}")
            self.error = error if isinstance(error, BrokerError) else failed
            pause = backoff(self._failures, 0.05, 1) if self._failures else 0
            self._next_check, self._failures = monotonic() + pause, self._failures + 1
        return [(r[1], r[2]) for r in replies if isinstance(r, list) and r[0] == b"message"]

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _check(self) -> None:
        deadline = monotonic() + 2 * SILENCE
        link, servers = self._link, get_client().topology(deadline)
        try:
            key = self._key
            nodes = servers.primaries(deadline) if key is None else [servers.node(key, deadline)]
        except BrokerError:
            if not link:
                raise
            nodes = [link.node]  # Until there is a better place, go on listening here.
        if not link or link.node not in nodes:
            self.close()
            self._choice += 1  # So that each try goes to another node.
            self._subscribe(nodes[self._choice % len(nodes)], deadline)
        elif self._unanswered * PING_INTERVAL < SILENCE:
            # Pings are counted, not timed, so that a pause of ours isn't taken for silence.
            link.send([("PING",)], deadline, SILENCE)
            self._unanswered += 1
        else:
            link.node.fail()
            raise TimeoutError("timed out")
        self._next_check = monotonic() + (0 if self._early else PING_INTERVAL)

    def _subscribe(self, node: Node, deadline: float) -> None:
        self._link = node.take(deadline)
        # One command subscribes to all the names, so its first reply speaks for them all.
        [reply] = self._link.request([("SUBSCRIBE", *self._names)], deadline)
        if isinstance(reply, ReplyError):
            if isinstance(error := explain_reply(reply, "to subscribe"), Unavailable):
                node.reset()
            raise error
        self._early = self._link.pushed()
        self._unanswered, self._failures, self.error = 0, 0, None
        self.connections += 1
