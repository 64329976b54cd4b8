"""Says which of this consumer's receivers a message is owed to, and which parts it must leave."""

import math
from collections.abc import Collection
from typing import NamedTuple

from ...broker.releases import Deployment, Duty, Stint
from ...content.bodies import events
from ...content.lacks import Fate, Lack
from ...content.records import Delivery, Report
from ...signals import ChannelSignal, Receiver
from ..routes import Route
from . import matching, old_formats
from .lineup import Lineup, Whereabouts


class Assignment(NamedTuple):
    receivers: list[Receiver]
    lacks: list[Lack]

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.receivers] + [each.receiver for each in self.lacks]


class Plan:
    """
    For one route, one version of the deployment, and the receivers as they are now connected.

    It never changes, so any thread may use it. An `event` is a type's name, or "" without EVENTS.
    """

    def __init__(self, route: Route, deployment: Deployment) -> None:
        self.changes = ChannelSignal.changes  # First, so that a change meanwhile is not missed.
        self.deployment = deployment
        self.receivers = route.receivers()
        self.release, self._connected = route.release()
        self._route = route
        channel, register = route.channel, deployment.register
        self._listed = set(events.of(channel).by_name) if channel.events else {""}
        self._is_indivisible = channel.db_log or channel.ordering_key is not None
        needs_all = self._is_indivisible or route.batching is not None
        self.lineup = Lineup(deployment, route.group, needs_all=needs_all)
        self._duties = {duty.number: duty for duty in register.duties}
        self._post_of = self._match_own_posts()  # Their indexes, by the duty's number.
        self._duty_of = {index: number for number, index in self._post_of.items()}
        self._stints = [
            (duty.number, stint)
            for duty in register.duties
            for stint in duty.stints
            if stint.group == route.group
        ]
        missing = {number for number, event in self.lineup.owed if not self._own(number, event)}
        self.lacked = sorted(self._duties[number].names[-1] for number in missing)
        self.stands_by = bool(self.lineup.lead and self.lacked)
        # Beyond this position, a message that has no record simply runs the route's receivers.
        self.plain_after = max(self._boundaries(), default=-1) if self._is_plain() else math.inf

    # One message.

    def assign(self, delivery: Delivery, event: str) -> Assignment:
        report = delivery.report
        if report.owed is not None:
            assignment = self._of_names(report.owed, report, event)
        else:
            assignment = self._of_position(delivery, event)
            if old_formats.has_progress(report):
                db_log = self._route.channel.db_log
                owed = old_formats.still_owed(
                    report, assignment.names, self._index_of, db_log=db_log
                )
                assignment = self._of_names(owed, report, event)
        if not (event in self._listed or assignment.lacks):
            has_failed = delivery.record.report and report.owed != []
            if has_failed or delivery.details.service == self._route.service:
                return Assignment([], [Lack(Fate.HELD, "", event)])
        assignment.receivers.sort(key=lambda each: each.is_async)
        return assignment

    def _of_position(self, delivery: Delivery, event: str) -> Assignment:
        numbers = self._duties_at(delivery.position, is_addressed=bool(delivery.details.to))
        numbers -= self.lineup.superseded
        receivers = []
        for index, post in enumerate(self.release.posts):
            is_unregistered = index not in self._duty_of and post.group == self._route.group
            if is_unregistered or self._duty_of.get(index) in numbers:
                receivers += self._connected[index].get(event, [])
        lacks = [
            self._lack(self._duties[number].names[-1], event)
            for number in sorted(numbers)
            if (number, event) in self.lineup.owed and not self._own(number, event)
        ]
        return Assignment(receivers, lacks)

    def _duties_at(self, position: int, is_addressed: bool) -> set[int]:
        numbers = {number for number, stint in self._stints if stint.covers(position)}
        if is_addressed:  # No other group gets it, so this one can't leave it to another.
            numbers |= {number for number, stint in self._stints if stint.until is None}
            return numbers or {number for number, _ in self._stints}
        return numbers

    def _of_names(self, owed: list[str], report: Report, event: str) -> Assignment:
        """For a message that has been tried, and whose report says what it is still owed."""
        found = {name: self._index_of(name) for name in owed}
        indexes = {index for index in found.values() if index is not None}
        missing = [name for name, index in found.items() if index is None]
        if missing:
            heirs, missing = self._heirs(missing, indexes, report)
            indexes |= heirs
        missing += [
            name
            for name, index in found.items()
            if index is not None and event not in self._connected[index]
        ]
        lacks = [self._lack(name, event) for name in missing]
        return Assignment(
            [each for index in sorted(indexes) for each in self._connected[index].get(event, [])],
            # A removed receiver misses these as it misses the backlog, and that is no failure.
            [
                each
                for each in lacks
                if not (each.receiver in report.passed_on and self._is_removed(each))
            ],
        )

    def _heirs(
        self, missing: list[str], taken: set[int], report: Report
    ) -> tuple[set[int], list[str]]:
        """Return the posts that take over from missing receivers, and the names still missing."""
        if not any(map(self._duty_named, missing)):
            return self._heirs_of_unregistered(missing, taken, report)
        return self._successors(missing, is_replayed=report.error.startswith("ReceiverGone"))

    def _successors(self, missing: list[str], is_replayed: bool) -> tuple[set[int], list[str]]:
        """As _heirs(), for the successions that the register knows."""
        numbers = {name: duty.number for name in missing if (duty := self._duty_named(name))}
        heirs, replaced = set(), set[int]()
        # If one of the old ones has succeeded, a new one could repeat its work. We risk that only
        # for namesakes, which no name tells apart, and when an operator replays the dead letter.
        may_repeat = is_replayed or all("#" in name for name in missing)
        for each in self.deployment.register.successions:
            are_owed = [number in numbers.values() for number in each.old]
            is_heir = any(are_owed) if may_repeat else all(are_owed)
            if is_heir and set(each.new) <= set(self._post_of):
                heirs |= {self._post_of[number] for number in each.new}
                replaced.update(each.old)
        return heirs, [name for name in missing if numbers.get(name) not in replaced]

    def _heirs_of_unregistered(
        self, missing: list[str], taken: set[int], report: Report
    ) -> tuple[set[int], list[str]]:
        """The register doesn't reach back to the failure, so only the report shows who is new."""
        succeeded = {self._index_of(name) for name in report.succeeded}
        come = set(self._native_indexes()) - taken - succeeded
        could_repeat = None in succeeded
        is_guess = self.release.digest in self.deployment.bursting and self.deployment.serving
        return (set(), missing) if could_repeat or is_guess or not come else (come, [])

    def _lack(self, name: str, event: str) -> Lack:
        whereabouts = self._whereabouts(name, event)
        if whereabouts is Whereabouts.PEER:
            fate = Fate.PEER
        elif whereabouts is Whereabouts.AWAITED:
            fate = Fate.AWAITED
        elif event not in self._listed:
            fate = Fate.HELD
        elif whereabouts is Whereabouts.AWAY and not self._is_indivisible:
            fate = Fate.HELD  # Otherwise its key, or the other receivers, would be held too.
        else:
            fate = Fate.DEAD
        return Lack(fate, name, event)

    def _whereabouts(self, name: str, event: str) -> Whereabouts:
        duty = self._duty_named(name)
        return self.lineup.whereabouts((duty.number, event)) if duty else Whereabouts.REMOVED

    def _is_removed(self, lack: Lack) -> bool:
        whereabouts = self._whereabouts(lack.receiver, lack.event)
        return whereabouts is Whereabouts.REMOVED and lack.event in self._listed

    # What the lane tells Redis.

    def takes(self, need: str) -> bool:
        """Tell whether to fetch what was put aside: to run it, or since its fate has changed."""
        lack = Lack.of_need(need)
        if not lack.receiver:
            return lack.event in self._listed
        if self._can_run(lack.receiver, lack.event):
            return True
        return self._lack(lack.receiver, lack.event).fate not in (lack.fate, Fate.PEER)

    def _can_run(self, name: str, event: str) -> bool:
        """Tell whether we have this receiver, or its successors, whatever the message."""
        index = self._index_of(name)
        if index is not None:
            return event in self._connected[index]
        _, missing = self._successors([name], is_replayed=False)
        return not missing

    def has(self, name: str) -> bool:
        return any(post.name == name for post in self.release.posts)

    def next_boundary(self) -> int:
        """Return the first position of a handover that the group has yet to finish, or 0."""
        finished_to = dict(self.deployment.groups).get(self._route.group, 0)
        return min([each for each in self._boundaries() if each > finished_to], default=0)

    def predecessors(self) -> list[Stint]:
        """Return the other groups' stints that come first in each key's order."""
        if not self._route.channel.ordering_key:
            return []
        return [
            earlier
            for number, own in self._stints
            for earlier in self._duties[number].stints
            if earlier.group != own.group and (earlier.until or math.inf) <= own.after
        ]

    def groups_to_serve(self) -> Collection[str]:
        """Return the groups that run any of our receivers, or are to be emptied."""
        groups = {s.group for number in self._post_of for s in self._duties[number].stints}
        return (groups | set(self.deployment.register.vacated)) & dict(
            self.deployment.groups
        ).keys()

    def may_vacate(self) -> bool:
        is_vacated = self._route.group in self.deployment.register.vacated
        return is_vacated and not self.lineup.owed

    # Look-ups.

    def _match_own_posts(self) -> dict[int, int]:
        register = self.deployment.register
        for release in register.releases:
            if release.digest == self.release.digest:
                return {post.duty: index for index, post in enumerate(release.posts)}
        owed = {number for number, _ in self.lineup.owed}
        matched = matching.match(self.release.posts, register.duties, owed)
        return {number: index for index, number in matched.items()}

    def _own(self, number: int, event: str) -> bool:
        return number in self._post_of and event in self._connected[self._post_of[number]]

    def _native_indexes(self) -> list[int]:
        posts = enumerate(self.release.posts)
        return [index for index, post in posts if post.group == self._route.group]

    def _duty_named(self, name: str) -> Duty | None:
        """One function can be connected in two groups, and a name can pass to another receiver."""

        def likeness(duty: Duty) -> tuple[bool, bool]:
            return any(s.group == self._route.group for s in duty.stints), duty.names[-1] == name

        named = [duty for duty in self._duties.values() if name in duty.names]
        return max(named, key=likeness, default=None)

    def _index_of(self, name: str) -> int | None:
        """Return which of our posts is the receiver that a report names."""
        if duty := self._duty_named(name):
            return self._post_of.get(duty.number)
        posts = self.release.posts
        for indexes in (self._native_indexes(), range(len(posts))):
            for shorten in (str, matching.function_name):
                alike = [i for i in indexes if shorten(posts[i].name) == shorten(name)]
                if len(alike) == 1:
                    return alike[0]
        return None

    def _boundaries(self) -> list[int]:
        return [each for _, stint in self._stints for each in (stint.after, stint.until) if each]

    def _is_plain(self) -> bool:
        """Tell whether new messages are owed to the route's own receivers, and to no others."""
        at_home = {number for number, stint in self._stints if stint.until is None}
        at_home -= self.lineup.superseded
        native = self._native_indexes()
        agrees = all((i in native) == (number in at_home) for number, i in self._post_of.items())
        return agrees and bool(native) and not self.lacked


class Planner:
    """Has a route's latest plan. The exchanger gives it deployments, and any thread may ask."""

    def __init__(self, route: Route, kind: type[Plan] = Plan) -> None:
        self._route = route
        self.deployment = Deployment()
        self._plan = kind(route, self.deployment)

    def plan(self) -> Plan:
        plan = self._plan
        if plan.changes != ChannelSignal.changes or plan.deployment is not self.deployment:
            plan = self._plan = type(plan)(self._route, self.deployment)
        return plan
