"""
One connection to a server.

redis-py opens it, so TLS, logins and Unix sockets work as configured. Requests then go
straight over the socket: that way a deadline bounds a whole reply, and no pool option
(decoding, protocol, time-outs, silent resends) changes what we see.
"""

import ssl
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

import hiredis

from ..exceptions import Refused, Unavailable
from ..runtime import private
from .replies import LoggedOut, is_logged_out

if TYPE_CHECKING:
    from .node import Node

SILENCE = 2.0  # Seconds without a byte, after which a connection counts as dead.
READ_SIZE = 64 * 1024
MOST_READS = 64  # In one call of pushed(), so that it ends however fast messages come.

Args = tuple[Any, ...]


class Link:
    """One connection, used by one thread at a time."""

    def __init__(self, node: "Node", connection: Any) -> None:
        self.node = node
        self._connection = connection
        self.socket = private.socket_of(connection)
        self._reader = hiredis.Reader()
        self._logged_in = bool(connection.password or connection.credential_provider)
        self.used_at = monotonic()
        # Only replicas.py uses the rest.
        self.replicas = -1  # How many were online at `counted_at`, or -1 before the first count.
        self.counted_at = 0.0
        self.replicas_are_guessed = False  # INFO is refused, or lists only a placeholder.

    def request(self, commands: Sequence[Args], deadline: float, silence: float = SILENCE) -> Any:
        """Send the commands together and return their replies, errors included."""
        self.send(commands, deadline, silence)
        return self.replies(len(commands), deadline, silence)

    def send(self, commands: Iterable[Args], deadline: float, silence: float) -> None:
        unsent: bytes | memoryview = b"".join(map(hiredis.pack_command, commands))
        try:
            while True:
                self._set_timeout(deadline, silence)
                sent = self.socket.send(unsent)
                if sent == len(unsent):
                    return
                unsent = memoryview(unsent)[sent:]
        except BaseException as error:
            self._close_and_raise(error)

    def replies(self, count: int, deadline: float, silence: float) -> list[Any]:
        replies = []
        try:
            for _ in range(count):
                while (reply := self._reader.gets()) is False:
                    self._set_timeout(deadline, silence)
                    self._receive()
                replies.append(reply)
        except BaseException as error:
            self._close_and_raise(error)
        if is_logged_out(reply):
            self._raise_logged_out(replies)
        self.used_at = monotonic()
        self._logged_in = True
        return replies

    def pushed(self) -> list[Any]:
        """Return what has arrived unasked, without waiting."""
        if self.socket.gettimeout() != 0:
            self.socket.settimeout(0)
        replies = list(iter(self._reader.gets, False))
        try:
            for _ in range(MOST_READS):
                size = self._receive()
                replies += iter(self._reader.gets, False)
                # TLS gives one record at a time, so there a short read says nothing.
                if size < READ_SIZE and not isinstance(self.socket, ssl.SSLSocket):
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

    def _close_and_raise(self, error: BaseException) -> NoReturn:
        self.close()  # A late reply must not pass for the next request's.
        if not isinstance(error, OSError | hiredis.ProtocolError):
            raise error
        self.node.fail()
        lost = Unavailable(f"the connection to Redis failed: {error}")
        lost.uncertain = True
        raise lost from error

    def _raise_logged_out(self, replies: list[Any]) -> NoReturn:
        self.close()
        self.node.reset()
        kind = LoggedOut if self._logged_in else Refused
        error = kind(f"Redis wants a login: {str(replies[-1]).rstrip('.')}")
        error.uncertain = not all(map(is_logged_out, replies))
        raise error

    def _set_timeout(self, deadline: float, silence: float) -> None:
        left = deadline - monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        timeout = left if left < silence else silence
        if timeout != self.socket.gettimeout():  # Setting it costs a system call.
            self.socket.settimeout(timeout)

    def _receive(self) -> int:
        data = self.socket.recv(READ_SIZE)
        if not data:
            raise ConnectionResetError("closed by the server")
        self._reader.feed(data)
        return len(data)
