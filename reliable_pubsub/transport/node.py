"""One server: opens connections to it, and keeps the idle ones."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..exceptions import BrokerError, Refused, Unavailable
from ..runtime import private
from . import tls
from .link import SILENCE, Link
from .replies import is_temporary

SPARE_LINKS = 16  # Idle connections beyond these are closed when unused for SPARE_TIME.
SPARE_TIME = 30.0
SURELY_OPEN_FOR = 0.02  # Seconds after its last reply in which a connection is used unchecked.


class Node:
    """One server, with its idle connections."""

    def __init__(
        self, connection_class: Any, options: dict[str, Any], names: Sequence[str] = ()
    ) -> None:
        """With TLS, the certificate must prove the host, or else one of `names`."""
        self._connection_class = connection_class
        self._secure = issubclass(connection_class, redis.SSLConnection)
        # A class for each name that the certificate may prove. The one that last worked is first.
        self._classes = [connection_class]
        if self._secure:
            self._classes += [private.verifying(name, connection_class) for name in names]
        self.options = _connection_options(options)
        self.doubted_at = -math.inf
        self.failed_at = -math.inf
        self._idle: deque[Link] = deque()  # Longest unused first. Threads share it without a lock.

    def at(self, host: str, port: int, names: Sequence[str]) -> "Node":
        """Return another server that is reached in the same way."""
        return Node(self._connection_class, self.options | {"host": host, "port": port}, names)

    def take(self, deadline: float, silence: float = SILENCE) -> Link:
        """Return an idle connection, or else a new one. Hand it back with put()."""
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                break
            # Sending on a closed connection would leave the outcome needlessly uncertain.
            if monotonic() - link.used_at < SURELY_OPEN_FOR or link.is_open():
                return link
            link.close()
        try:
            return self._connect(min(deadline - monotonic(), silence))
        except Unavailable:
            self.fail()
            raise

    def put(self, link: Link) -> None:
        self._idle.append(link)
        if len(self._idle) > SPARE_LINKS:
            with contextlib.suppress(IndexError):
                if self._idle[0].used_at < link.used_at - SPARE_TIME:
                    self._idle.popleft().close()

    def doubt(self) -> None:
        """Have the topology check that this is still the right server, before its next use."""
        self.doubted_at = monotonic()

    def reset(self) -> None:
        """Doubt it, and close idle connections: after a failover, its name may lead elsewhere."""
        self.doubt()
        with contextlib.suppress(IndexError):
            while True:
                self._idle.popleft().close()

    def fail(self) -> None:
        """Reset a server that has not answered. For a while, other nodes are asked first."""
        self.failed_at = monotonic()
        self.reset()

    def _connect(self, timeout: float) -> Link:
        # On a thread, since name look-ups and the steps of a login have no common time-out.
        result: Future[Link] = Future()

        def connect() -> None:
            try:
                result.set_result(self._open())
            except Exception as error:
                result.set_exception(_explain_connection_error(error, self._secure))

        if timeout > 0:
            threading.Thread(target=connect, name="pubsub-connect", daemon=True).start()
        try:
            return result.result(max(timeout, 0))
        except TimeoutError:
            result.add_done_callback(self._keep_late_link)
            raise Unavailable("Redis can't be reached: timed out") from None

    def _open(self) -> Link:
        errors = []
        for kind in self._classes:
            connection = kind(**self.options)
            try:
                connection.connect()
            except redis.ConnectionError as error:
                if not tls.is_untrusted(error):
                    raise
                errors.append(error)
            else:
                self._classes = list(dict.fromkeys([kind, *self._classes]))
                return Link(self, connection)
        raise errors[0]

    def _keep_late_link(self, late: Future[Link]) -> None:
        """Save a connection for the next call, or a slow login could never be used."""
        if not late.exception():
            self.put(late.result())


def _connection_options(given: dict[str, Any]) -> dict[str, Any]:
    """Keep the pool's options for reaching the server, and replace those that change replies."""
    # redis-py's maintenance notifications need RESP3, and refuse to go without it.
    kept = {
        name: value
        for name, value in tls.normalized(given).items()
        if "maint" not in name and not name.startswith("orig_") and name != "connection_pool"
    }
    return kept | {
        "protocol": 2,
        "decode_responses": False,
        "health_check_interval": 0,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": SILENCE,
        "socket_connect_timeout": SILENCE,
    }


def _explain_connection_error(error: Exception, secure: bool) -> BrokerError:
    text = str(error).rstrip(".")
    is_refusal = isinstance(error, redis.AuthenticationError | redis.ResponseError | TypeError)
    if is_refusal and not is_temporary(text):
        return Refused(f"Redis refused the connection: {text}")
    if tls.is_untrusted(error):
        return Refused(f"Redis's certificate is not trusted: {text}")
    if secure and (type(error) is redis.RedisError or tls.is_mistake(error)):
        return Refused(f"The TLS options for Redis don't work: {text}")
    return Unavailable(f"Redis can't be reached: {text}")
