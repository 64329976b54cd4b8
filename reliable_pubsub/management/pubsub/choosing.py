"""What `pubsub dead` and `pubsub retry` share: choosing failed messages, and listing them."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from django.core.management.base import CommandError

from ...conf import get_config
from ...content.records import Delivery
from ...operations import groups
from ...operations.failures.base import Batches, FailedMessages
from ...telemetry.log import brief
from ..base import PubSubCommand
from .terminal import Options, table

M = TypeVar("M", bound=FailedMessages)


def add_arguments(add: Any, noun: str, *, is_list: bool) -> None:
    add("channel")
    add("ids", nargs="*", default=[], metavar="id")
    add("--all", action="store_true", help=f"Every {noun} of the group.")
    add("--cause", help="Those with this cause, as `list --by-cause` names it.")
    add("--group", help="Default: the GROUP setting.")
    if is_list:
        add("--by-cause", action="store_true", help="Count them by cause.")


class Choice(Generic[M]):
    """The messages that a command line names: by id, by cause, or all."""

    def __init__(self, kind: type[M], options: Options) -> None:
        ids = options["ids"]
        cause = options["cause"]
        if bool(ids) == (options["all"] or cause is not None):
            raise CommandError("Give either message ids or --all, or else a --cause.")
        channel = get_config().channel(options["channel"])
        self.group = groups.find(channel, options["group"])
        self.messages = kind(channel, self.group.name)
        self.whose = f"{self.group.name} on {channel.name}"
        self.total: int = getattr(self.group, kind.state)
        self.batches: Batches
        if ids:
            self.batches = self.messages.with_ids(ids)
            self.count = sum(map(len, self.batches))
        elif cause is None:
            self.count = self.total
            self.batches = self.messages.so_far(self.messages.all())
        else:
            self.count = self._count_of(cause)
            self.batches = self.messages.so_far(self.messages.matching(cause=cause))

    def _count_of(self, cause: str) -> int:
        for each in self.messages.causes(self.total):
            if each.name == cause:
                return each.messages
        raise CommandError(f"No {self.messages.noun} of {self.whose} has the cause {cause!r}.")


def list_messages(
    command: PubSubCommand,
    kind: type[FailedMessages],
    options: Options,
    time_of: Callable[[Delivery], str],
) -> None:
    choice = Choice(kind, options | {"all": not options["ids"]})
    command.say(f"{kind.noun.capitalize()}s of {choice.whose}: {choice.count:,}")
    if options["by_cause"]:
        rows = [
            (cause.name, f"{cause.messages:,}", cause.receiver or "-", brief(cause.error, 120))
            for cause in choice.messages.causes(choice.total)
        ]
        return table(command, ("CAUSE", "MESSAGES", "RECEIVER", "ERROR"), rows)
    if options["ids"]:
        batches = choice.batches
    else:  # Unlike an action, a list keeps those that fail again while it is read.
        batches = choice.messages.matching(cause=options["cause"] or "")
    for message in chain.from_iterable(batches):
        error = brief(message.report.error, 120)
        command.say(f"{message.id}  {time_of(message)}  attempts: {message.attempts}  {error}")
