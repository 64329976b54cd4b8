"""What `pubsub dead` and `pubsub retry` share: choosing failed messages, and listing them."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from django.core.management.base import CommandError

from ...conf import get_config
from ...content.records import Delivery
from ...operations import groups
from ...operations.failures.base import Batches, FailedMessages
from ...operations.failures.selection import Question
from ...operations.wording import counted
from ...telemetry.log import brief, printable
from ..base import PubSubCommand
from .terminal import Options, confirm, operator, progress, table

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
        self._ids, self._cause = ids, cause
        self.count = self.total if cause is None else self._count_of(cause)
        if ids:
            self._named = self.messages.with_ids(ids)
            self.count = sum(map(len, self._named))

    def batches(self) -> Batches:
        return self._named if self._ids else self.messages.matching(cause=self._cause or "")

    def ask(self, command: PubSubCommand) -> Question:
        """Settle which messages are meant, and show their errors if those differ."""
        question = self.messages.question(self.batches())
        if len(question.wordings) > 1:
            for wording, count in question.wordings:
                command.stderr.write(printable(f"{count:>7,}  {wording}"), style_func=str)
        return question

    def act(
        self, command: PubSubCommand, question: Question, action: Callable[[list[Delivery]], int]
    ) -> int:
        batches = self.messages.selected(question.selection)
        count = progress(command, map(action, batches), question.total)
        if count < question.total:
            command.say(f"{question.total - count:,} of them had moved on, and were left alone.")
        return count

    def discard(self, command: PubSubCommand, options: Options) -> None:
        noun, question = self.messages.noun, self.ask(command)
        if not question.total:
            command.say(self.none)
            return
        how_many = counted(question.total, noun)
        confirm(command, options, f"Delete {how_many} of {self.whose} for good?")
        count = self.act(command, question, partial(self.messages.discard, by=operator()))
        command.say(f"Discarded {counted(count, noun)}.")

    @property
    def none(self) -> str:
        messages = self.messages
        return f"Group {messages.group} has no {messages.noun}s on {messages.channel.name}."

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
            (c.name, f"{c.messages:,}", c.receiver or "-", c.where or "-", brief(c.error, 200))
            for c in choice.messages.causes(choice.total)
        ]
        return table(command, ("CAUSE", "MESSAGES", "RECEIVER", "WHERE", "ERROR"), rows)
    for message in chain.from_iterable(choice.batches()):
        error = brief(message.report.error, 120)
        if choice.messages.channel.functions:
            error = f"{message.report.receiver or '-'}  {error}"
        command.say(f"{message.id}  {time_of(message)}  attempts: {message.attempts}  {error}")
