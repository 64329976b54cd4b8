"""The thread that makes a consumer's calls to one server, so that a hung one stops no other."""

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from time import monotonic

from ...broker import backup, constants, exchange, old_formats, roster
from ...broker.roster import losses
from ...broker.scripts import base_key
from ...conf import Channel, get_config
from ...exceptions import BrokerError, Refused, Unavailable
from ...telemetry.log import Outage, about, logger
from ...transport.client import get_client
from ...transport.link import SILENCE
from ...transport.subscription import Subscription
from ..running.workers import Workers
from ..waker import Waker
from .lane import Lane, Request, Shard
from .places import Job
from .state import Phase, State

MAX_UNSET_KEYS = 2000
CONVERSION_SLICE = 0.25  # Seconds for which converting may hold up the other lanes.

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


def shard_key(channel: Channel) -> Hashable:
    """Processed keys lie on every shard of a Cluster, so their channels get threads apart."""
    node = get_client().shard(base_key(channel.name))
    return node and (node, channel.plain_pubsub)


class Exchanger:
    def __init__(
        self,
        shard: Shard,
        state: State,
        workers: Workers,
        *,
        name: str,
        outage: Outage,
        listens: bool,
        on_reply: Callable[["Exchanger", Sequence[Request]], None],
        on_new_shard: Callable[[Shard], None],
    ) -> None:
        self.waker = Waker()
        self.moved_at = monotonic()
        self.subscription = Subscription(())
        self._shard, self._state, self._workers = shard, state, workers
        self._name, self._outage, self._listens = name, outage, listens
        self._on_reply, self._on_new_shard = on_reply, on_new_shard
        self._heard_for: tuple[Lane, ...] = ()
        self._by_wake_name: dict[bytes, list[Lane]] = {}
        self._unset: dict[Channel, list[str]] = {}  # Handled ids that lack their processed key.
        self._unset_outage = Outage("Processed keys can't be set")

    def run(self) -> None:
        jobs: list[Job] = []
        self._listen()
        while self._shard.lanes:
            self.moved_at = now = monotonic()
            call = self._state.next_call(self._shard, now)
            if isinstance(call, list):
                # Jobs start once the call is sent, so that Redis works while they do.
                jobs = self._make(call, on_sent=partial(self._start_and_listen, jobs))
                continue
            self._workers.start(jobs)
            jobs = []
            if self.waker.socket in self.subscription.wait(call - monotonic(), self.waker.socket):
                self.waker.clear()
            self._listen()
        self._workers.start(jobs)
        self.subscription.close()

    def _start_and_listen(self, jobs: list[Job]) -> None:
        self._workers.start(jobs)
        self._listen()

    def _listen(self) -> None:
        lanes = self._shard.lanes
        if lanes is not self._heard_for and self._listens and self._state.phase < Phase.STOPPING:
            self._subscribe(lanes)
        before = self.subscription.connections
        for name, wake_up in self.subscription.read():
            for lane in self._by_wake_name[name]:
                if called := exchange.place_in_line(wake_up, lane.group, self._name):
                    self._state.woken(lane, monotonic(), *called)
        if self.subscription.connections != before:
            self._state.subscribed(self._shard)

    def _subscribe(self, lanes: tuple[Lane, ...]) -> None:
        self.subscription.close()
        self._heard_for, self._by_wake_name = lanes, {}
        for lane in lanes:
            name = exchange.wake_name(lane.channel.name).encode()
            self._by_wake_name.setdefault(name, []).append(lane)
        names = [name.decode() for name in self._by_wake_name]
        self.subscription = Subscription(names, key=names[0])

    def _make(self, call: list[Request], on_sent: Callable[[], None]) -> list[Job]:
        for each in call:
            if each.lane.channel.plain_pubsub and each.handled:
                self._unset.setdefault(each.lane.channel, []).extend(d.id for d in each.handled)
        # Processed keys go first: a crash between the two then repeats, and sets them again.
        commands = [c for pair in self._unset.items() for c in backup.processed_key_commands(*pair)]
        keys = len(commands)
        commands += [
            exchange.command(each.lane.channel.name, each.lane.group, self._name, each.body)
            for each in call
        ]
        lease = get_config().lease
        silence = min(SILENCE, max(lease / 4, 0.5))
        raw = get_client().attempt(
            commands, monotonic() + max(lease, 2 * silence), silence, on_sent
        )
        if keys:
            self._note_keys(raw[:keys])
        replies = [self._read(*pair) for pair in zip(call, raw[keys:], strict=True)]
        jobs = self._state.replied(call, replies, monotonic())
        if any(shard_key(each.lane.channel) != self._shard.key for each in call):
            self._follow_slots()
        self._on_reply(self, call)
        return jobs

    def _read(self, request: Request, raw: list[object] | Exception) -> exchange.Reply | Exception:
        if isinstance(raw, Exception):
            self._outage.failed(raw, request.lane)
            return raw
        self._outage.ended(request.lane)
        reply = exchange.parse(request.lane.channel.name, raw)
        _log_losses(request, reply)
        if reply.held != request.held and not request.body.stopping:
            _log_hold_up(request.lane, reply)
        if reply.missed is not None:
            roster.log_registration(request.lane.channel, request.lane.group, reply.missed)
        # Before a message runs, so that no group that Redis has forgotten is left without it.
        roster.is_current(request.lane.channel, reply.roster_version, monotonic() + SILENCE)
        if reply.held == constants.HELD_BY_CONVERSION:
            return self._convert(request.lane, reply)
        return reply

    def _convert(self, lane: Lane, reply: exchange.Reply) -> exchange.Reply | Exception:
        # An outage makes the older consumers look dead, so they get their time to come back.
        now = monotonic()
        if lane.errors or lane.added is None or now < lane.patient_until:
            return reply
        try:
            old_formats.convert(lane.channel, lane.group, until=now + CONVERSION_SLICE)
        except BrokerError as error:
            self._outage.failed(error, lane)
            return error
        reply.retry_in = 0
        return reply

    def _note_keys(self, replies: Sequence[object]) -> None:
        error = next((each for each in replies if isinstance(each, BrokerError)), None)
        if isinstance(error, Refused):
            self._unset_outage.failed(error)
        elif error is None:
            self._unset_outage.ended()
        # They are only a courtesy to an older consumer, so they may not pile up.
        kept = self._unset.items() if isinstance(error, Unavailable) else ()
        self._unset = {channel: ids[-MAX_UNSET_KEYS:] for channel, ids in kept}

    def _follow_slots(self) -> None:
        for lane in self._shard.lanes:
            key = shard_key(lane.channel)
            if key != self._shard.key and (new := self._state.moved(lane, key)):
                self._on_new_shard(new)


def _log_hold_up(lane: Lane, reply: exchange.Reply) -> None:
    group, name = lane.group, lane.channel.name
    if reply.held in _HOLD_UPS:
        level, text = _HOLD_UPS[reply.held]
        logger.log(level, text, group, name, extra=about(name))
    elif reply.held:
        text = "Standing by for group %s on %s: newer consumers have receivers, and this one %s."
        logger.info(text, group, name, reply.held, extra=about(name))
    else:
        logger.info("Group %s goes on with %s.", group, name, extra=about(name))


def _log_losses(request: Request, reply: exchange.Reply) -> None:
    name, added_before, sent = request.lane.channel.name, request.added, request.body
    if added_before is not None and reply.never_joined:
        text = (
            "Redis has lost data of %s. Its messages that went through an outbox will be sent "
            "again; others may be gone."
        )
        logger.error(text, name, extra=about(name))
        losses.note(request.lane.channel, monotonic() + SILENCE)
    elif added_before is not None and reply.added < added_before:
        text = (
            "Redis has lost data of %s: its last %d admissions. After a failover, those are "
            "normally ones that it had not confirmed, and their publishers have resent them."
        )
        logger.warning(text, name, added_before - reply.added, extra=about(name))
    elif reply.lost or (reply.unknown and (sent.done or sent.failed) and not sent.leaving):
        text = "The lease on %s ran out, and its messages went to other consumers."
        logger.warning(text, name, extra=about(name))
    if reply.vanished:
        text = "%d messages of %s are lost: something else deleted them from the stream."
        logger.error(text, reply.vanished, name, extra=about(name))
