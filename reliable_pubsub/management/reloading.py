"""Runs a consumer under Django's autoreloader."""

import threading
from collections.abc import Callable

from django.core.management.base import BaseCommand, CommandError
from django.utils import autoreload

from ..consumer.loop import Consumer
from .base import as_sentences


def run_with_reloader(command: BaseCommand, prepare: Callable[[], Consumer]) -> None:
    running: list[tuple[Consumer, threading.Thread]] = []

    def consume() -> None:
        autoreload.raise_last_exception()
        try:
            with as_sentences():
                command.check()
                consumer = prepare()
                running.append((consumer, threading.current_thread()))
                consumer.run()
        except CommandError as error:
            command.stderr.write(f"{error}\nWaiting for a change.")

    try:
        autoreload.run_with_reloader(consume)
    finally:
        # The reloader just exits. Leaving properly saves the next process a wait of one lease.
        for consumer, thread in running:
            consumer.stop()
            thread.join()
