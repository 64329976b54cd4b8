"""The one path that commands take to a server, and their results back."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol

from hiredis import ReplyError

from ..exceptions import BrokerError, Unavailable
from .command import Command
from .link import SILENCE, Args, Link
from .node import Node
from .replies import explain_reply

_ARGS = attrgetter("args")


class NotConfirmed(BrokerError):
    """The primary has the write, but a failover could lose it. The connection is sound."""


class Confirmer(Protocol):
    def questions(self, link: Link) -> list[Args]:
        """Return what to ask along with a write, to save a round trip."""

    def confirm(self, link: Link, key: str, answers: list[Any], deadline: float) -> None: ...


class RoundTrip:
    """Sends commands at once. `results()` waits, so several servers can work at the same time."""

    def __init__(
        self,
        node: Node,
        commands: Sequence[Command],
        deadline: float,
        silence: float = SILENCE,
        confirmer: Confirmer | None = None,
    ) -> None:
        """If no command fails, the `confirmer` gets the connection and the first key."""
        self._commands = commands
        self._silence = silence
        self._confirmer = confirmer
        self._link: Link | BrokerError
        try:
            self._link = node.take(deadline, silence)
            self._questions = confirmer.questions(self._link) if confirmer else []
            self._link.send([*map(_ARGS, commands), *self._questions], deadline, silence)
        except BrokerError as error:
            self._link = error

    def results(self, deadline: float, reuse: bool = True) -> list[Any]:
        """Return each command's reply or error, and raise if the connection fails."""
        link = self._link
        if isinstance(link, BrokerError):
            raise link
        count = len(self._commands)
        confirmer = self._confirmer
        try:
            results = link.replies(count + len(self._questions), deadline, self._silence)
            answers = results[count:]
            del results[count:]
            if ReplyError in map(type, results):
                errors = self._replace_error_replies(link, results, deadline)
                confirmer = None if errors else confirmer
                if any(isinstance(each, Unavailable) for each in errors):
                    reuse = False
                    link.node.reset()
            if confirmer:
                confirmer.confirm(link, self._commands[0].key, answers, deadline)
        except NotConfirmed:
            link.node.put(link)  # Every reply has been read.
            raise
        except BrokerError:
            link.close()
            raise
        if reuse:
            link.node.put(link)
        else:
            link.close()
        return results

    def _replace_error_replies(self, link: Link, results: list[Any], deadline: float) -> list[Any]:
        """Put a result or an exception in the place of each. Return the exceptions."""
        for index, command in enumerate(self._commands):
            if type(results[index]) is ReplyError:
                results[index] = self._resend_or_explain(link, command, results[index], deadline)
        return [each for each in results if isinstance(each, BrokerError)]

    def _resend_or_explain(self, link: Link, command: Command, reply: Any, deadline: float) -> Any:
        """Send a failed command in another form, if that helps, or else explain its error."""
        if str(reply).startswith("NOSCRIPT"):
            whole = ("EVAL", command.source, *command.args[2:])
            [reply] = link.request([whole], deadline, self._silence)
        if isinstance(reply, ReplyError) and command.key_by_key and "CROSSSLOT" in str(reply):
            reply = _joined(link.request(command.key_by_key(), deadline, self._silence))
        return explain_reply(reply, command.name) if isinstance(reply, ReplyError) else reply


def _joined(replies: list[Any]) -> Any:
    """Return the arrays as one, as a single command would have replied, or else the first error."""
    values: list[Any] = []
    for reply in replies:
        if isinstance(reply, ReplyError):
            return reply
        values += reply or ()
    return values
