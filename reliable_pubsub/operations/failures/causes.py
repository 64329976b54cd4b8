"""Turns the causes that Redis keeps into the few problems that an operator reads."""

from collections.abc import Sequence
from typing import NamedTuple

from ...broker.dead import StoredCause
from ...content.records import Delivery

# A stored name is a hash of the place in the code, and then one of the error's wording.
PLACE_LENGTH = 12
MOST_WORDINGS = 5  # With more at one place, the words must be the messages' own.
RARE = 0.01  # Among so many, a wording with a smaller share gets no row of its own.
UNKNOWN = "none"


class Cause(NamedTuple):
    # One or more parts, joined by dots. Each is a stored name, or else a place followed by the
    # wordings that are left out of it, as in "place-wording-wording".
    name: str
    messages: int
    receiver: str
    error: str  # Of one of the messages.


def summarize(stored: Sequence[StoredCause], total: int) -> list[Cause]:
    """Return the causes of `total` messages, the most common first."""
    places: dict[str, list[StoredCause]] = {}
    for each in sorted(stored, key=lambda each: each.name):
        places.setdefault(each.name[:PLACE_LENGTH], []).append(each)
    found: dict[tuple[str, str], Cause] = {}
    for place, alike in places.items():
        for cause in _of_place(place, alike):
            # Those that differ only in what else succeeded or failed would read the same.
            key = (cause.receiver, cause.error)
            if same := found.get(key):
                cause = Cause(f"{same.name}.{cause.name}", same.messages + cause.messages, *key)
            found[key] = cause
    causes = list(found.values())
    rest = total - sum(each.messages for each in causes)
    if rest > 0:
        causes.append(Cause(UNKNOWN, rest, "", "Not grouped: they failed under an earlier release"))
    return sorted(causes, key=lambda each: -each.messages)


def _of_place(place: str, alike: list[StoredCause]) -> list[Cause]:
    """Redis stores under the bare place the wordings that it had no room to keep apart."""
    own = [each for each in alike if each.name != place]
    if len(own) > MOST_WORDINGS or len(own) < len(alike):
        least = max(2, RARE * sum(each.messages for each in alike))
        own.sort(key=lambda each: -each.messages)
        own = [each for each in own[:MOST_WORDINGS] if each.messages >= least]
    causes = [Cause(name, count, report.receiver, report.error) for name, count, report in own]
    rest = [each for each in alike if each not in own]
    if rest:
        name = "-".join([place, *sorted(each.name[PLACE_LENGTH:] for each in own)])
        report = max(rest, key=lambda each: each.messages).report
        count = sum(each.messages for each in rest)
        error = f"Various errors, such as {report.error}" if count > 1 else report.error
        causes.append(Cause(name, count, report.receiver, error))
    return causes


def has(message: Delivery, cause: str) -> bool:
    """Tell whether a message belongs to the Cause of this name."""
    stored = message.record.cause or UNKNOWN
    wording = stored[PLACE_LENGTH:]
    for part in cause.split("."):
        start, *left_out = part.split("-")
        if start and stored.startswith(start) and wording not in left_out:
            return True
    return False
