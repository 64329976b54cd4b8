"""pubsub relay, pubsub prune"""

import contextlib
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError
from django.db import Error as DatabaseError

from ...consumer.background import relay_until
from ...consumer.waker import Waker
from ...operations.prune import prune
from ...operations.wording import counted
from ...outbox import rows as outbox
from ...outbox.relay import relay_all
from ...telemetry.log import printable
from ..arguments import seconds
from ..base import PubSubCommand
from .terminal import Options, confirm, progress, subcommand


def register(parent: Any) -> None:
    add = subcommand(parent, "relay", relay)
    add("--burst", "--once", action="store_true", help="Send what is waiting, and exit.")

    add = subcommand(parent, "prune", prune_log, may_ask=True)
    add("--older-than", type=seconds, required=True, help="A duration such as 12h or 30d.")


def relay(command: PubSubCommand, options: Options) -> None:
    """Send waiting outbox rows, until stopped. For a service that runs no consumer."""
    with contextlib.suppress(DatabaseError):  # If the database is down, we wait for it.
        if not outbox.table.exists():
            raise CommandError("The outbox has no table yet: run `manage.py migrate`.")
    if options["burst"]:
        sent, errors = relay_all()
        command.say(f"Sent {sum(sent.values()):,}.")
        if errors:
            causes = " ".join(dict.fromkeys(f"{str(each).rstrip('.')}." for each in errors))
            raise CommandError(printable(f"Rows are still waiting: {causes}"))
        return
    with contextlib.closing(Waker()) as waker, waker.catching_signals():
        command.say("Ready, relaying the outbox.")
        _relay_until_signal(waker)


def _relay_until_signal(waker: Waker) -> None:
    """On a thread, since a database driver may hang, or swallow an exception that interrupts it."""
    stop, errors = threading.Event(), list[BaseException]()

    def run() -> None:
        try:
            relay_until(stop)
        except BaseException as error:
            errors.append(error)
            waker.wake()

    (thread := threading.Thread(target=run, name="pubsub-relay", daemon=True)).start()
    while not (errors or waker.wait_for_stops(60)):
        pass
    stop.set()
    thread.join(1)  # Stopping half way is as safe as a crash.
    if errors:
        raise errors[0]


def prune_log(command: PubSubCommand, options: Options) -> None:
    """Delete old DB_LOG rows, except those whose message could still be delivered."""
    older_than, kept = timedelta(seconds=options["older_than"]), 0

    def deleted() -> Iterator[int]:
        nonlocal kept
        for gone, needed in prune(older_than):
            kept += needed
            yield gone

    confirm(command, options, f"Delete the log's rows older than {older_than} for good?")
    total = progress(command, deleted())
    rows = counted(total, "row")
    command.say(f"Deleted {rows}; kept {kept:,} whose message could still be delivered.")
