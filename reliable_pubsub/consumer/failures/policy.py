"""Decides what becomes of a message that failed, and tells the log and the observers."""

import logging
import random
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...conf import Channel
from ...content.records import Delivery, Failure, Report
from ...db import isolation
from ...exceptions import Pause, Reject, Retry
from ...message import Message
from ...runtime.backoff import backoff
from ...signals import Receiver, message_dead, message_failed
from ...telemetry.log import about, brief, describe, logger
from ..routes import Route
from .attempt_context import AttemptContext

MAX_TRACEBACK = 16_000
LONGEST_POSTPONEMENT = 30
FATAL_TRIES = 4  # For a message that kills or hangs the process, which holds up all the others.
SHORTEST_PAUSE = 0.1  # Or `Retry-After: 0` would make a busy loop.
FIRST_CONFLICT_WAIT = 0.01
LASTING_CONFLICT = 8  # From so many in a row, each is logged as a warning.
PEER_WAIT = 1.0  # For a consumer that has the receiver which this one lacks.

# Where an attempt's errors were raised, by the name of the receiver to blame, if any.
Contexts = Mapping[str | None, AttemptContext]


class Error(NamedTuple):
    receiver: Receiver | None  # None if no single receiver is to blame.
    exception: BaseException


class Progress(NamedTuple):
    """How far a message has got, in receivers' names."""

    succeeded: list[str]
    unfinished: list[str]  # They have failed, or were put aside.

    def report(self, error: str, receiver: str = "", trace: str = "", postponed: int = 0) -> Report:
        others = [each for each in self.unfinished if each != receiver]
        trace = brief(trace, MAX_TRACEBACK)
        return Report(brief(error), receiver, trace, self.succeeded, postponed, others)


class Unreadable(Exception):
    """The body can't be turned into data."""


class Crashed(Exception):
    """The process died while it ran this message alone."""


class HandlerTimeout(Exception):
    """The receivers ran past HANDLER_TIMEOUT."""


class ReceiverGone(Exception):
    """No consumer has the receiver that has yet to handle the message."""


FINAL = (Reject, Unreadable, Crashed, ReceiverGone)


def check_fit_to_run(channel: Channel, delivery: Delivery) -> None:
    details, record = delivery.details, delivery.record
    if problem := details.missing or ("" if record.report else details.problem):
        raise Unreadable(problem)
    used_up = record.attempts >= channel.max_attempts or record.fatal >= FATAL_TRIES
    if record.crashed_alone and used_up:
        raise Crashed("the consumer's process died each time it ran this message")


def suggests_outage(exception: BaseException) -> bool:
    """Tell whether a receiver failed without saying what should become of the message."""
    chose_delay = isinstance(exception, Retry) and exception.after is not None
    return not (chose_delay or isinstance(exception, (Pause, *FINAL)))


def is_conflict(exception: BaseException) -> bool:
    """Tell whether the database ended a transaction in favour of another, and asks for a rerun."""
    return suggests_outage(exception) and isolation.is_conflict(exception)


def judge(
    route: Route,
    delivery: Delivery,
    message: Message,
    errors: Sequence[Error],
    progress: Progress,
    *,
    down: Collection[str] = (),
    trace: str = "",
    least_delay: float = 0,
    contexts: Contexts | None = None,
) -> Failure:
    """`down` has the receivers that fail for every message."""
    channel, group = route.channel, route.group
    pauses = [e.exception.after for e in errors if isinstance(e.exception, Pause)]
    if not (faults := [e for e in errors if not isinstance(e.exception, Pause)]):
        return _pause(delivery, errors[0], max(pauses), progress)
    final = [e for e in faults if isinstance(e.exception, FINAL)]
    receiver, exception = (final or faults)[0]
    trace = trace or "\n".join("".join(traceback.format_exception(e.exception)) for e in faults)
    gone = progress.unfinished[:1] if isinstance(exception, ReceiverGone) else []
    name = receiver.name if receiver else "".join(gone)
    report = progress.report(describe(exception), name, trace)
    delays = [_delay(channel, message.attempt, error.exception) for error in faults]
    failure = Failure(message.attempt, max(least_delay, *delays), report, site=_site(faults))
    failure.pause, failure.fatal = max(pauses, default=None), isinstance(exception, HandlerTimeout)
    is_probe = all(r and r.name in down and suggests_outage(e) for r, e in faults)
    if is_probe:
        failure.awaits = [each for each in progress.unfinished if each in down]
    if (
        delivery.record.early
        and delivery.record.source
        and all(suggests_outage(e) for _, e in faults)
        and not failure.fatal
    ):
        # An outage has brought it forward, which must not use its attempts up any faster.
        failure.attempts, failure.delay = delivery.attempts, 0
        return failure
    hopeless = failure.fatal and delivery.record.fatal + 1 >= FATAL_TRIES
    if final or hopeless or message.attempt >= channel.max_attempts:
        failure.delay = None

    def announce(recorded: bool) -> None:
        for error in faults:
            if recorded:
                tell = partial(_announce, group, message, error, failure.delay, quietly=is_probe)
            else:
                tell = partial(_log_unrecorded, group, message, error)
            _run_in_context(tell, contexts, error.receiver)
        if failure.delay is None and recorded:
            tell = partial(
                message_dead.notify,
                channel.name,
                message=message,
                exception=exception,
                receiver=receiver and receiver.function,
                reason=report.error,
                group=group,
            )
            _run_in_context(tell, contexts, receiver)

    failure.announce = announce
    return failure


def _run_in_context(
    tell: Callable[[], None], contexts: Contexts | None, receiver: Receiver | None
) -> None:
    if context := (contexts or {}).get(receiver.name if receiver else None):
        context.run(tell)
    else:  # It failed before any middleware or receiver ran.
        tell()


def put_aside(delivery: Delivery, down: Sequence[str], progress: Progress) -> Failure:
    report = progress.report(f"Not called yet: {down[0]} is failing for every message", down[0])
    return Failure(delivery.attempts, 0, report, awaits=down, called=False)


def leave_to_peer(delivery: Delivery, receiver: str, progress: Progress) -> Failure:
    report = progress.report(f"Not called yet: it waits for a consumer with {receiver}", receiver)
    return Failure(delivery.attempts, PEER_WAIT * random.uniform(0.5, 1), report, called=False)


def postpone(delivery: Delivery, reason: str, progress: Progress, delay: float = 0) -> Failure:
    """It failed through no fault of its own, so it costs no attempt."""
    return Failure(delivery.attempts, delay, progress.report(reason), rests_lane=True)


def step_aside(delivery: Delivery, reason: str, progress: Progress) -> Failure:
    """
    Postpone a message whose own database is down, while others that may not need it go on.

    Only its first failure rests the channel, which keeps an outage from trying the whole backlog.
    """
    times = min(delivery.report.postponed + 1, 6)  # By then the delay is at its longest.
    delay = backoff(times, 1, LONGEST_POSTPONEMENT)
    report = progress.report(reason, postponed=times)
    return Failure(delivery.attempts, delay, report, rests_lane=times == 1)


def retry_conflict(route: Route, delivery: Delivery, error: Error, progress: Progress) -> Failure:
    """It costs no attempt. The wait grows, and is random so that rivals don't meet again."""
    times = min(delivery.report.postponed + 1, 13)  # By then the delay is at its longest.
    delay = backoff(times, FIRST_CONFLICT_WAIT, LONGEST_POSTPONEMENT) * random.uniform(0.5, 1)
    name, text = route.channel.name, brief(describe(error.exception))
    is_lasting = times >= LASTING_CONFLICT
    logger.log(
        logging.WARNING if is_lasting else logging.DEBUG,
        "Message %r on %s met %s; it runs again in %.3g s, and spends no attempt. %s",
        *(
            delivery.id,
            name,
            "many conflicts in a row" if is_lasting else "a conflict",
            delay,
            text,
        ),
        exc_info=error.exception if is_lasting else None,
        extra=about(name, delivery.id, delivery.attempts + 1, route.group),
    )
    report = progress.report(text, error.receiver.name if error.receiver else "", postponed=times)
    return Failure(delivery.attempts, delay, report)


def _pause(delivery: Delivery, error: Error, after: float, progress: Progress) -> Failure:
    name = error.receiver.name if error.receiver else ""
    report = progress.report(f"Pause: asked for {after:g} s", name)
    return Failure(delivery.attempts, 0, report, pause=max(after, SHORTEST_PAUSE))


def _site(errors: Sequence[Error]) -> str:
    """Name where the exceptions came from, without anything that belongs to one message."""
    places = set()
    for _, error in errors:
        for each in filter(None, (error, error.__cause__ or error.__context__)):
            places.add(type(each).__qualname__)
            frames = traceback.walk_tb(each.__traceback__)
            places.update(f"{frame.f_code.co_qualname}:{line}" for frame, line in frames)
    return " ".join(sorted(places))


def _delay(channel: Channel, attempt: int, exception: BaseException) -> float:
    if isinstance(exception, Retry) and exception.after is not None:
        return exception.after
    longest = channel.retry_max_delay
    if (delay := backoff(attempt, channel.retry_delay, longest)) < longest:
        return min(delay * random.uniform(1, 1.25), longest)
    return longest * random.uniform(0.8, 1)


def _announce(
    group: str, message: Message, error: Error, delay: float | None, quietly: bool
) -> None:
    receiver, exception = error
    asked_for = isinstance(exception, Retry) and delay is not None
    level = logging.INFO if asked_for else logging.ERROR
    logger.log(
        logging.DEBUG if quietly and delay is not None else level,  # The outage has been logged.
        "Message %r on %s failed%s, attempt %d; %s. %s",
        message.id,
        message.channel,
        f" in {receiver.name}" if receiver else "",
        message.attempt,
        "it is now a dead letter" if delay is None else f"next attempt in {delay:.3g} s",
        brief(describe(exception)),
        exc_info=None if asked_for else exception,
        extra=about(message.channel, message.id, message.attempt, group),
    )
    message_failed.notify(
        message.channel,
        message=message,
        exception=exception,
        receiver=receiver and receiver.function,
        group=group,
    )


def _log_unrecorded(group: str, message: Message, error: Error) -> None:
    logger.warning(
        "Message %r on %s failed here, but this consumer had lost its lease, so that doesn't "
        "count. %s",
        *(message.id, message.channel, brief(describe(error.exception))),
        exc_info=error.exception,
        extra=about(message.channel, message.id, message.attempt, group),
    )
