"""Tells the log what a reply reveals: that messages are lost, or that a lane is held up."""

import logging
from time import monotonic

from ...broker import constants, exchange
from ...broker.roster import losses
from ...telemetry.log import about, logger
from ...transport.link import SILENCE
from .calls import CallPart

_HOLD_UPS = {
    constants.HELD_BY_PAUSE: (logging.INFO, "Group %s is paused on %s."),
    constants.HELD_BY_OLDER_CONSUMERS: (
        logging.WARNING,
        "Waiting for the consumers of group %s on %s that run an older django-reliable-pubsub to "
        "stop, since the two versions can't share a group.",
    ),
    constants.HELD_BY_NEWER_FORMAT: (
        logging.ERROR,
        "Waiting for an upgrade: a newer django-reliable-pubsub has converted group %s on %s.",
    ),
    constants.HELD_BY_CONVERSION: (
        logging.INFO,
        "Converting what an older django-reliable-pubsub has stored for group %s on %s.",
    ),
}


def note_hold_up(part: CallPart, reply: exchange.Reply) -> None:
    """Log that the lane has to wait, or may go on, if that is new."""
    if reply.held == part.held_before or part.request.stopping:
        return
    group, name = part.lane.group, part.lane.channel.name
    if reply.held in _HOLD_UPS:
        level, text = _HOLD_UPS[reply.held]
        logger.log(level, text, group, name, extra=about(name))
    elif reply.held:
        text = "Standing by for group %s on %s: its receivers must run together, and this one %s."
        logger.info(text, group, name, reply.held, extra=about(name))
    else:
        logger.info("Group %s goes on with %s.", group, name, extra=about(name))


def note_vacated(part: CallPart) -> None:
    name = part.lane.channel.name
    text = "Group %s on %s is gone, since its receivers have moved to other groups."
    logger.info(text, part.lane.group, name, extra=about(name))


def note_new_events(part: CallPart, reply: exchange.Reply) -> None:
    name = part.lane.channel.name
    for event in reply.new_events:
        text = "Group %s skips the events of type %r on %s, since EVENTS doesn't list it."
        logger.warning(text, part.lane.group, event, name, extra=about(name))


def note_losses(part: CallPart, reply: exchange.Reply) -> None:
    """Log lost data and lost leases. A loss of the whole group is noted for `pubsub health` too."""
    name, added_before, sent = part.lane.channel.name, part.added_before, part.request
    settled_without_lease = reply.unknown and (sent.done or sent.failed) and not sent.leaving
    if added_before is not None and reply.never_joined:
        text = (
            "Redis has lost data of %s. Its messages that went through an outbox will be sent "
            "again; others may be gone."
        )
        logger.error(text, name, extra=about(name))
        losses.note(part.lane.channel, monotonic() + SILENCE)
    elif added_before is not None and reply.added < added_before:
        text = (
            "Redis has lost data of %s: its last %d admissions. After a failover, those are "
            "normally ones that it had not confirmed, and their publishers have resent them."
        )
        logger.warning(text, name, added_before - reply.added, extra=about(name))
    elif reply.lost or settled_without_lease:
        text = "The lease on %s ran out, and its messages went to other consumers."
        logger.warning(text, name, extra=about(name))
    if reply.vanished:
        text = "%d messages of %s are lost: something else deleted them from the stream."
        logger.error(text, reply.vanished, name, extra=about(name))
