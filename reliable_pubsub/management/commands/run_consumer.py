import io
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.core.management.base import CommandError

from ...broker import inspection
from ...conf import environment, get_config
from ...consumer import preflight
from ...consumer.loop import Consumer
from ...consumer.routes import Route
from ...consumer.supervising.processes import launch
from ...consumer.supervising.processes.parent import Parent
from ...consumer.supervising.processes.protocol import Orders
from ...operations.health import troubles_of
from ...signals import Receiver, message_dead, messages_recovered
from ...telemetry.log import logger
from ...telemetry.meter import Meter
from ...transport import location
from .. import startup
from ..arguments import seconds, size, whole_number
from ..base import PubSubCommand
from ..child import run_as_child
from ..liveness import LivenessFile
from ..reloading import run_with_reloader

if TYPE_CHECKING:
    from ...telemetry.metrics import Metrics


class Command(PubSubCommand):
    help = "Delivers messages to the receivers of message_received, until it is stopped."
    _was_typed = False  # This process's command line names the command.

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "channels",
            nargs="*",
            default=[],
            metavar="channel",
            help="Default: all that have a receiver.",
        )
        add(
            "--queue",
            action="append",
            default=[],
            dest="queues",
            metavar="QUEUE",
            help="Serve this queue of TASKS, and only the channels that are named. Repeatable.",
        )
        add("--concurrency", type=whole_number(1, 2000), default=1, help="Messages at a time.")
        add("--processes", type=whole_number(1, 256), help="Consumers to run under one parent.")
        add("--max-memory", type=size, help="Replace a consumer that outgrows this, as in 512M.")
        add("--grace", type=seconds, default=25.0, help="Seconds to finish in, after SIGTERM.")
        mode = parser.add_mutually_exclusive_group().add_argument
        mode("--burst", action="store_true", help="Recover, handle all that is ready, and exit.")
        mode("--reload", action="store_true", help="Restart when code changes. For development.")
        add("--metrics-port", type=whole_number(1, 65535), help="Serve Prometheus metrics.")
        add("--metrics-address", default="127.0.0.1", help="Default: 127.0.0.1.")
        add("--liveness-file", type=Path, help="Touched every second, unless the loop is stuck.")

    def run_from_argv(self, argv: list[str]) -> None:
        self._was_typed = argv[1:] == sys.argv[1:] == sys.orig_argv[1 - len(sys.argv) :]
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        self._orders = launch.take_orders()
        # Checks come later in a child, and under the reloader, where a broken project must wait.
        if options["reload"] or self._orders:
            options["skip_checks"] = True
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        is_parent = bool(options["processes"] or options["max_memory"])
        if is_parent and options["reload"]:
            raise CommandError("--reload runs one process: leave out --processes and --max-memory.")
        if options["queues"] and not self._orders:
            queues = options["queues"]
            named = preflight.channels_of_queues([queues] if isinstance(queues, str) else queues)
            options["channels"] = [*options["channels"], *named]
        here = environment.current()
        if here.replace_consumer(options["channels"], burst=options["burst"], is_parent=is_parent):
            return
        preflight.check_platform()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Into a pipe, print() would show much later.
            # Whole lines, or under PYTHONUNBUFFERED a log line could land inside a print().
            sys.stdout.reconfigure(line_buffering=True, write_through=False)
        if self._orders:
            meter = _new_meter() if self._orders.has_metrics else None
            sys.exit(run_as_child(self._orders, meter))
        elif is_parent:
            self._prepare_parent(options).run()
        elif options["reload"]:
            run_with_reloader(self, lambda: self._prepare(options))
        elif code := self._prepare(options).run():
            raise CommandError("A receiver ran past HANDLER_TIMEOUT.", returncode=code)

    def _prepare(self, options: dict[str, Any]) -> Consumer:
        routes = self._choose_routes(options)
        concurrency = options["concurrency"]
        metrics = self._serve_metrics(routes, options, is_parent=False)
        return Consumer(
            routes,
            concurrency=concurrency,
            grace=options["grace"],
            burst=options["burst"],
            meter=metrics.meter if metrics else None,
            on_ready=lambda: self.say(f"Ready, for {concurrency} at a time."),
            on_alive=_sign_of_life(options),
        )

    def _prepare_parent(self, options: dict[str, Any]) -> Parent:
        if self._was_typed:
            command = launch.own_command_line()
        else:
            name = type(self).__module__.rpartition(".")[2]
            command = launch.django_command_line(name, options["verbosity"])
        routes = self._choose_routes(options)
        processes = options["processes"] or 1
        metrics = self._serve_metrics(routes, options, is_parent=True)
        if startup.exports_on_one_port():
            logger.warning(
                "%s serves only this parent, which runs no receiver. For the consumers' metrics "
                "set %s, or use --metrics-port with PROMETHEUS_MULTIPROC_DIR.",
                startup.EXPORT_PORT,
                startup.EXPORT_PORTS,
            )
        orders = Orders(
            channels=list(options["channels"]),
            concurrency=options["concurrency"],
            grace=options["grace"],
            burst=bool(options["burst"]),
            max_memory=options["max_memory"],
            runs_checks=not options["skip_checks"],
            has_metrics=metrics is not None,
            fingerprint=launch.fingerprint(routes),
        )
        where = "1 process" if processes == 1 else f"each of {processes} processes"
        return Parent(
            command,
            orders,
            list(dict.fromkeys(each.channel for each in routes)),
            processes=processes,
            # call_command()'s caller may have children of its own to wait for.
            reaps_orphans=self._was_typed or os.getpid() == 1,
            meter=metrics.meter if metrics else None,
            on_ready=lambda: self.say(f"Ready, for {orders.concurrency} at a time in {where}."),
            on_alive=_sign_of_life(options),
            on_child_exit=metrics.forget_process if metrics else lambda pid: None,
        )

    def _choose_routes(self, options: dict[str, Any]) -> list[Route]:
        routes = preflight.choose_routes(options["channels"])
        preflight.check_log_table([each.channel for each in routes])
        self._introduce(routes)
        self._name_unread_lists(routes, options["channels"])
        return routes

    def _introduce(self, routes: Sequence[Route]) -> None:
        self.say(f"Redis: {location.describe(get_config())}")
        self.say(f"Group: {get_config().group}")
        for queue in dict.fromkeys(each.channel.queue for each in routes if each.channel.queue):
            self.say(f"Queue of tasks: {queue}")
        others = [each for each in routes if not each.channel.queue]
        for channel, own in groupby(others, lambda each: each.channel):
            plain = f" (plain Pub/Sub, backup list {channel.backup_list})"
            self.say(f"Channel: {channel.name}{plain if channel.plain_pubsub else ''}")
            for route in own:
                for receiver in route.receivers():
                    self.say(f"  {_describe(receiver, route.group)}")

    def _name_unread_lists(self, routes: Sequence[Route], names: Sequence[str]) -> None:
        served = {each.channel for each in routes}
        for channel in get_config().select(*names):
            if channel.plain_pubsub and channel not in served:
                self.say(
                    f"Channel {channel.name} has no receiver, so this consumer doesn't listen to "
                    f"it or read its backup list {channel.backup_list}."
                )

    def _serve_metrics(
        self, routes: Sequence[Route], options: dict[str, Any], *, is_parent: bool
    ) -> "Metrics | None":
        address, port = options["metrics_address"], options["metrics_port"]
        if not port:
            return None
        try:
            from ...telemetry.metrics import Metrics

            groups = [(each.channel, each.group) for each in routes]
            metrics = Metrics(
                _new_meter(), groups, inspection.states, troubles_of, is_parent=is_parent
            )
            metrics.serve(address, port)
        except ImportError as error:
            raise CommandError("--metrics-port needs prometheus-client: install it.") from error
        except OSError as error:
            raise CommandError(f"Metrics can't be served on {address}:{port}: {error}") from error
        self.say(f"Metrics: http://{address}:{port}/metrics")
        return metrics


def _describe(receiver: Receiver, group: str) -> str:
    notes = []
    if isinstance(receiver.sender, type):
        notes.append(receiver.sender.__name__)
    if group != get_config().group:
        notes.append(f"group {group}")
    if receiver.batching:
        notes.append(f"batches of {receiver.batching.size}")
    return f"{receiver.name} ({', '.join(notes)})" if notes else receiver.name


def _new_meter() -> Meter:
    meter = Meter(get_config().group or "")
    message_dead.connect(meter.on_dead)
    messages_recovered.connect(meter.on_recovered)
    return meter


def _sign_of_life(options: dict[str, Any]) -> Callable[[], None]:
    path = options["liveness_file"]
    return LivenessFile(Path(path)).touch if path else lambda: None
