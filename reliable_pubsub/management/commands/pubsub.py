from argparse import ArgumentParser
from typing import Any

from ..base import PubSubCommand
from ..pubsub import (
    conflict,
    dead,
    groups,
    messages,
    monitoring,
    outbox,
    prune,
    retry,
    scheduled,
    show,
)


class Command(PubSubCommand):
    help = "Inspects and manages channels, groups and dead letters."
    requires_system_checks = ["reliable_pubsub"]
    stealth_options = ("interactive",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(required=True, metavar="subcommand")
        for module in (
            monitoring,
            show,
            dead,
            retry,
            scheduled,
            conflict,
            groups,
            messages,
            outbox,
            prune,
        ):
            module.register(subcommands)

    def handle(self, *args: Any, **options: Any) -> None:
        options["action"](self, options)
