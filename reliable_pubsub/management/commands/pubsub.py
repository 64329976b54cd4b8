from argparse import ArgumentParser
from typing import Any

from ..base import PubSubCommand
from ..pubsub import conflict, dead, groups, monitoring, publish, retry, show, tail, upkeep


class Command(PubSubCommand):
    help = "Inspects and manages channels, groups and dead letters."
    requires_system_checks = ["reliable_pubsub"]
    stealth_options = ("interactive",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(required=True, metavar="subcommand")
        for module in (monitoring, show, dead, retry, conflict, groups, publish, tail, upkeep):
            module.register(subcommands)

    def handle(self, *args: Any, **options: Any) -> None:
        options["action"](self, options)
