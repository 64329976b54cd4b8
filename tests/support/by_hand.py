"""A consumer and an operator that need no process."""

import io
import itertools
from typing import NamedTuple
from unittest import mock

from django.core.management import call_command

from reliable_pubsub.broker import exchange
from reliable_pubsub.content.records import Failure, Report
from reliable_pubsub.transport.client import get_client

HOUR_MS = 3_600_000
EXPIRED = -1000  # A lease that has run out as soon as it is granted.


class Puppet:
    """A consumer that does only what it is told. It gives back whatever it doesn't name."""

    def __init__(self, name="puppet", group="main", channel="orders"):
        self.name, self.group, self.channel = name, group, channel
        self._numbers = itertools.count(1)

    def command(self, lease=HOUR_MS, **fields):
        request = exchange.Request(number=next(self._numbers), lease=lease, **fields)
        return exchange.command(self.channel, self.group, self.name, request)

    def exchange(self, **fields):
        return exchange.parse(self.channel, get_client().call(self.command(**fields)))

    def take(self, count, **fields):
        return [each.position for each in self.exchange(want=count, **fields).deliveries]

    def finish_all(self):
        """Handle all that is ready and leave. Return the ids."""
        ids, batch = [], []
        while True:
            reply = self.exchange(want=500, done=[each.position for each in batch])
            if not (batch := reply.deliveries) and not reply.available:
                self.exchange(leaving=True)
                return ids
            ids += [each.id for each in batch]

    def reject_all(self, error="Reject: no"):
        while positions := self.take(500):
            self.exchange(failed=failed(positions, error=error))
        self.exchange(leaving=True)


def failed(positions, delay=None, attempts=1, error="Reject: no"):
    failure = Failure(attempts, delay, Report(error=error))
    return [exchange.Failed.of(position, failure) for position in positions]


class Printed(NamedTuple):
    out: str
    err: str


def pubsub(*args, answer=None):
    """Run a subcommand here. `answer` is text or a function; without one, a question fails."""
    out, err = io.StringIO(), io.StringIO()

    def reply():
        assert answer is not None, f"It asked: {out.getvalue()}"
        return answer() if callable(answer) else answer

    with mock.patch("builtins.input", reply):
        call_command("pubsub", *args, stdout=out, stderr=err)
    return Printed(out.getvalue(), err.getvalue())


def counts(row):
    return row.backlog, row.in_flight, row.retrying, row.dead


def key_names(client):
    """Return the names of all keys, without the part that names the channel."""
    return {key.decode().partition("}:")[2] or key.decode() for key in client.scan_iter(count=1000)}
