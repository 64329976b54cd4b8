"""The recovery pass: sweep backup lists, free expired leases, relay the outbox, trim."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

from django.db import Error as DatabaseError

from ..broker import backup, upkeep
from ..broker.inspection.servers import describe_servers
from ..conf import Channel, get_config
from ..exceptions import BrokerError
from ..outbox.sweeping import bursts
from ..plain import intake
from ..signals import messages_recovered
from ..telemetry.log import log_recovered, logger

T = TypeVar("T")

TIDY_INTERVAL = 0.5  # During a long sweep.


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    errors: dict[str, Exception] = field(default_factory=dict)
    full: set[str] = field(default_factory=set)  # Their lists wait for room in the backlog.

    def sift(
        self, channels: Sequence[Channel], results: Sequence[T | Exception]
    ) -> dict[Channel, T]:
        """Note the errors among the channels' results, and return the rest."""
        good = {}
        for channel, result in zip(channels, results, strict=True):
            if isinstance(result, Exception):
                self.errors[channel.name] = result
            else:
                good[channel] = result
        return good

    def report(self, reason: str) -> int:
        for channel, count in (+self.counts).items():
            log_recovered(channel, count, reason)
            messages_recovered.notify(channel, count=count, reason=reason)
        return self.counts.total()


def recover_lost_messages(channel: str | None = None) -> int:
    """Run one recovery pass, and return how many messages it found. It runs no receivers."""
    config = get_config()
    channels = config.select() if channel is None else [config.channel(channel, ValueError)]
    return recover_now([(each, config.group) for each in channels], "manual", outbox_of=channel)


def recover_now(
    groups: Sequence[tuple[Channel, str | None]], reason: str, outbox_of: str | None = None
) -> int:
    """Run a whole pass on this thread, and raise if Redis failed. It relays one outbox, or all."""
    if get_config().why_no_redis:
        return 0  # Nothing was sent to one, so nothing can be missing from it.
    findings = recover(list(dict.fromkeys(channel for channel, _ in groups)), lambda: groups)
    try:
        channels = get_config().select(*filter(None, [outbox_of]))
        findings.counts.update(bursts.sweep(channels).recovered)
    except DatabaseError as error:
        logger.error("The outbox can't be read: %s", error)
    count = findings.report(reason)
    for failure in findings.errors.values():
        raise failure
    return count


def recover(
    channels: Sequence[Channel],
    may_free: Callable[[], Iterable[tuple[Channel, str | None]]],
    carry_on: Callable[[Collection[Channel]], bool] = lambda sweeping: True,
) -> Findings:
    """
    Do the Redis side of a pass. One channel's trouble stops no other.

    `may_free` gives the channels and groups whose expired leases may be freed. `carry_on` is
    called between batches, with the channels whose lists are still being swept.
    """
    findings = Findings()
    reachable = _tidy(channels, findings, may_free, lambda: carry_on(()))
    tidied_at = monotonic()
    # Only what is there now, a batch each in turn: a pass must end, however fast lists grow.
    left = _list_lengths([each for each in reachable if each.plain_pubsub], findings)
    while left and carry_on(left):
        channel = next(iter(left))
        if (length := _sweep(channel, left.pop(channel), findings)) > 0:
            left[channel] = length
        if monotonic() > tidied_at + TIDY_INTERVAL:
            _tidy(channels, findings, may_free, lambda: carry_on(left))
            tidied_at = monotonic()
    return findings


def _tidy(
    channels: Sequence[Channel],
    findings: Findings,
    may_free: Callable[[], Iterable[tuple[Channel, str | None]]],
    carry_on: Callable[[], bool],
) -> list[Channel]:
    """Free leases and trim. Return the channels whose server answered."""
    try:
        servers = findings.sift(channels, describe_servers(channels))
    except BrokerError as error:
        servers = findings.sift(channels, [error] * len(channels))
    for channel, group in may_free():
        # After a restart of Redis, consumers get one lease to come back. An uptime below zero
        # means that its clock has stepped back.
        if channel in servers and not -1 <= servers[channel].uptime < get_config().lease:
            try:
                findings.counts[channel.name] += upkeep.free(channel, group)
            except BrokerError as error:
                findings.errors[channel.name] = error
    trimming = list(servers)
    while trimming and carry_on():
        more = findings.sift(trimming, upkeep.trim([(each, servers[each]) for each in trimming]))
        trimming = [each for each in more if more[each]]
    return list(servers)


def _list_lengths(channels: list[Channel], findings: Findings) -> dict[Channel, int]:
    lengths = findings.sift(channels, backup.lengths(channels) if channels else [])
    return {channel: length for channel, length in lengths.items() if length}


def _sweep(channel: Channel, length: int, findings: Findings) -> int:
    """Sweep one batch, and return how much of `length` this pass should still take."""
    try:
        swept = intake.sweep_batch(channel)
    except BrokerError as error:
        findings.errors[channel.name] = error
        return 0
    findings.counts[channel.name] += swept.new
    if swept.full:
        findings.full.add(channel.name)
    return 0 if swept.full else min(length - swept.taken, swept.left)
