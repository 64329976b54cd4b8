"""A child's side: it reports to its parent, obeys it, and watches its own loops and size."""

import faulthandler
import select
import signal
import socket
import threading
import typing
from collections.abc import Sequence

import msgspec
from django.core.management.base import CommandError

from ....conf import Channel
from ....telemetry.flushing import BRIEF_PATIENCE, flush_and_exit
from ....telemetry.meter import Meter
from ...threads import spawn
from .. import hang_timer
from . import memory
from .protocol import PRINT_STACKS, ChildReport, Orders

REPORT_INTERVAL = 0.1
# Reports in a row without a sign of life. Seconds would not do: after the whole process has stood
# still, every loop would look stuck.
STUCK_REPORTS = 50


class Supervised(typing.Protocol):
    """What a child needs of its consumer."""

    name: str
    channels: Sequence[Channel]

    @property
    def has_fetched(self) -> bool: ...
    def run(self) -> int: ...
    def stop(self) -> None: ...
    def retire(self) -> None: ...


class Child:
    """The consumer is to call on_ready(), on_alive() and, before an abrupt exit, end()."""

    def __init__(self, orders: Orders, meter: Meter | None) -> None:
        self._max_memory = orders.max_memory
        self._meter = meter
        self._socket = socket.socket(fileno=orders.socket)
        self._socket.setblocking(True)  # Whatever the project's default time-out is.
        self._report = ChildReport()
        self._sending = threading.Lock()
        self._lifeless_reports = 0
        # Without `chain` we would live on, and the call that the signal cut short would succeed.
        faulthandler.register(PRINT_STACKS, file=2, chain=True)

    def run(self, consumer: Supervised) -> int:
        """Return the exit code."""
        self._consumer = consumer
        self._check_starting_size()
        self._report.name = consumer.name
        self._report.longest_silence = hang_timer.limit(consumer.channels)
        self._send()  # The parent must know our name before we lease anything.
        spawn("report", self._keep_in_touch)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # tether.py had it ignored.
        return consumer.run()

    def on_ready(self) -> None:
        self._check_starting_size()
        self._report.is_ready = True
        self._send()  # Now, since the first message may kill us.

    def on_alive(self) -> None:
        self._lifeless_reports = 0
        self._report.moved = True

    def note_error(self, error: CommandError) -> None:
        """The parent tells the user of it, once for all children."""
        self._report.error = str(error)

    def end(self) -> None:
        self._report.has_ended = True
        if self._report.is_ready:
            self._report.has_fetched = self._consumer.has_fetched
        self._send()

    def _check_starting_size(self) -> None:
        if size := self._size_past_limit():
            raise CommandError(
                f"--max-memory is {memory.in_words(self._max_memory or 0)}, but a consumer "
                f"takes {memory.in_words(size)} before its first message. Raise the limit."
            )

    def _size_past_limit(self) -> int:
        """Return this process's size if that is over --max-memory, or else 0."""
        if not self._max_memory:
            return 0
        size = memory.resident()
        return size if size > self._max_memory else 0

    def _keep_in_touch(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while True:
            if poller.poll(REPORT_INTERVAL * 1000):
                self._obey()
            if not self._report.has_ended:
                self._stop_if_stuck()
                self._retire_if_outgrown()
            self._send()

    def _obey(self) -> None:
        """The only order is to stop."""
        try:
            order = self._socket.recv(1)
        except ConnectionError:
            order = b""
        if not order:  # The parent is dead.
            flush_and_exit(1, BRIEF_PATIENCE)
        self._consumer.stop()

    def _stop_if_stuck(self) -> None:
        self._lifeless_reports += 1
        if self._lifeless_reports > STUCK_REPORTS and not self._report.is_stuck:
            self._report.is_stuck = True
            faulthandler.dump_traceback(file=2)
            self._consumer.stop()

    def _retire_if_outgrown(self) -> None:
        if not self._report.is_ready or self._report.outgrew:
            return
        if size := self._size_past_limit():
            self._report.outgrew = size
            self._consumer.retire()

    def _send(self) -> None:
        with self._sending:
            self._report.counts = self._meter.take() if self._meter else []
            line = msgspec.json.encode(self._report) + b"\n"
            self._report.moved = False
            try:
                self._socket.sendall(line)
            except ConnectionError:
                flush_and_exit(1, BRIEF_PATIENCE)
