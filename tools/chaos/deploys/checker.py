"""Demands each effect once for every receiver that was owed it. It imports nothing from the app."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tools.chaos.checker.verdict import Verdict


class Published(NamedTuple):
    channel: str
    id: str
    event: str
    key: int
    at: float


class Effect(NamedTuple):
    name: str
    channel: str
    id: str


class Owed(NamedTuple):
    """The messages that must have an effect. Earlier ones may have it, but not twice."""

    name: str
    event: str = ""
    since: float = 0


def check(
    published: Sequence[Published], effects: Sequence[Effect], owed: Sequence[Owed]
) -> Verdict:
    """Both sequences are in the order in which things happened."""
    counts = Counter(effects)
    due = [
        Effect(each.name, message.channel, message.id)
        for each in owed
        for message in published
        if each.event in ("", message.event) and message.at >= each.since
    ]
    missing = [each for each in due if not counts[each]]
    doubled = [each for each, count in counts.items() if count > 1]

    by_id = {each.id: each for each in published}
    latest, overtaken = defaultdict[tuple[str, int], float](float), []
    for effect in effects:
        if effect.channel == "ordered":
            message = by_id[effect.id]
            if message.at < latest[effect.name, message.key]:
                overtaken.append(effect)
            latest[effect.name, message.key] = message.at

    found = {"missing": missing, "doubled": doubled, "out of order": overtaken}
    figures = {"effects owed in deploys": len(due)} | {f"  {k}": len(v) for k, v in found.items()}
    problems = [f"{kind.capitalize()}: {each}" for kind, some in found.items() for each in some]
    return Verdict(dict(figures), problems)
