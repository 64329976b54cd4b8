from argparse import ArgumentParser
from typing import Any

from ..base import PubSubCommand
from ..pubsub import (
    FURTHER_SUBCOMMANDS,
    conflict,
    dead,
    groups,
    monitoring,
    outbox,
    prune,
    publish,
    retry,
    scheduled,
    show,
    tail,
)

SUBCOMMANDS = (
    monitoring,
    show,
    dead,
    retry,
    scheduled,
    conflict,
    groups,
    publish,
    tail,
    outbox,
    prune,
)


class Command(PubSubCommand):
    help = "Inspects and manages channels, groups and dead letters."
    requires_system_checks = ["reliable_pubsub"]
    stealth_options = ("interactive",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(required=True, metavar="subcommand")
        for module in (*SUBCOMMANDS, *FURTHER_SUBCOMMANDS):
            module.register(subcommands)

    def handle(self, *args: Any, **options: Any) -> None:
        options["action"](self, options)
