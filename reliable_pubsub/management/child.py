"""A child's side: it runs one consumer, reports to its parent, and watches its own size."""

import faulthandler
import io
import select
import signal
import socket
import threading

import msgspec
from django.core.management.base import BaseCommand, CommandError

from ..consumer import preflight
from ..consumer.loop import Consumer, new_name, spawn
from ..consumer.supervising import hang_timer
from ..consumer.supervising.processes import launch, memory
from ..consumer.supervising.processes.protocol import PRINT_STACKS, Orders, Report
from ..telemetry.flushing import BRIEF_PATIENCE, flush_and_exit
from ..telemetry.meter import Meter
from .base import as_sentences

REPORT_INTERVAL = 0.1
# Reports in a row without a move. Seconds would not do: after a pause every loop looks stuck.
STUCK_REPORTS = 50


class Child:
    def __init__(self, orders: Orders, meter: Meter | None) -> None:
        self._orders, self._meter = orders, meter
        self._socket = socket.socket(fileno=orders.socket)
        self._socket.setblocking(True)  # Whatever the project's default time-out is.
        self._report, self._sending = Report(), threading.Lock()
        self._unmoved = 0

    def run(self) -> int:
        """Return the exit code. The parent tells the user of an error, once for all children."""
        # Without `chain` it would live on, and the call that the signal cut short would succeed.
        faulthandler.register(PRINT_STACKS, file=2, chain=True)
        try:
            with as_sentences():
                self._consumer = self._prepare()
                self._send()  # The parent must know our name before we lease anything.
                spawn("report", self._keep_in_touch)
                signal.signal(signal.SIGINT, signal.default_int_handler)  # See tether.py.
                return self._consumer.run()
        except CommandError as error:
            self._report.error = str(error)
            return 1
        finally:
            self._end()

    def _prepare(self) -> Consumer:
        orders, report = self._orders, self._report
        if orders.runs_checks:  # They import modules. The parent has shown their warnings.
            BaseCommand(stderr=io.StringIO()).check(databases=[])
        routes = preflight.choose_routes(orders.channels)
        if orders.fingerprint and orders.fingerprint != launch.fingerprint(routes):
            raise CommandError(
                "A new process doesn't get the same receivers, group and Redis as this one. With "
                "--processes or --max-memory, they must come from the settings and installed apps."
            )
        self._check_starting_size()
        report.name = new_name()
        report.longest_silence = hang_timer.limit([each.channel for each in routes])
        return Consumer(
            routes,
            concurrency=orders.concurrency,
            grace=orders.grace,
            burst=orders.burst,
            meter=self._meter,
            name=report.name,
            has_parent=True,
            on_ready=self._on_ready,
            on_alive=self._on_alive,
            on_exit=self._end,
        )

    def _on_ready(self) -> None:
        self._check_starting_size()
        self._report.is_ready = True
        self._send()  # Now, since the first message may kill us.

    def _on_alive(self) -> None:
        self._unmoved, self._report.moved = 0, True

    def _end(self) -> None:
        self._report.has_ended = True
        if self._report.is_ready:
            self._report.has_fetched = self._consumer.has_fetched
        self._send()

    def _check_starting_size(self) -> None:
        if size := self._size_past_limit():
            raise CommandError(
                f"--max-memory is {memory.in_words(self._orders.max_memory or 0)}, but a consumer "
                f"takes {memory.in_words(size)} before its first message. Raise the limit."
            )

    def _size_past_limit(self) -> int:
        limit = self._orders.max_memory
        return size if limit and (size := memory.resident()) > limit else 0

    def _keep_in_touch(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while True:
            if poller.poll(REPORT_INTERVAL * 1000):
                self._obey()
            if not self._report.has_ended:
                self._look_at_self()
            self._send()

    def _obey(self) -> None:
        try:
            order = self._socket.recv(1)
        except ConnectionError:
            order = b""
        if not order:  # The parent is dead.
            flush_and_exit(1, BRIEF_PATIENCE)
        self._consumer.stop()

    def _look_at_self(self) -> None:
        report = self._report
        self._unmoved += 1
        if self._unmoved > STUCK_REPORTS and not report.is_stuck:
            report.is_stuck = True
            faulthandler.dump_traceback(file=2)
            self._consumer.stop()
        if report.is_ready and not report.outgrew and (size := self._size_past_limit()):
            report.outgrew = size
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
