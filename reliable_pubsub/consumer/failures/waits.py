"""The ways in which a message waits without spending an attempt."""

import logging
import random
from collections.abc import Sequence

from ...conf import Channel
from ...content.lacks import Lack
from ...content.records import Delivery, Failure
from ...runtime.backoff import backoff
from ...telemetry.log import about, brief, describe, logger
from ..routes import Route
from .attempt import AttemptError, ReceiverProgress

LONGEST_POSTPONEMENT = 30
SHORTEST_PAUSE = 0.1  # Or `Retry-After: 0` would make a busy loop.
FIRST_CONFLICT_WAIT = 0.01
LASTING_CONFLICT = 8  # From so many in a row, each is logged as a warning.
LONGEST_HOLD = 365 * 86400
PEER_WAIT = 60.0  # A consumer that has the receiver takes the message sooner.
FIRST_HANDOVER_WAIT = 0.05
LONGEST_HANDOVER_WAIT = 3.0


def put_aside(delivery: Delivery, down: Sequence[str], progress: ReceiverProgress) -> Failure:
    """Wait until the receivers that are down have come back."""
    report = progress.report(f"Not called yet: {down[0]} is failing for every message", down[0])
    return Failure(delivery.attempts, 0, report, awaits=down, called=False)


def leave_to_peer(delivery: Delivery, lack: Lack, progress: ReceiverProgress) -> Failure:
    report = progress.report(f"Not called yet: it waits for a consumer with {lack}", lack.receiver)
    return Failure(delivery.attempts, PEER_WAIT, report, called=False)


def hold(channel: Channel, delivery: Delivery, lack: Lack, progress: ReceiverProgress) -> Failure:
    """Wait for a release that can run it, for as long as the channel's retries would last."""
    report = progress.report(f"Held: no consumer has {lack}", lack.receiver)
    report.is_held = True
    if channel.functions:  # Its retries may be few and quick, and a deploy takes no less for that.
        channel = Channel(channel.name)
    retries = max(channel.max_attempts - 1, 1)
    growing = range(1, min(retries, 64) + 1)
    delays = [backoff(each, channel.retry_delay, channel.retry_max_delay) for each in growing]
    delay = min(sum(delays) + (retries - len(delays)) * delays[-1], LONGEST_HOLD)
    return Failure(delivery.attempts, delay, report, called=False)


def follow_old_group(delivery: Delivery, progress: ReceiverProgress) -> Failure:
    """A receiver has changed group, and must first get its key's messages in the old one."""
    times = min(delivery.report.postponed + 1, 7)  # By then the delay is at its longest.
    text = "Not called yet: a receiver's previous group has earlier messages of its key"
    delay = backoff(times, FIRST_HANDOVER_WAIT, LONGEST_HANDOVER_WAIT)
    return Failure(delivery.attempts, delay, progress.report(text, postponed=times), called=False)


def halve(delivery: Delivery, size: int, progress: ReceiverProgress) -> Failure:
    """Its batch of `size` has failed. It is fetched again, so that RATE_LIMIT counts that too."""
    report = progress.report("Its batch has failed, and is tried in halves")
    report.part = (size + 1) // 2
    return Failure(delivery.attempts, 0, report, called=False)


def postpone(
    delivery: Delivery, reason: str, progress: ReceiverProgress, delay: float = 0
) -> Failure:
    """No message could have succeeded, so the whole lane rests."""
    return Failure(delivery.attempts, delay, progress.report(reason), rests_lane=True)


def step_aside(delivery: Delivery, reason: str, progress: ReceiverProgress) -> Failure:
    """
    Postpone a message whose own database is down, while others that may not need it go on.

    Only its first failure rests the lane, which keeps an outage from trying the whole backlog.
    """
    times = min(delivery.report.postponed + 1, 6)  # By then the delay is at its longest.
    delay = backoff(times, 1, LONGEST_POSTPONEMENT)
    report = progress.report(reason, postponed=times)
    return Failure(delivery.attempts, delay, report, rests_lane=times == 1)


def retry_conflict(
    route: Route, delivery: Delivery, error: AttemptError, progress: ReceiverProgress
) -> Failure:
    """The wait grows, and is random so that the rival transactions don't meet again."""
    times = min(delivery.report.postponed + 1, 13)  # By then the delay is at its longest.
    delay = backoff(times, FIRST_CONFLICT_WAIT, LONGEST_POSTPONEMENT) * random.uniform(0.5, 1)
    text = brief(describe(error.exception))
    is_lasting = times >= LASTING_CONFLICT
    logger.log(
        logging.WARNING if is_lasting else logging.DEBUG,
        "Message %r on %s met %s; it runs again in %.3g s, and spends no attempt. %s",
        delivery.id,
        route.channel.name,
        "many conflicts in a row" if is_lasting else "a conflict",
        delay,
        text,
        exc_info=error.exception if is_lasting else None,
        extra=about(route.channel.name, delivery.id, delivery.attempts + 1, route.group),
    )
    report = progress.report(text, error.receiver_name or "", postponed=times)
    return Failure(delivery.attempts, delay, report)


def pause_group(
    delivery: Delivery, error: AttemptError, after: float, progress: ReceiverProgress
) -> Failure:
    report = progress.report(f"Pause: asked for {after:g} s", error.receiver_name or "")
    return Failure(delivery.attempts, 0, report, pause=max(after, SHORTEST_PAUSE))
