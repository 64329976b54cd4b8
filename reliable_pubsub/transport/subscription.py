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
from .link import SILENCE, Link
from .node import Node
from .replies import LoggedOut, explain_reply, is_logged_out

PING_INTERVAL = 1.0


class Subscription:
    """Used by one thread. When `connections` rises, messages may have been missed meanwhile."""

    def __init__(self, names: Iterable[str], key: str | None = None) -> None:
        """With a `key`, listen on the primary that serves it. Without, on any primary."""
        self._names = list(names)
        self._key = key
        self._link: Link | None = None
        self._poller = select.poll()  # select() fails once a process has over 1,024 files open.
        self._polled: list[socket.socket] = []
        self._early: list[list[bytes]] = []  # What arrived with the reply to SUBSCRIBE.
        self._next_check = 0.0
        self._unanswered_pings = 0
        self._failures = 0  # In a row.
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
            self._poller = select.poll()
            self._polled = sockets
            for each in sockets:
                self._poller.register(each, select.POLLIN)
        ready = dict(self._poller.poll(max(timeout, 0) * 1000))
        return [each for each in sockets if each.fileno() in ready]

    def read(self) -> list[tuple[bytes, bytes]]:
        """Return the channels and bodies that have arrived, and look after the connection."""
        replies, self._early = self._early, []
        try:
            arrived = self._link.pushed() if self._link else None
            if arrived:
                replies += arrived
                self._unanswered_pings = 0
                if any(map(is_logged_out, arrived)):
                    raise LoggedOut("Redis has forgotten the subscription's login")
            if self._names and monotonic() >= self._next_check:
                self._check()
        except BrokerError as error:
            self._try_again_later(error)
        except (OSError, ProtocolError) as error:
            self._try_again_later(Unavailable(f"the subscription failed: {error}"))
        # A message is ["message", channel, body]. The rest answer PING and SUBSCRIBE.
        return [
            (reply[1], reply[2])
            for reply in replies
            if isinstance(reply, list) and reply[0] == b"message"
        ]

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _try_again_later(self, error: BrokerError) -> None:
        self.close()
        self.error = error
        pause = backoff(self._failures, 0.05, 1) if self._failures else 0
        self._next_check = monotonic() + pause
        self._failures += 1

    def _check(self) -> None:
        """Subscribe if we aren't on a suitable node, and otherwise ping it."""
        deadline = monotonic() + 2 * SILENCE
        link = self._link
        nodes = self._suitable_nodes(deadline)
        if not link or link.node not in nodes:
            self.close()
            self._choice += 1  # So that each try goes to another node.
            self._subscribe(nodes[self._choice % len(nodes)], deadline)
        elif self._unanswered_pings * PING_INTERVAL < SILENCE:
            # Pings are counted, not timed, so that a pause of ours isn't taken for silence.
            link.send([("PING",)], deadline, SILENCE)
            self._unanswered_pings += 1
        else:
            link.node.fail()
            raise TimeoutError("timed out")
        self._next_check = monotonic() + (0 if self._early else PING_INTERVAL)

    def _suitable_nodes(self, deadline: float) -> list[Node]:
        servers = get_client().topology(deadline)
        try:
            if self._key is None:
                return servers.primaries(deadline)
            return [servers.node(self._key, deadline)]
        except BrokerError:
            if not self._link:
                raise
            return [self._link.node]  # Until there is a better place, go on listening here.

    def _subscribe(self, node: Node, deadline: float) -> None:
        self._link = node.take(deadline)
        # One command subscribes to all the names, so if its first reply is good, all are.
        [reply] = self._link.request([("SUBSCRIBE", *self._names)], deadline)
        if isinstance(reply, ReplyError):
            error = explain_reply(reply, "to subscribe")
            if isinstance(error, Unavailable):
                node.reset()
            raise error
        self._early = self._link.pushed()
        self._unanswered_pings = 0
        self._failures = 0
        self.error = None
        self.connections += 1
