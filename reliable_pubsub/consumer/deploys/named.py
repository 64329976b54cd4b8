"""The plan for a channel whose messages each name the one function that they are owed to."""

import math

from ...broker.releases import Deployment
from ...content.lacks import Fate, Lack
from ...content.records import Delivery
from ..routes import Functions, Route
from .plan import Assignment, Plan, Planner


class NamedPlan(Plan):
    def __init__(self, route: Route, deployment: Deployment) -> None:
        super().__init__(route, deployment)
        self.plain_after = math.inf
        self._functions: Functions = route.channel.functions

    def assign(self, delivery: Delivery, event: str) -> Assignment:
        if receiver := self._functions.receiver_of(self._route.channel, delivery):
            return Assignment([receiver], [])
        return Assignment([], [Lack(Fate.HELD, delivery.function, "")])

    def takes(self, need: str) -> bool:
        return self.has(Lack.of_need(need).receiver)

    def has(self, name: str) -> bool:
        """Only a worker may look for a function, which can be slow. Until then we presume so."""
        return not self._functions.is_missing(name)


def planner_of(route: Route) -> Planner:
    return Planner(route, NamedPlan if route.channel.functions else Plan)
