"""A consumer's state for one channel and group, and for the lanes of one Redis server."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ...content.records import Delivery
from ..deploys.named import planner_of
from ..failures.breaker import Breaker
from ..routes import Route
from .lane_records import Contact, Estimates, Heard, Leased, News, Placement, Supply, Unlisted, Work

# A message starts only this soon after a reply, which bounds what a crash can repeat.
START_WINDOW = 0.003
# Between calls that bring news. It is shorter, so that a reply comes before the window ends.
NEWS_INTERVAL = 0.002
# Both are this many times longer under DB_LOG, since the log skips what a crash repeats.
LOGGED_SLACK = 8
# Under RATE_LIMIT, a period begins when Redis hears of a start, so it must hear soon.
START_NEWS_INTERVAL = 0.01
# How long the lanes of a shard that doesn't answer keep their turn.
SHARD_PATIENCE = 0.02


class Lane:
    """A route as one consumer serves it. Only State and its parts change it."""

    def __init__(
        self, route: Route, shard: "Shard", *, is_burst: bool = False, is_guest: bool = False
    ) -> None:
        self.route = route
        self.shard = shard
        self.channel = route.channel
        self.group = route.group
        self.batching = route.batching
        self.is_guest = is_guest  # We serve the group only since a receiver moves in or out.
        self.planner = planner_of(route)
        has_slack = self.channel.db_log and not self.channel.rate_limit
        self._slack = LOGGED_SLACK if has_slack else 1

        self.work = Work()
        self.leased = Leased()
        self.placement = Placement()
        self.estimates = Estimates()
        self.news = News()
        self.supply = Supply()
        self.contact = Contact()
        self.heard = Heard()
        self.breaker = Breaker(is_burst=is_burst)
        self.unlisted = Unlisted()

    @property
    def has_news(self) -> bool:
        """A call that has failed counts too, since Redis may have missed what it said."""
        news = self.news
        return bool(self.work.done or news.has_outcomes or news.gave_back or self.contact.errors)

    @property
    def fetch_at(self) -> float:
        """When a fetch will be worth making."""
        supply = self.supply
        due = 0 if supply.available else min(supply.retry_at, supply.look_at)
        if self.breaker.troubles and not self.heard.held:
            due = min(due, self.breaker.ask_at)
        return max(due, supply.limited_until, supply.resting_until, self.contact.next_try_at)

    def news_at(self, now: float) -> float:
        """Return when Redis needs to hear from this lane, or when to ask that again."""
        contact = self.contact
        if not self.placement.runs:
            return contact.next_try_at if self.has_news else math.inf
        interval = NEWS_INTERVAL * self._slack
        if self.has_news:
            return max(contact.next_try_at, contact.sent_at + interval)
        if now <= self.work.start_by:  # Until then, a run finishes messages without telling State.
            return now + interval
        if self.leased.unstarted:
            return max(contact.next_try_at, contact.sent_at + START_NEWS_INTERVAL)
        return math.inf

    def open_start_window(self, now: float) -> None:
        """Call this on a reply, which proves that the lease holds."""
        window_end = now + START_WINDOW * self._slack
        self.work.allow_starts(until=min(window_end, self.contact.lease_until))

    def collect_done(self) -> Sequence[Delivery]:
        """Turn what the workers have finished into news, and return it, if it is still ours."""
        done = self.work.take_done()
        if not done:
            return done
        self.estimates.note_ran(done)
        handled = list(self.leased.messages.intersection(done))
        self.leased.drop(handled)
        self.news.note_finished(handled)
        if self.channel.result_ttl:
            self.news.note_results(handled)
        return handled

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Give messages back. The next call doesn't list them, so Redis offers them again."""
        self.leased.drop(deliveries)
        self.news.note_given_back()


@dataclass(eq=False, slots=True)
class Shard:
    """The lanes of one Redis server. It has one call in flight at a time."""

    key: Hashable
    lanes: tuple[Lane, ...] = ()
    # The lanes that have leases or news, as an ordered set. They are part of every call.
    busy: dict[Lane, None] = field(default_factory=dict)
    # When each lane's lease is to be renewed, soonest first.
    renewals: OrderedDict[Lane, float] = field(default_factory=OrderedDict)
    in_flight: bool = False
    awaited_since: float = math.inf  # Since when other shards' lanes have waited for its turn.

    @property
    def next_renewal_at(self) -> float:
        return next(iter(self.renewals.values()), math.inf)

    def add(self, lane: Lane) -> None:
        self.lanes += (lane,)
        self.renew_now(lane)

    def remove(self, lane: Lane) -> None:
        self.busy.pop(lane, None)
        del self.renewals[lane]
        self.lanes = tuple(self.renewals)

    def renew_now(self, lane: Lane) -> None:
        self.renewals[lane] = 0
        self.renewals.move_to_end(lane, last=False)

    def renew_last(self, lane: Lane, at: float) -> None:
        """`at` must be no earlier than any other lane's renewal."""
        self.renewals[lane] = at
        self.renewals.move_to_end(lane)

    def renew_all_now(self) -> None:
        self.renewals.update(dict.fromkeys(self.renewals, 0))

    def update_busy(self, lane: Lane) -> None:
        if lane.leased.messages or lane.has_news:
            self.busy.setdefault(lane)
        else:
            self.busy.pop(lane, None)

    def keeps_its_turn(self, now: float) -> bool:
        return now < self.awaited_since + SHARD_PATIENCE

    def note_awaited(self, now: float) -> float:
        """Return when other shards' lanes will stop waiting for it."""
        self.awaited_since = min(self.awaited_since, now)
        return self.awaited_since + SHARD_PATIENCE

    def note_reply(self) -> None:
        self.awaited_since = math.inf
