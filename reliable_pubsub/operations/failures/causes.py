"""Turns the causes that Redis keeps into the few problems that an operator reads."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...broker.dead import StoredCause
from ...content.records import Delivery, Report
from ...content.wordings import BLANK, wording_of

# A stored name is a hash of the place in the code, and then one of the error's wording. Under the
# bare place are the wordings that Redis had no room to keep apart.
PLACE_LENGTH = 12
MOST_WORDINGS = 8  # So many of one place's wordings get a row each. Rarer ones share a row.
RARE = 0.01  # As a share of the place's messages.
UNKNOWN = "none"


class Cause(NamedTuple):
    name: str
    messages: int
    receiver: str
    where: str  # In the code.
    error: str  # It quotes no message's values, since that message may be gone.
    stored_names: frozenset[str]


def summarize(stored: Sequence[StoredCause], total: int) -> list[Cause]:
    """Return the causes of `total` messages, the most common first."""
    causes = [cause for alike in _by_site(stored) for cause in _of_site(alike)]
    rest = total - sum(each.messages for each in causes)
    if rest > 0:
        text = "Not grouped: they failed under an earlier release"
        causes.append(Cause(UNKNOWN, rest, "", "", text, frozenset([""])))
    return sorted(causes, key=lambda each: -each.messages)


def stored_names(stored: Sequence[StoredCause], name: str) -> frozenset[str]:
    """Return what the records of a Cause have as their `cause`."""
    if name == UNKNOWN:
        return frozenset([""])
    for alike in _by_site(stored):
        # A wording may have become rare since it had a row.
        for cause in (*_of_site(alike), *_by_wording(alike)):
            if cause.name == name:
                return cause.stored_names
    return frozenset()


def wording(message: Delivery) -> str:
    report = message.report
    if report.wording and len(message.record.cause) > PLACE_LENGTH:
        return report.wording
    return wording_of([report.error, *message.other_errors])


def _by_site(stored: Sequence[StoredCause]) -> list[list[StoredCause]]:
    """Causes that differ only in which other receivers have succeeded are one problem."""
    sites: dict[tuple[str, str], list[StoredCause]] = {}
    for each in sorted(stored, key=lambda each: each.name):
        sites.setdefault(_site(each), []).append(each)
    return list(sites.values())


def _site(cause: StoredCause) -> tuple[str, str]:
    return cause.report.site or cause.name[:PLACE_LENGTH], cause.report.receiver


def _by_wording(alike: list[StoredCause]) -> list[Cause]:
    wordings: dict[str, list[StoredCause]] = {}
    for each in alike:
        if len(each.name) > PLACE_LENGTH:
            wordings.setdefault(each.name[PLACE_LENGTH:], []).append(each)
    rows = [_row(same, key, _shared_words(same[0].report)) for key, same in wordings.items()]
    return sorted(rows, key=lambda each: -each.messages)


def _shared_words(report: Report) -> str:
    if report.site:
        return report.wording
    # 0.2.0 told wordings apart only by the plain words at their start, outside quotes.
    kind, _, text = report.error.partition(":")
    words = re.sub(r"""'[^']*'|"[^"]*\"""", BLANK, text[:200]).split()
    shared = " ".join(word if word.isalpha() else BLANK for word in words)
    return f"Perhaps several wordings, like {kind}: {shared}"


def _of_site(alike: list[StoredCause]) -> list[Cause]:
    rows, rare = _by_wording(alike), list[Cause]()
    if len(rows) > MOST_WORDINGS + 1:
        least = max(2, RARE * sum(each.messages for each in alike))
        common = sum(each.messages >= least for each in rows[:MOST_WORDINGS])
        rows, rare = rows[:common], rows[common:]
    rest = [each for each in alike if not any(each.name in row.stored_names for row in rows)]
    return [*rows, _mixed(rest, rare)] if rest else rows


def _mixed(stored: list[StoredCause], known: list[Cause]) -> Cause:
    kind = stored[0].report.error.partition(":")[0]
    if known:
        return _row(stored, "", f"Several wordings, such as {known[0].error}")
    return _row(stored, "", f"Perhaps several wordings of {kind}")


def _row(stored: list[StoredCause], key: str, error: str) -> Cause:
    report = stored[0].report
    name = hashlib.blake2b(repr((_site(stored[0]), key)).encode(), digest_size=6).hexdigest()
    count, names = sum(each.messages for each in stored), frozenset(each.name for each in stored)
    return Cause(name, count, report.receiver, report.where, error, names)
