"""Wakes a thread that waits in poll(), perhaps for a connection too."""

import contextlib
import os
import select
import signal
import socket
import threading
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Waker:
    def __init__(self) -> None:
        self.socket, self._writer = socket.socketpair()
        self.socket.setblocking(False)
        self._writer.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self.socket, select.POLLIN)
        self._woken = False

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with contextlib.suppress(OSError):
                self._writer.send(b"\0")

    def clear(self) -> bytes:
        """Call this before looking for work, so that no wake-up is missed."""
        try:
            return self.socket.recv(4096)
        except BlockingIOError:
            return b""
        finally:
            self._woken = False

    def wait(self, timeout: float) -> bytes:
        return self.clear() if self._poller.poll(max(timeout, 0) * 1000) else b""

    def wait_for_stops(self, timeout: float) -> list[int]:
        """Wait, and return the numbers of the stop signals that came."""
        return [number for number in self.wait(timeout) if number in STOP_SIGNALS]

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Have stop signals write to the socket, even while the main thread is inside C code."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handlers = {number: signal.signal(number, lambda *_: None) for number in STOP_SIGNALS}
        wakeup = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)

        def restore() -> None:
            if handlers:
                signal.set_wakeup_fd(wakeup)
            while handlers:
                signal.signal(*handlers.popitem())

        # A signal to a receiver's forked child must stop that child, and not us.
        os.register_at_fork(after_in_child=restore)
        try:
            yield
        finally:
            restore()

    def close(self) -> None:
        self.socket.close()
        self._writer.close()
