"""What our commands need while Django is still loading, before any of their own code runs."""

import os
import signal
import sys
import threading

from django.conf import settings
from django.utils.autoreload import DJANGO_AUTORELOAD_ENV

from ..consumer.supervising.processes.protocol import ORDERS_VARIABLE
from ..telemetry.flushing import BRIEF_PATIENCE, flush_and_exit

EXPORT_PORT = "PROMETHEUS_METRICS_EXPORT_PORT"  # django-prometheus opens it in its ready().
EXPORT_PORTS = "PROMETHEUS_METRICS_EXPORT_PORT_RANGE"


def prepare() -> None:
    """Call this before any app's models are imported."""
    command = sys.argv[1:2]
    if command in (["run_consumer"], ["pubsub"]):
        obey_sigterm_as_pid_1()
    if ORDERS_VARIABLE in os.environ:
        _turn_off(EXPORT_PORT)  # Our parent listens there. A range has a port for each process.
    elif command == ["run_consumer"] and os.environ.get(DJANGO_AUTORELOAD_ENV) == "true":
        _turn_off(EXPORT_PORT, EXPORT_PORTS)  # django-prometheus refuses both under the reloader.


def obey_sigterm_as_pid_1() -> None:
    """Linux drops a signal to PID 1 unless it has a handler, where any other process would die."""
    is_main = threading.current_thread() is threading.main_thread()
    if os.getpid() == 1 and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(
            signal.SIGTERM, lambda number, _: flush_and_exit(128 + number, BRIEF_PATIENCE)
        )


def exports_on_one_port() -> bool:
    return bool(getattr(settings, EXPORT_PORT, None)) and not getattr(settings, EXPORT_PORTS, None)


def _turn_off(*names: str) -> None:
    for name in names:
        if hasattr(settings, name):
            setattr(settings, name, None)
