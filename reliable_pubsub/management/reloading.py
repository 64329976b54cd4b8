"""Runs a consumer under Django's autoreloader: a parent that restarts, and a child that watches.

Signals wake a thread and never raise. A Ctrl-C reaches the child twice, from the terminal and from
the parent, and an exception from the second would interrupt its orderly stop.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.utils import autoreload

from ..consumer.loop import Consumer
from ..runtime.waker import Waker
from ..telemetry.log import logger
from .base import as_sentences

EXIT_CHANGED = 3  # The autoreloader's.
TICK = 0.1


def run_with_reloader(command: BaseCommand, prepare: Callable[[], Consumer]) -> None:
    with closing(Waker()) as waker, waker.catching_signals():
        if os.environ.get(autoreload.DJANGO_AUTORELOAD_ENV) == "true":
            _consume_until_a_change(command, prepare, waker)
        else:
            _keep_restarting(command, waker)


def _keep_restarting(command: BaseCommand, waker: Waker) -> None:
    """Django's own reloader would exit when a typo keeps the child from starting."""
    watcher = autoreload.StatReloader()
    for app in apps.get_app_configs():  # For modules that this process has never imported.
        if not autoreload.is_django_path(app.path):
            watcher.watch_dir(Path(app.path), "**/*.py")
    while True:
        before = dict(watcher.snapshot_files())
        code = _run_child(waker)
        if code == 0:
            return
        if code != EXIT_CHANGED:
            command.stderr.write("Waiting for a change.")
            while dict(watcher.snapshot_files()) == before:
                if waker.wait_for_stops(watcher.SLEEP_TIME):
                    return


def _run_child(waker: Waker) -> int:
    """Return its exit code, or 0 if we were asked to stop."""
    environment = os.environ | {autoreload.DJANGO_AUTORELOAD_ENV: "true"}
    signalled = False
    with subprocess.Popen(autoreload.get_child_arguments(), env=environment) as child:
        while child.poll() is None:
            for number in waker.wait_for_stops(TICK):
                if signalled:
                    child.kill()
                    sys.exit(128 + number)
                signalled = True
                child.terminate()
    return 0 if signalled else child.returncode


def _consume_until_a_change(
    command: BaseCommand, prepare: Callable[[], Consumer], waker: Waker
) -> None:
    consumers: list[Consumer] = []
    changed = threading.Event()

    def consume() -> None:
        try:
            with as_sentences():
                command.check(databases=[])
                consumers.append(prepare())
                consumers[0].run()
        except CommandError as error:
            command.stderr.write(f"{error}\nWaiting for a change.")

    def watch() -> None:
        try:
            autoreload.get_reloader().run(consuming)
        except SystemExit:  # How the reloader reports a change.
            changed.set()

    autoreload.ensure_echo_on()  # A debugger may have been open at the last restart.
    consuming = threading.Thread(target=autoreload.check_errors(consume), daemon=True)
    watching = threading.Thread(target=watch, daemon=True)
    consuming.start()
    watching.start()
    stops: list[int] = []
    while watching.is_alive() and not stops:
        stops = waker.wait_for_stops(TICK)
    if consumers:  # Leaving properly saves the next process a wait of one lease.
        consumers[0].stop()
        logger.info("Stopping.")
        consuming.join()
    if not stops:
        sys.exit(EXIT_CHANGED if changed.is_set() else 1)
