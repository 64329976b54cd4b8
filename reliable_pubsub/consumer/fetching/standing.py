"""Tells Redis where a lane stands in its service's deployment, and takes in a new one."""

from functools import lru_cache

from ...broker import releases
from ...broker.exchange import Standing
from ...broker.releases import Deployment
from ...broker.scripts import milliseconds
from ...telemetry.log import about, logger
from ..deploys import revision
from ..deploys.plan import Plan
from .lane import Lane

# A leading release may finish nothing for three leases, within these bounds in seconds.
LEAST_PATIENCE = 10.0
MOST_PATIENCE = 60.0


def of(lane: Lane, lease: float, is_burst: bool, is_replaced: bool) -> Standing:
    return _of_plan(lane, lane.planner.plan(), lease, is_burst, is_replaced)


@lru_cache(maxsize=4096)
def _of_plan(lane: Lane, plan: Plan, lease: float, is_burst: bool, is_replaced: bool) -> Standing:
    deployment, digest = plan.deployment, plan.release.digest
    standing = Standing(
        service=lane.route.service,
        release=digest,
        version=deployment.version,
        is_burst=is_burst,
        is_replaced=is_replaced,
        is_stalled=digest in deployment.stalled,
        is_guest=lane.is_guest,
        may_vacate=lane.is_guest and plan.may_vacate(),
        boundary=plan.next_boundary(),
        predecessors=plan.predecessors() or None,
    )
    if plan.stands_by and plan.lineup.lead:
        standing.lacks = plan.lacked
        standing.lead = plan.lineup.lead.digest
        standing.patience = milliseconds(min(max(3 * lease, LEAST_PATIENCE), MOST_PATIENCE))
    return standing


def adopt(lane: Lane, deployment: Deployment, deadline: float) -> None:
    """Plan by the deployment or, if its register is out of date, store one for the next call."""
    register, moves = revision.revise(deployment, lane.planner.plan().release)
    if moves or register != deployment.register:
        service = lane.route.service
        if releases.revise(lane.channel, service, deployment.version, register, moves, deadline):
            _log_renames(lane.channel.name, revision.renames(deployment.register, register))
    else:
        lane.planner.deployment = deployment


def _log_renames(channel: str, renames: list[tuple[str, str]]) -> None:
    """A rename is only inferred, so whoever deploys should be able to see it."""
    text = "%s on %s is taken for a new name of %s, and gets its retries and dead letters."
    for old, new in renames:
        logger.info(text, new, channel, old, extra=about(channel))
