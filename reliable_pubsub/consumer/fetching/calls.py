"""Decides when a shard is called and what each lane says in the call, and takes in the replies."""

import itertools
import math
from collections.abc import Sequence

import msgspec

from ...broker import exchange
from ...content.records import NO_RECORD, Delivery
from . import standing
from .lane import Lane, Shard
from .phase import Phase
from .places import Places
from .turns import FetchTurns

RENEWALS_PER_CALL = 64


class CallPart(msgspec.Struct):
    """One lane's part of a call to Redis."""

    lane: Lane
    request: exchange.Request
    handled: Sequence[Delivery]  # Since the last call.
    # What the lane had heard before this call, to tell what the reply changes.
    added_before: int | None
    held_before: str


class Calls:
    """Part of State, and used under its lock."""

    def __init__(self, lease: float, heartbeat: float, places: Places, turns: FetchTurns) -> None:
        self.fetched = 0  # Messages.
        self.reconnects = 0  # Replies that came after an error.
        self.error: Exception | None = None  # The last that a second try did not mend.
        self.is_replaced = False  # We stop only to make way for a process with the same code.
        self._lease = lease
        self._heartbeat = heartbeat
        self._places = places
        self._turns = turns
        self._numbers = itertools.count(1)
        self._with_dead_peer: set[Lane] = set()

    # Making a call.

    def next(self, shard: Shard, phase: Phase, now: float) -> list[CallPart] | float:
        """Return the call to make now, or else when to ask again."""
        stale_at = self._places.give_back_stale(now)
        fetching, fetch_at = None, math.inf
        if phase is Phase.RUNNING and not self._places.suspect:
            fetching, fetch_at = self._turns.next(shard, now)
        due = min(stale_at, fetch_at, shard.next_renewal_at)
        for lane in shard.busy:
            due = min(due, self._call_at(lane, now))
        if due > now:
            return due

        lanes = [lane for lane in shard.busy if lane.contact.next_try_at <= now]
        renewals = itertools.islice(shard.renewals.items(), RENEWALS_PER_CALL)
        lanes += [lane for lane, at in renewals if at <= now]
        if fetching:
            lanes.append(fetching)
        shard.in_flight = True
        return [self._part(lane, lane is fetching, phase, now) for lane in dict.fromkeys(lanes)]

    def _call_at(self, lane: Lane, now: float) -> float:
        """Return when a busy lane needs a call, or when to ask that again."""
        contact, work = lane.contact, lane.work
        if lane in self._places.gathering:
            # The first reply after the batch is due lets it start.
            batch_due = lane.placement.batch_due
            close_at = batch_due if contact.sent_at < batch_due else math.inf
            return min(max(close_at, contact.next_try_at), lane.news_at(now))
        could_start = work.queue and self._places.free() and not lane.placement.has_its_one_run
        if could_start and now > work.start_by:  # All it lacks is a fresh reply.
            return contact.next_try_at
        return lane.news_at(now)

    def _part(self, lane: Lane, fetches: bool, phase: Phase, now: float) -> CallPart:
        handled = lane.collect_done()
        if handled:
            self._places.note_movement(now)
        alone = self._places.running_alone(lane)
        if phase is Phase.LEAVING:
            lane.leased.drop_all_but_suspects()
        if lane.channel.rate_limit:
            lane.leased.recount_unstarted()
        lane.contact.note_call(now)
        lane.supply.note_call()
        lane.news.note_call()
        lane.shard.renew_last(lane, at=now + self._heartbeat)
        request = self._request(lane, alone, phase)
        if fetches:
            self._turns.ask_for_messages(lane, request, now)
        return CallPart(lane, request, handled, lane.heard.added, lane.heard.held)

    def _request(self, lane: Lane, alone: int | None, phase: Phase) -> exchange.Request:
        contact, news = lane.contact, lane.news
        return msgspec.structs.replace(
            exchange.blank_request(lane.channel, self._lease, not contact.has_had_reply),
            number=next(self._numbers),
            standing=standing.of(lane, self._lease, self._places.is_burst, self.is_replaced),
            unlisted=lane.unlisted.untold[:],
            done=news.finished[:],
            skipped=news.skipped[:],
            results=news.results[:],
            failed=[stored for stored, _ in news.failed],
            kept=[each.position for each in lane.leased.messages],
            unstarted=[each.position for each in lane.leased.unstarted],
            alone=alone,
            outages=lane.breaker.findings(),
            joining=phase is Phase.JOINING,
            confirmed=contact.confirmed,
            stopping=phase >= Phase.STOPPING,
            leaving=phase is Phase.LEAVING,
            free=self._places.free(),
        )

    # Taking in its result.

    def note_error(self, lane: Lane, error: Exception, now: float) -> None:
        # Start nothing more. Redis could not be told that it had run, so a crash would repeat it.
        self._places.give_back(lane)
        lane.contact.note_error(now, self._heartbeat)
        if lane.contact.errors > 1:
            self.error = error

    def note_reply(self, part: CallPart, reply: exchange.Reply, phase: Phase, now: float) -> None:
        lane, sent, places = part.lane, part.request, self._places
        self._note_contact(lane, sent, reply, now)
        for stored, failure in lane.news.take_confirmed(sent):
            places.announce(failure, recorded=stored.token in reply.recorded)
        lane.heard.note_reply(reply)
        lane.supply.note_reply(reply, now)
        if sent.outages or reply.down or lane.breaker.troubles:
            self._note_outages(lane, sent, reply, now)
        self._note_plan(lane, reply, phase)
        lane.unlisted.note_told(sent.unlisted)

        if reply.lost:
            places.give_back(lane)
            lane.leased.drop_positions(set(reply.lost))
        if reply.deliveries:
            self._accept(lane, reply, phase, now)
        if lane in places.gathering:
            places.close_batch(lane, now)
        self._turns.note_reply(lane, has_fetched=sent.want > 0)
        self._hold_back(lane, sent)

    def _note_outages(
        self, lane: Lane, sent: exchange.Request, reply: exchange.Reply, now: float
    ) -> None:
        plan = lane.planner.plan()
        lane.breaker.replied(sent.outages, [e for e in reply.down if plan.has(e.receiver)], now)
        if reply.deployment:  # The plan may not know who is at work.
            return
        for each in reply.down:
            if not (plan.has(each.receiver) or plan.lineup.is_at_work(each.receiver)):
                lane.breaker.note_gone(each.receiver)
                lane.shard.renew_now(lane)

    def _note_plan(self, lane: Lane, reply: exchange.Reply, phase: Phase) -> None:
        planner, deployment = lane.planner, reply.deployment
        takes = [need for need in reply.needs if planner.plan().takes(need)]
        lane.heard.note_plan(is_planned=deployment is None, takes=takes)
        if takes and not reply.held:
            lane.supply.note_available()
        if deployment and phase < Phase.STOPPING:
            lane.shard.renew_now(lane)
            if planner.deployment is not deployment or planner.plan().stands_by:
                self._places.give_back(lane)

    def _note_contact(
        self, lane: Lane, sent: exchange.Request, reply: exchange.Reply, now: float
    ) -> None:
        if lane.contact.errors:
            self.reconnects += 1
        lane.contact.note_reply(sent, reply, now, lease=self._lease, heartbeat=self._heartbeat)
        lane.shard.note_reply()
        lane.open_start_window(now)
        if reply.peer_expired and now > lane.contact.patient_until:
            self._with_dead_peer.add(lane)

    def _accept(self, lane: Lane, reply: exchange.Reply, phase: Phase, now: float) -> None:
        fetched = reply.deliveries
        self.fetched += len(fetched)
        lane.estimates.note_fetched(len(fetched), reply.size)
        if phase is not Phase.RUNNING or self._is_outdated(lane, reply, now):
            lane.news.note_given_back()
            return
        recorded = [each for each in fetched if each.record is not NO_RECORD]
        self._turns.note_leased(lane, recorded)
        self._places.accept(lane, fetched, recorded, now, follows=reply.follows)

    def _is_outdated(self, lane: Lane, reply: exchange.Reply, now: float) -> bool:
        """Tell whether something has happened during the call that forbids running its messages."""
        if lane.news.gave_back:  # They would overtake the messages that we gave back.
            return True
        if now < lane.supply.resting_until or self._places.suspect:
            return True
        # A follower must not run after a failure that may be of its key, or beside a second run.
        return bool(reply.follows and (lane.news.failed or lane.placement.runs > 1))

    def _hold_back(self, lane: Lane, sent: exchange.Request) -> None:
        """After a reply, stop what must not start yet."""
        places = self._places
        if lane.heard.held or (lane.news.failed and lane.news.asks_for_pause):
            places.give_back(lane)
        if not (lane.work.queue or lane.supply.available or lane.news.gave_back):
            places.reset_batch_wait(lane)  # Peers have taken the batch that we gave back.
        if places.suspect and not sent.alone:
            lane.work.stop_starts()  # Redis must know of a suspect before it starts.

    # What the replies have shown.

    @property
    def has_dead_peers(self) -> bool:
        return bool(self._with_dead_peer)

    def take_lanes_with_dead_peers(self, now: float) -> list[Lane]:
        """Leave out a lane whose reply is old: since then, an outage may have begun."""
        lanes, self._with_dead_peer = self._with_dead_peer, set()
        return [lane for lane in lanes if now < lane.contact.replied_at + self._lease / 2]
