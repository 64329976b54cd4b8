"""pubsub relay, pubsub outbox adopt|clear"""

import contextlib
from typing import Any

from django.core.management.base import CommandError
from django.db import Error as DatabaseError

from ...conf import Channel, get_config
from ...operations.status import status
from ...outbox import inspection
from ...outbox.sweeping import background, bursts, copies
from ...outbox.tables.databases import outbox_connections
from ...runtime import chores
from ...runtime.waker import Waker
from ...telemetry.log import printable
from ..base import PubSubCommand
from .terminal import Options, confirm, subcommand


def register(parent: Any) -> None:
    add = subcommand(parent, "relay", relay)
    add("--burst", action="store_true", help="Send what is waiting, and exit.")

    about = "Decide on the rows of a database that was copied from another installation."
    actions = parent.add_parser("outbox", help=about).add_subparsers(
        required=True, metavar="action"
    )
    for action in (adopt, clear):
        add = subcommand(actions, action.__name__, action, may_ask=True)
        add("channels", nargs="*", default=[], metavar="channel", help="Default: all.")


def relay(command: PubSubCommand, options: Options) -> None:
    """Sweep the outbox and fire timers, until stopped. For a service with no lasting process."""
    with contextlib.suppress(DatabaseError):  # If the database is down, we wait for it.
        if not any(outbox_connections()):
            raise CommandError("The outbox has no table yet: run `manage.py migrate`.")
    if options["burst"]:
        _relay_once(command)
        return
    with contextlib.closing(Waker()) as waker, waker.catching_signals():
        command.say("Ready, relaying the outbox.")
        # On threads, since a database driver may hang, or swallow an exception that interrupts it.
        background.start(even_in_tests=True)
        chores.start()
        while not waker.wait_for_stops(60):
            pass
        chores.stop()
        background.stop(last_work=0)


def _relay_once(command: PubSubCommand) -> None:
    config = get_config()
    chores.catch_up()
    swept = bursts.sweep(config.select())
    command.say(f"Sent {swept.recovered.total():,}.")
    causes = [str(error) for error in swept.errors]
    for connection in outbox_connections():
        unlisted = inspection.unlisted_with_unsent_rows(connection)
        causes += [f"{name!r} is not in RELIABLE_PUBSUB['CHANNELS']" for name in unlisted]
    if causes:
        text = " ".join(dict.fromkeys(f"{cause.rstrip('.')}." for cause in causes))
        raise CommandError(printable(f"Rows are still waiting: {text}"))


def adopt(command: PubSubCommand, options: Options) -> None:
    """Send the held rows, and let the held timers fire, in the other installation's place."""
    channels = _confirmed(command, options, "Send {} of another installation from here?")
    command.say(f"Adopted {bursts.act(channels, copies.adopt):,} held rows and timers.")


def clear(command: PubSubCommand, options: Options) -> None:
    """Delete the held rows and timers, as on a staging copy of production."""
    channels = _confirmed(command, options, "Delete {} of another installation for good?")
    command.say(f"Deleted {bursts.act(channels, copies.clear):,} held rows and timers.")


def _confirmed(command: PubSubCommand, options: Options, question: str) -> list[Channel]:
    """Return the channels that have something held."""
    held = {row.channel: row.held for row in status(*options["channels"]) if row.held}
    if held:
        confirm(command, options, question.format(f"{sum(held.values()):,} rows and timers"))
    return [get_config().channel(name) for name in held]
