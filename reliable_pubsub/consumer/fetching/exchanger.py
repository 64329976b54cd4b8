"""The thread that makes a consumer's calls to one server, so that a hung one stops no other."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from time import monotonic

from ...broker import constants, exchange, old_formats, roster
from ...broker.scripts import base_key
from ...conf import Channel, get_config
from ...exceptions import BrokerError
from ...runtime.waker import Waker
from ...telemetry.log import Outage
from ...transport.client import get_client
from ...transport.link import SILENCE
from ...transport.subscription import Subscription
from . import reply_log, standing
from .calls import CallPart
from .jobs import Job
from .lane import Lane, Shard
from .phase import Phase
from .processed_keys import ProcessedKeys
from .state import State

CONVERSION_SLICE = 0.25  # Seconds for which converting may hold up the other lanes.


def shard_key(channel: Channel) -> Hashable:
    """
    Return what the channels that share an exchanger have in common.

    On a Cluster, plain Pub/Sub channels get exchangers of their own. Their processed keys lie on
    every node, so any hung node would hold up their calls.
    """
    node = get_client().shard(base_key(channel.name))
    return (node, channel.plain_pubsub) if node else node


class Exchanger:
    def __init__(
        self,
        shard: Shard,
        state: State,
        *,
        name: str,
        outage: Outage,
        listens: bool,
        start_jobs: Callable[[Sequence[Job]], None],
        on_reply: Callable[["Exchanger", Sequence[CallPart]], None],
        on_new_shard: Callable[[Shard], None],
    ) -> None:
        self.waker = Waker()
        self.moved_at = monotonic()
        self.subscription = Subscription(())
        self._shard = shard
        self._state = state
        self._name = name
        self._outage = outage
        self._listens = listens
        self._start_jobs = start_jobs
        self._on_reply = on_reply
        self._on_new_shard = on_new_shard
        self._subscribed_lanes: tuple[Lane, ...] = ()
        self._by_wake_name: dict[bytes, list[Lane]] = {}
        self._processed_keys = ProcessedKeys()
        lease = get_config().lease
        self._silence = min(SILENCE, max(lease / 4, 0.5))
        self._patience = max(lease, 2 * self._silence)  # For a whole call.

    def run(self) -> None:
        jobs: list[Job] = []
        self._listen()
        while self._shard.lanes:
            self.moved_at = now = monotonic()
            call = self._state.next_call(self._shard, now)
            if isinstance(call, list):
                # Jobs start once the call is sent, so that Redis works while they do.
                jobs = self._make(call, on_sent=partial(self._start_and_listen, jobs))
            else:
                self._start_jobs(jobs)
                jobs = []
                self._wait(until=call)
                self._listen()
        self._start_jobs(jobs)
        self.subscription.close()

    def _start_and_listen(self, jobs: list[Job]) -> None:
        self._start_jobs(jobs)
        self._listen()

    def _wait(self, until: float) -> None:
        """Return early on a wake-up, from Redis or from another thread."""
        readable = self.subscription.wait(until - monotonic(), self.waker.socket)
        if self.waker.socket in readable:
            self.waker.clear()

    def _listen(self) -> None:
        """Pass the wake-ups that have come to State."""
        lanes = self._shard.lanes
        have_lanes_changed = lanes is not self._subscribed_lanes
        if have_lanes_changed and self._listens and self._state.phase < Phase.STOPPING:
            self._subscribe(lanes)
        connections_before = self.subscription.connections
        for name, wake_up in self.subscription.read():
            for lane in self._by_wake_name[name]:
                if place_in_line := exchange.place_in_line(wake_up, lane.group, self._name):
                    self._state.woken(lane, monotonic(), *place_in_line)
        if self.subscription.connections != connections_before:
            self._state.subscribed(self._shard)

    def _subscribe(self, lanes: tuple[Lane, ...]) -> None:
        self.subscription.close()
        self._subscribed_lanes = lanes
        self._by_wake_name = {}
        for lane in lanes:
            name = exchange.wake_name(lane.channel.name).encode()
            self._by_wake_name.setdefault(name, []).append(lane)
        names = [name.decode() for name in self._by_wake_name]
        self.subscription = Subscription(names, key=names[0])

    def _make(self, call: list[CallPart], on_sent: Callable[[], None]) -> list[Job]:
        """Make the call, and return the jobs that its replies allow."""
        key_commands = self._processed_keys.commands_for(call)
        exchanges = [
            exchange.command(part.lane.channel.name, part.lane.group, self._name, part.request)
            for part in call
        ]
        deadline = monotonic() + self._patience
        # The keys go first. After a crash between the two, the messages run again and set them.
        raw = get_client().attempt(key_commands + exchanges, deadline, self._silence, on_sent)
        if key_commands:
            self._processed_keys.note_replies(raw[: len(key_commands)])
        answered = zip(call, raw[len(key_commands) :], strict=True)
        replies = [self._read(part, answer) for part, answer in answered]
        jobs = self._state.replied(call, replies, monotonic())
        if any(shard_key(part.lane.channel) != self._shard.key for part in call):
            self._follow_slots()
        self._on_reply(self, call)
        return jobs

    def _read(self, part: CallPart, raw: list[object] | Exception) -> exchange.Reply | Exception:
        lane = part.lane
        if isinstance(raw, Exception):
            self._outage.failed(raw, lane)
            return raw
        self._outage.ended(lane)
        reply = exchange.parse(lane.channel.name, raw)
        if reply.is_vacated:
            reply_log.note_vacated(part)
            return reply
        reply_log.note_new_events(part, reply)
        reply_log.note_losses(part, reply)
        reply_log.note_hold_up(part, reply)
        if reply.missed is not None:
            roster.log_registration(lane.channel, lane.group, reply.missed)
        # Restore any group that Redis has forgotten before a message runs, or it would miss that.
        roster.keep_up(lane.channel, reply.roster_version, monotonic() + SILENCE)
        if reply.deployment and not part.request.stopping:
            try:
                standing.adopt(lane, reply.deployment, monotonic() + SILENCE)
            except BrokerError as error:
                self._outage.failed(error, lane)
                return error
        if reply.held == constants.HELD_BY_CONVERSION:
            return self._convert(lane, reply)
        return reply

    def _convert(self, lane: Lane, reply: exchange.Reply) -> exchange.Reply | Exception:
        # An outage makes the older consumers look dead, so they get their time to come back.
        now, contact = monotonic(), lane.contact
        if contact.errors or not contact.has_had_reply or now < contact.patient_until:
            return reply
        try:
            old_formats.convert(lane.channel, lane.group, until=now + CONVERSION_SLICE)
        except BrokerError as error:
            self._outage.failed(error, lane)
            return error
        reply.retry_in = 0
        return reply

    def _follow_slots(self) -> None:
        """Hand over each lane whose channel a Cluster has moved to another node."""
        for lane in self._shard.lanes:
            key = shard_key(lane.channel)
            if key == self._shard.key:
                continue
            if new_shard := self._state.moved(lane, key):
                self._on_new_shard(new_shard)
