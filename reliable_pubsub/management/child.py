"""What `run_consumer` does in a process that a parent has started."""

import io

from django.core.management.base import BaseCommand, CommandError

from ..consumer import preflight
from ..consumer.loop import Consumer
from ..consumer.routes import Route
from ..consumer.supervising.processes import launch
from ..consumer.supervising.processes.child import Child
from ..consumer.supervising.processes.protocol import Orders
from ..telemetry.meter import Meter
from .base import as_sentences


def run_as_child(orders: Orders, meter: Meter | None) -> int:
    """Return the exit code."""
    child = Child(orders, meter)
    try:
        with as_sentences():
            consumer = Consumer(
                _choose_routes(orders),
                concurrency=orders.concurrency,
                grace=orders.grace,
                burst=orders.burst,
                meter=meter,
                has_parent=True,
                on_ready=child.on_ready,
                on_alive=child.on_alive,
                on_exit=child.end,
            )
            return child.run(consumer)
    except CommandError as error:
        child.note_error(error)
        return 1
    finally:
        child.end()


def _choose_routes(orders: Orders) -> list[Route]:
    if orders.runs_checks:  # They import modules. The parent has shown their warnings.
        BaseCommand(stderr=io.StringIO()).check(databases=[])
    routes = preflight.choose_routes(orders.channels)
    if orders.fingerprint and orders.fingerprint != launch.fingerprint(routes):
        raise CommandError(
            "A new process doesn't get the same receivers, group and Redis as this one. With "
            "--processes or --max-memory, they must come from the settings and installed apps."
        )
    return routes
