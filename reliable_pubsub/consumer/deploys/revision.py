"""Brings a register up to date. Every consumer comes to the same result, so any may store it."""

from copy import deepcopy

from ...broker.releases import Deployment, Duty, Move, Register, Release, Stint, Succession
from . import matching

RELEASES_KEPT = 16  # Besides those that have consumers.
NAMES_KEPT = 16


def revise(deployment: Deployment, own: Release) -> tuple[Register, list[Move]]:
    """Return the register as it should be, and the receivers that must change group."""
    register, digests = deepcopy(deployment.register), deployment.present
    if own.digest in digests and all(each.digest != own.digest for each in register.releases):
        _enter(register, deepcopy(own))
    present = [each for each in register.releases if each.digest in digests]
    if present:
        register.current = present[-1].digest
    _forget_old_releases(register, digests)

    finished_to = dict(deployment.groups)
    homes = {post.duty: post.group for release in present for post in release.posts}
    register.vacated = [group for group in register.vacated if group in finished_to]
    moves = []
    for duty in register.duties:
        _drop_finished_stints(duty, finished_to)
        group = duty.stints[-1].group
        if homes.get(duty.number, group) != group:
            moves.append(Move(duty.number, homes[duty.number]))
            register.vacated = sorted({*register.vacated, group})
    arrivals = {move.group for move in moves}
    register.vacated = [group for group in register.vacated if group not in arrivals]
    return register, moves


def renames(before: Register, after: Register) -> list[tuple[str, str]]:
    """Return the old and the new name of each receiver whose name has changed."""
    old = {duty.number: duty.names[-1] for duty in before.duties}
    new = {duty.number: duty.names[-1] for duty in after.duties}
    return [(name, new[number]) for number, name in old.items() if new.get(number, name) != name]


def _enter(register: Register, release: Release) -> None:
    """Give each of a new release's receivers the duty that it carries on, or else a new one."""
    before = [post for r in register.releases if r.digest == register.current for post in r.posts]
    matched = matching.match(release.posts, register.duties, {post.duty for post in before})
    for index, number in matched.items():
        release.posts[index].duty = number

    for group in sorted({post.group for post in release.posts}):
        come = [post for post in release.posts if post.group == group and not post.duty]
        gone = [p.duty for p in before if p.group == group and p.duty not in matched.values()]
        if len(come) == len(gone) == 1:  # We take that for a rename.
            come[0].duty = gone[0]
            continue
        for post in come:
            post.duty = 1 + max([duty.number for duty in register.duties], default=0)
            register.duties.append(Duty(post.duty, [], [Stint(group)]))
        if come and gone:
            register.successions.append(Succession(gone, [post.duty for post in come]))

    duties = {duty.number: duty for duty in register.duties}
    for post in release.posts:
        earlier = [name for name in duties[post.duty].names if name != post.name]
        duties[post.duty].names = [*earlier, post.name][-NAMES_KEPT:]
    register.releases.append(release)


def _forget_old_releases(register: Register, present: set[str]) -> None:
    kept = present | {each.digest for each in register.releases[-RELEASES_KEPT:]}
    register.releases = [each for each in register.releases if each.digest in kept]
    numbers = {post.duty for release in register.releases for post in release.posts}
    register.duties = [duty for duty in register.duties if duty.number in numbers]
    register.successions = [s for s in register.successions if numbers >= {*s.old, *s.new}]


def _drop_finished_stints(duty: Duty, finished_to: dict[str, int]) -> None:
    """Once a handover is history, a rewind gives the receiver all of its present group's."""

    def is_finished(stint: Stint) -> bool:
        if stint.until is None:
            return False
        return stint.until <= max(stint.after, finished_to.get(stint.group, stint.until))

    duty.stints = [stint for stint in duty.stints if not is_finished(stint)]
    [first, *later] = duty.stints
    if not later and first.after <= finished_to.get(first.group, 0):
        first.after = 0
