"""Runs a consumer under Django's autoreloader: a parent that restarts, and a child that watches."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.utils import autoreload

from ..consumer.loop import Consumer
from ..log import logger
from .base import as_sentences

EXIT_CHANGED = 3  # The autoreloader's.


def run_with_reloader(command: BaseCommand, prepare: Callable[[], Consumer]) -> None:
    if os.environ.get(autoreload.DJANGO_AUTORELOAD_ENV) == "true":
        _consume_until_a_change(command, prepare)
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _keep_restarting(command)


def _keep_restarting(command: BaseCommand) -> None:
    """Django's own parent ends with a child that can't start: only runserver survives a typo."""
    watcher = autoreload.StatReloader()
    for app in apps.get_app_configs():  # For modules that this process has never imported.
        if not autoreload.is_django_path(app.path):
            watcher.watch_dir(Path(app.path), "**/*.py")
    while True:
        before = dict(watcher.snapshot_files())
        if (code := _run_child()) == 0:
            return
        if code != EXIT_CHANGED:
            command.stderr.write("Waiting for a change.")
            while dict(watcher.snapshot_files()) == before:
                time.sleep(watcher.SLEEP_TIME)


def _run_child() -> int:
    environment = os.environ | {autoreload.DJANGO_AUTORELOAD_ENV: "true"}
    child = subprocess.Popen(autoreload.get_child_arguments(), env=environment)
    try:
        return child.wait()
    except KeyboardInterrupt:
        child.terminate()
        child.wait()
        raise
    finally:
        child.kill()  # After a second signal.


def _consume_until_a_change(command: BaseCommand, prepare: Callable[[], Consumer]) -> None:
    running: list[tuple[Consumer, threading.Thread]] = []

    def consume() -> None:
        try:
            with as_sentences():
                command.check(databases=[])
                consumer = prepare()
                running.append((consumer, threading.current_thread()))
                consumer.run()
        except CommandError as error:
            command.stderr.write(f"{error}\nWaiting for a change.")

    try:
        autoreload.run_with_reloader(consume)
    finally:
        # The reloader just exits. Leaving properly saves the next process a wait of one lease.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The parent passes a Ctrl-C on as well.
        for consumer, thread in running:
            consumer.stop()
            logger.info("Stopping.")
            thread.join()
