"""A wake-up call that poll() can wait for beside a connection."""

import contextlib
import select
import socket


class Bell:
    def __init__(self) -> None:
        self.socket, self.writer = socket.socketpair()
        self.socket.setblocking(False)
        self.writer.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self.socket, select.POLLIN)
        self._rung = False

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            with contextlib.suppress(OSError):
                self.writer.send(b"\0")

    def clear(self) -> bytes:
        """Call this before looking for work, so that no ring is missed."""
        try:
            return self.socket.recv(4096)
        except BlockingIOError:
            return b""
        finally:
            self._rung = False

    def wait(self, timeout: float) -> bytes:
        return self.clear() if self._poller.poll(max(timeout, 0) * 1000) else b""

    def close(self) -> None:
        self.socket.close()
        self.writer.close()
