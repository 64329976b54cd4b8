"""
Starts a child as a fresh interpreter.

A fork would share the parent's database connections, lack the threads that the project has
started, such as Sentry's, and be unsafe on macOS.
"""

import hashlib
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ....conf import get_config
from ....exceptions import OperationError
from ....transport import location
from ...routes import Route
from . import tether
from .protocol import ORDERS_VARIABLE, Orders


class CommandLine(NamedTuple):
    words: list[str]
    directory: str | None = None


def own_command_line() -> CommandLine:
    """Repeating it gives a child whatever manage.py sets up."""
    words = [sys.executable, *sys.orig_argv[1:]]
    # The project may have changed directory since, and the script's path may be relative. Python
    # has joined that path to the directory in which we started, so that can be recovered.
    typed_path = sys.orig_argv[-len(sys.argv)]
    full_path = getattr(sys.modules["__main__"], "__file__", None) or ""
    if full_path.endswith(os.sep + typed_path):
        return CommandLine(words, directory=full_path.removesuffix(typed_path))
    return CommandLine(words)


def django_command_line(name: str, verbosity: int) -> CommandLine:
    """For call_command(), whose caller must not run again."""
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise OperationError(
            "Under call_command(), --processes and --max-memory need DJANGO_SETTINGS_MODULE."
        )
    return CommandLine([sys.executable, "-P", "-m", "django", name, f"--verbosity={verbosity}"])


def fingerprint(routes: Sequence[Route]) -> str:
    """Digest the Redis and the receivers, so that a child can tell if it has the same ones."""
    receivers = sorted((each.channel.name, each.group, sorted(_posts(each))) for each in routes)
    return hashlib.sha256(repr((location.describe(get_config()), receivers)).encode()).hexdigest()


def _posts(route: Route) -> list[str]:
    return [repr(post) for post in route.release()[0].posts]


def start(command: CommandLine, orders: Orders) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    orders = msgspec.structs.replace(
        orders, socket=theirs.fileno(), python_path=os.environ.get("PYTHONPATH")
    )
    environment = os.environ | {
        ORDERS_VARIABLE: msgspec.json.encode(orders).decode(),
        # Ours may be incomplete: opentelemetry-instrument, for one, takes itself out of it.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", tether.__file__, str(os.getpid()), *command.words],
            cwd=command.directory,
            stdin=subprocess.DEVNULL,
            env=environment,
            pass_fds=[theirs.fileno()],
        )
    return process, ours


def take_orders() -> Orders | None:
    """In a child, return its orders, and keep them from the programs that receivers start."""
    text = os.environ.pop(ORDERS_VARIABLE, None)
    if text is None:
        return None
    orders = msgspec.json.decode(text, type=Orders)
    os.set_inheritable(orders.socket, False)
    os.environ.pop("PYTHONPATH", None)
    if orders.python_path is not None:
        os.environ["PYTHONPATH"] = orders.python_path
    return orders
