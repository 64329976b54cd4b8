"""The recovery pass: sweep backup lists, free expired leases, relay the outbox, trim."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from django.db import Error as DatabaseError

from . import intake, relay
from .broker import backup, upkeep
from .conf import Channel, get_config
from .exceptions import BrokerError
from .log import about, logger
from .signals import messages_recovered


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    errors: dict[str, Exception] = field(default_factory=dict)
    full: set[str] = field(default_factory=set)  # Their lists wait for room in the backlog.

    def report(self, reason: str) -> int:
        for channel, count in (+self.counts).items():
            logger.info(
                "Recovered %d message%s on %s (%s).",
                *(count, "s"[: count != 1], channel, reason),
                extra=about(channel),
            )
            messages_recovered.notify(channel, count=count, reason=reason)
        return self.counts.total()


def recover_lost_messages(channel: str | None = None) -> int:
    """Run one recovery pass, and return how many messages it found. It runs no receivers."""
    channels = get_config().select(*([] if channel is None else [channel]))
    return recover_now(channels, "manual")


def recover_now(channels: Sequence[Channel], reason: str) -> int:
    """Run a whole pass on this thread, outbox included, and raise if Redis failed."""
    names = {channel.name for channel in channels}
    findings = recover(channels, may_free=names)
    try:
        findings.counts.update(relay.relay_all()[0])
    except DatabaseError as error:
        logger.error("The outbox can't be read: %s", error)
    count = findings.report(reason)
    for failure in findings.errors.values():
        raise failure
    return count


def recover(
    channels: Sequence[Channel],
    *,
    may_free: Collection[str],
    carry_on: Callable[[], bool] = lambda: True,
) -> Findings:
    """
    Do the Redis side of a pass. One channel's trouble stops no other.

    Leases are freed on the channels in `may_free`. `carry_on` is called between batches.
    """
    findings = Findings()
    try:
        servers = upkeep.servers(channels)
    except BrokerError as error:
        servers = [error] * len(channels)
    reachable = []
    for channel, server in zip(channels, servers, strict=True):
        if isinstance(server, Exception):
            findings.errors[channel.name] = server
        else:
            reachable.append((channel, server))

    config = get_config()
    for channel, server in reachable:
        # After a restart of Redis, consumers get one lease to come back. Uptime is rounded.
        if channel.name in may_free and server.uptime + 1 >= config.lease:
            try:
                findings.counts[channel.name] += upkeep.free(channel, config.group)
            except BrokerError as error:
                findings.errors[channel.name] = error
    _sweep([channel for channel, _ in reachable if channel.plain_pubsub], findings, carry_on)
    while reachable and carry_on():
        results = list(zip(reachable, upkeep.trim(reachable), strict=True))
        findings.errors |= {c.name: more for (c, _), more in results if isinstance(more, Exception)}
        reachable = [pair for pair, more in results if more == 1]
    return findings


def _sweep(channels: list[Channel], findings: Findings, carry_on: Callable[[], bool]) -> None:
    # Only what is there now, a batch each in turn: a pass must end, however fast lists grow.
    work = list(zip(channels, backup.lengths(channels), strict=True)) if channels else []
    for channel, length in work:
        if isinstance(length, Exception):
            findings.errors[channel.name] = length
        elif length > 0 and carry_on():
            try:
                swept = intake.sweep_batch(channel)
            except BrokerError as error:
                findings.errors[channel.name] = error
                continue
            findings.counts[channel.name] += swept.new
            if swept.full:
                findings.full.add(channel.name)
            elif swept.left:
                work.append((channel, length - swept.taken))
