"""
Connections to one server.

redis-py opens them, so TLS, logins and Unix sockets work as configured. Requests then go
straight over the socket: that way a deadline bounds a whole reply, and no pool option
(decoding, protocol, time-outs, silent resends) changes what we see.
"""

import contextlib
import math
import re
import ssl
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Any, NoReturn

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..exceptions import BrokerError, Refused, Unavailable
from ..runtime import private
from . import tls

SILENCE = 2.0  # Seconds without a byte, after which a connection counts as dead.
READ_SIZE = 64 * 1024
SPARE_LINKS = 16  # Idle connections beyond these are closed when unused for SPARE_TIME.
SPARE_TIME = 30.0

Args = tuple[Any, ...]

_PASSING = {"BUSY", "LOADING", "MASTERDOWN", "NOREPLICAS", "READONLY", "UNBLOCKED"}
_PASSING |= {"ASK", "CLUSTERDOWN", "MOVED", "TRYAGAIN"}
_NO_LUA = re.compile(r"(?i)(unknown command|permissions to run the) ['`]eval|scripting engine")
VERSION_NEEDED = "It takes Redis 7.0 or newer, or Valkey"


class LoggedOut(Unavailable):
    """The server has forgotten a connection's login. A new connection logs in again."""


class CommandRefused(Refused):
    """The server refused one command, and may well take others."""


class Link:
    """One connection, used by one thread at a time."""

    def __init__(self, node: "Node", connection: Any) -> None:
        self.node, self._connection = node, connection
        self.socket = private.socket_of(connection)
        self._reader = hiredis.Reader()
        self._logged_in = bool(connection.password or connection.credential_provider)
        self.used_at = monotonic()
        self.replicas = -1  # How many were online at `counted_at`. Only replicas.py uses these.
        self.counted_at = 0.0
        self.unlisted = False  # Whether `replicas` is only a guess, since INFO names none.

    def request(self, commands: Sequence[Args], deadline: float, silence: float = SILENCE) -> Any:
        """Send the commands together and return their replies, errors included."""
        self.send(commands, deadline, silence)
        return self.replies(len(commands), deadline, silence)

    def send(self, commands: Iterable[Args], deadline: float, silence: float) -> None:
        unsent: bytes | memoryview = b"".join(map(hiredis.pack_command, commands))
        try:
            while True:
                self._limit(deadline, silence)
                if (sent := self.socket.send(unsent)) == len(unsent):
                    return
                unsent = memoryview(unsent)[sent:]
        except BaseException as error:
            self._break(error)

    def replies(self, count: int, deadline: float, silence: float) -> list[Any]:
        replies = []
        try:
            for _ in range(count):
                while (reply := self._reader.gets()) is False:
                    self._limit(deadline, silence)
                    self._receive()
                replies.append(reply)
        except BaseException as error:
            self._break(error)
        if is_logged_out(reply):
            self._log_out(replies)
        self.used_at, self._logged_in = monotonic(), True
        return replies

    def pushed(self, limit: int = 64) -> list[Any]:
        """Return what has arrived unasked, in at most `limit` reads and without waiting."""
        if self.socket.gettimeout() != 0:
            self.socket.settimeout(0)
        replies = list(iter(self._reader.gets, False))
        try:
            for _ in range(limit):
                more = self._receive() == READ_SIZE or isinstance(self.socket, ssl.SSLSocket)
                replies += iter(self._reader.gets, False)
                if not more:
                    break
        except (BlockingIOError, ssl.SSLWantReadError):
            pass
        except OSError:
            if not replies:  # Otherwise the next call reports it.
                raise
        return replies

    def is_open(self) -> bool:
        try:
            return not self.pushed()
        except (OSError, hiredis.ProtocolError):
            return False

    def close(self) -> None:
        self._connection.disconnect()

    def _break(self, error: BaseException) -> NoReturn:
        self.close()  # A late reply must not pass for the next request's.
        if not isinstance(error, OSError | hiredis.ProtocolError):
            raise error
        self.node.fail()
        lost = Unavailable(f"the connection to Redis failed: {error}")
        lost.uncertain = True
        raise lost from error

    def _log_out(self, replies: list[Any]) -> NoReturn:
        self.close()
        self.node.reset()
        kind = LoggedOut if self._logged_in else Refused
        error = kind(f"Redis wants a login: {str(replies[-1]).rstrip('.')}")
        error.uncertain = not all(map(is_logged_out, replies))
        raise error

    def _limit(self, deadline: float, silence: float) -> None:
        if (left := deadline - monotonic()) <= 0:
            raise TimeoutError("timed out")
        if (timeout := left if left < silence else silence) != self.socket.gettimeout():
            self.socket.settimeout(timeout)

    def _receive(self) -> int:
        if not (data := self.socket.recv(READ_SIZE)):
            raise ConnectionResetError("closed by the server")
        self._reader.feed(data)
        return len(data)


class Node:
    """One server, with its idle connections."""

    def __init__(
        self, connection_class: Any, options: dict[str, Any], names: Sequence[str] = ()
    ) -> None:
        """With TLS, the certificate must prove the host, or else one of `names`."""
        self._connection_class = connection_class
        self._secure = issubclass(connection_class, redis.SSLConnection)
        others = [private.verifying(name, connection_class) for name in names if self._secure]
        self._classes = [connection_class, *others]  # The one that last worked goes first.
        self.doubted_at = self.failed_at = -math.inf
        # redis-py's maintenance notifications need RESP3, and refuse to go without it.
        self.options = {
            name: value
            for name, value in tls.normalized(options).items()
            if "maint" not in name and not name.startswith("orig_") and name != "connection_pool"
        } | {
            "protocol": 2,
            "decode_responses": False,
            "health_check_interval": 0,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": SILENCE,
            "socket_connect_timeout": SILENCE,
        }
        self._idle: deque[Link] = deque()  # Longest unused first. Threads share it without a lock.

    def at(self, host: str, port: int, names: Sequence[str]) -> "Node":
        """Return another server that is reached in the same way."""
        return Node(self._connection_class, self.options | {"host": host, "port": port}, names)

    def take(self, deadline: float, silence: float = SILENCE) -> Link:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                break
            # Sending on a closed connection would leave the outcome needlessly uncertain.
            if monotonic() - link.used_at < 0.02 or link.is_open():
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
        """Also close the idle connections: after a failover, its name may lead elsewhere."""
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
                result.set_exception(_explain(error, self._secure))

        if timeout > 0:
            threading.Thread(target=connect, name="pubsub-connect", daemon=True).start()
        try:
            return result.result(max(timeout, 0))
        except TimeoutError:
            result.add_done_callback(self._keep)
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

    def _keep(self, late: Future[Link]) -> None:
        """Save a connection for the next call, or a slow login could never be used."""
        if not late.exception():
            self.put(late.result())


def _explain(error: Exception, secure: bool) -> BrokerError:
    text = str(error).rstrip(".")
    mistaken = isinstance(error, redis.AuthenticationError | redis.ResponseError | TypeError)
    if mistaken and not _is_passing(text):
        return Refused(f"Redis refused the connection: {text}")
    if tls.is_untrusted(error):
        return Refused(f"Redis's certificate is not trusted: {text}")
    if secure and (type(error) is redis.RedisError or tls.is_mistake(error)):
        return Refused(f"The TLS options for Redis don't work: {text}")
    return Unavailable(f"Redis can't be reached: {text}")


def _is_passing(error: object) -> bool:
    """Tell whether an error reply means "not now" or "not here", rather than "no"."""
    text = str(error)
    return text.partition(" ")[0] in _PASSING or "WAIT cannot be used with replica" in text


def is_logged_out(reply: Any) -> bool:
    return type(reply) is hiredis.ReplyError and str(reply).startswith("NOAUTH")


def explain_reply(reply: Exception, what: str = "") -> BrokerError:
    if _is_passing(reply):
        return Unavailable(f"Redis can't serve now: {reply}")
    if str(reply).startswith("OOM "):
        return Refused("Redis is out of memory (it has reached its maxmemory)")
    if "unexpected symbol near '#'" in str(reply):  # The first line of each of our scripts.
        return Refused(f"This server can't run the app's scripts. {VERSION_NEEDED}")
    if _NO_LUA.search(cause := str(reply).partition(", with args")[0].rstrip(".")):
        return Refused(f"The app needs Lua scripts, and Redis refuses them: {cause}")
    return CommandRefused(f"Redis refused{what and ' '}{what}: {reply}")


def parse_info(reply: Any) -> dict[str, str]:
    """Return nothing where INFO is forbidden or unknown."""
    if isinstance(reply, hiredis.ReplyError):
        reply = explain_reply(reply, "INFO")
    if isinstance(reply, CommandRefused):
        return {}
    if isinstance(reply, BrokerError):
        raise reply
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


def as_dict(fields: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(fields[::2], fields[1::2], strict=True))
