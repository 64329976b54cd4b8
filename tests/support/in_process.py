"""Receivers and bursts in the test's own process, for when a process isn't the point."""

import io
from contextlib import contextmanager

from django.core.management import call_command

from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from reliable_pubsub.signals import message_received


@contextmanager
def connected(function, signal=message_received, **options):
    signal.connect(function, **options)
    try:
        yield
    finally:
        signal.disconnect(function, options.get("sender"), options.get("dispatch_uid"))


def burst(*args):
    """Run `run_consumer --burst` with the receivers that are connected, and return its output."""
    output = io.StringIO()
    call_command("run_consumer", "--burst", *args, stdout=output, stderr=output)
    return output.getvalue()


def drain(*args):
    """Run a burst, and return every message that it delivered."""
    messages = []
    with connected(lambda message, **kwargs: messages.append(message)):
        burst(*args)
    return messages


def ids_of(messages):
    return [message.id for message in messages]


def data_of(messages):
    return [message.data for message in messages]


def dead_letters(channel="orders", group="main"):
    letters = DeadLetters(get_config().channel(channel), group)
    return [letters.read(letter.position) for batch in letters.all() for letter in batch]
