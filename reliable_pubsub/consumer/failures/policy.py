"""Decides when a message that failed runs again, or that it is a dead letter."""

import random
from collections.abc import Collection, Sequence
from functools import partial

from ...conf import Channel
from ...content import results
from ...content.records import Delivery, Failure, Report
from ...exceptions import Pause, Retry
from ...message import Message
from ...runtime.backoff import backoff
from ...telemetry.log import describe
from ..routes import Route
from . import waits
from .attempt import AttemptError, Contexts, ReceiverProgress
from .errors import (
    FINAL,
    Crashed,
    HandlerTimeout,
    ReceiverGone,
    Unreadable,
    chosen_delay,
    suggests_outage,
)
from .notice import FailureNotice
from .traces import trace_of

FATAL_TRIES = 4  # For a message that kills or hangs the process, which holds up all the others.


def check_fit_to_run(channel: Channel, delivery: Delivery) -> None:
    """Raise if the message is to become a dead letter without running."""
    details, record = delivery.details, delivery.record
    if details.missing:
        raise Unreadable(details.missing)
    if details.problem and not record.report:  # With a report, an operator has replayed it.
        raise Unreadable(details.problem)
    is_used_up = record.attempts >= channel.max_attempts or record.fatal >= FATAL_TRIES
    if record.crashed_alone and is_used_up:
        raise Crashed("the consumer's process died each time it ran this message")


def is_final(channel: Channel, exception: BaseException) -> bool:
    """Tell whether the exception makes a dead letter, however many attempts are left."""
    is_asked_for = isinstance(exception, Retry | Pause)
    return isinstance(exception, FINAL) or not (channel.retries_errors or is_asked_for)


def decide(
    route: Route,
    delivery: Delivery,
    message: Message,
    errors: Sequence[AttemptError],
    progress: ReceiverProgress,
    *,
    down: Collection[str] = (),
    trace: str = "",
    least_delay: float = 0,
    contexts: Contexts | None = None,
) -> Failure:
    """`down` has the receivers that fail for every message."""
    channel = route.channel
    pauses = [each.exception.after for each in errors if isinstance(each.exception, Pause)]
    faults = [each for each in errors if not isinstance(each.exception, Pause)]
    if not faults:
        return waits.pause_group(delivery, errors[0], max(pauses), progress)

    final = [each for each in faults if is_final(channel, each.exception)]
    decisive = (final or faults)[0]
    delays = [_delay(channel, message.attempt, each.exception) for each in faults]
    traced = trace_of(faults, decisive, delivery, trace)
    failure = Failure(
        attempts=message.attempt,
        delay=max(least_delay, *delays),
        report=_report(decisive, progress, traced.text),
        trace=traced,
        pause=max(pauses, default=None),
        fatal=isinstance(decisive.exception, HandlerTimeout),
    )
    if channel.functions and not failure.report.receiver:  # As after crashes, or in middleware.
        failure.report.receiver = channel.functions.name_in(delivery.body)
    may_be_outage = not final and all(suggests_outage(each.exception) for each in faults)
    is_probe = may_be_outage and all(each.receiver_name in down for each in faults)
    if is_probe:
        failure.awaits = [name for name in progress.unfinished if name in down]

    ran_before_its_time = delivery.record.early and delivery.record.source
    is_trial = is_probe and delivery.record.is_untried
    if (ran_before_its_time or is_trial) and may_be_outage and not failure.fatal:
        # An outage must not use its attempts up: it was brought forward, or was bound to fail.
        failure.attempts = delivery.attempts
        failure.delay = 0
        return failure

    keeps_hanging = failure.fatal and delivery.record.fatal + 1 >= FATAL_TRIES
    if final or keeps_hanging or message.attempt >= channel.max_attempts:
        failure.delay = None
    result = None
    if channel.result_ttl:
        result = results.note_failure(failure, delivery, decisive.exception, trace)
    notice = FailureNotice(
        group=route.group,
        message=message,
        errors=faults,
        decisive=decisive,
        reason=failure.report.error,
        delay=failure.delay,
        is_probe=is_probe,
        contexts=contexts or {},
        on_dead=partial(channel.functions.died, delivery.id, result) if result else None,
    )
    failure.announce = notice.announce
    return failure


def _report(error: AttemptError, progress: ReceiverProgress, trace: str) -> Report:
    if error.receiver:
        blamed = error.receiver.name
    elif isinstance(error.exception, ReceiverGone) and progress.unfinished:
        blamed = progress.unfinished[0]
    else:
        blamed = ""
    return progress.report(describe(error.exception), blamed, trace)


def _delay(channel: Channel, attempt: int, exception: BaseException) -> float:
    """It is a little random, so that messages that failed together don't return together."""
    chosen = chosen_delay(exception)
    if chosen is not None:
        return chosen
    longest = channel.retry_max_delay
    delay = backoff(attempt, channel.retry_delay, longest)
    if delay < longest:
        return min(delay * random.uniform(1, 1.25), longest)
    return longest * random.uniform(0.8, 1)
