"""The one path that commands take to a server, and their results back."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol

from hiredis import ReplyError

from ..exceptions import BrokerError, Unavailable
from .command import Command
from .link import SILENCE, Args, Link, Node, explain_reply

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
        self._commands, self._silence, self._confirmer = commands, silence, confirmer
        self._link: Link | BrokerError
        try:
            self._link = node.take(deadline, silence)
            self._questions = confirmer.questions(self._link) if confirmer else []
            self._link.send([*map(_ARGS, commands), *self._questions], deadline, silence)
        except BrokerError as error:
            self._link = error

    def results(self, deadline: float, reuse: bool = True) -> list[Any]:
        """Return each command's reply or error, and raise if the connection fails."""
        if isinstance(link := self._link, BrokerError):
            raise link
        try:
            count, confirmer = len(self._commands), self._confirmer
            results = link.replies(count + len(self._questions), deadline, self._silence)
            answers = results[count:]
            del results[count:]
            for index, reply in enumerate(results):
                if type(reply) is ReplyError:
                    results[index] = reply = self._resolve(link, index, reply, deadline)
                    if isinstance(reply, BrokerError):
                        confirmer = None
                    if isinstance(reply, Unavailable):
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

    def _resolve(self, link: Link, index: int, reply: Any, deadline: float) -> Any:
        """Send a failed command in another form, if that helps, or else explain its error."""
        command = self._commands[index]
        if str(reply).startswith("NOSCRIPT"):
            whole = ("EVAL", command.source, *command.args[2:])
            [reply] = link.request([whole], deadline, self._silence)
        if isinstance(reply, ReplyError) and command.key_by_key and "CROSSSLOT" in str(reply):
            replies = link.request(command.key_by_key(), deadline, self._silence)
            errors = [each for each in replies if isinstance(each, ReplyError)]
            reply = errors[0] if errors else [value for each in replies for value in each or ()]
        return explain_reply(reply, command.name) if isinstance(reply, ReplyError) else reply
