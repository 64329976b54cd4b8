"""The very messages that an operator was asked about, so that the answer reaches no others."""

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...content.records import Delivery
from . import causes

IDS_NAMED = 20
WORDINGS_NAMED = 10
LONGEST_TEXT = 2**25  # Of a selection that comes back from a form, once unpacked.


class Selection(NamedTuple):
    positions: frozenset[int]
    # The latest `time_of()` among them. A later message may have one of their positions after a
    # loss of data, and a letter that has died again is another letter.
    until: int

    def packed(self) -> str:
        gaps = (later - earlier for earlier, later in pairwise([0, *sorted(self.positions)]))
        text = " ".join(map(str, [self.until, *gaps]))
        return base64.urlsafe_b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, packed: str) -> "Selection":
        """Raise ValueError unless packed() has made it."""
        try:
            unpacker = zlib.decompressobj()
            text = unpacker.decompress(base64.urlsafe_b64decode(packed), LONGEST_TEXT)
        except zlib.error as error:
            raise ValueError(error) from error
        if not unpacker.eof:
            raise ValueError("it is cut short")
        until, *gaps = map(int, text.split())
        return cls(frozenset(accumulate(gaps)), until)


class Question(NamedTuple):
    """What an operator should know before an action."""

    selection: Selection
    ids: list[str]  # The first few.
    wordings: list[tuple[str, int]]  # The most common, each with its count of messages.

    @classmethod
    def about(cls, messages: Iterable[Delivery], time_of: Callable[[Delivery], int]) -> "Question":
        positions, until, ids, wordings = set(), 0, list[str](), Counter[str]()
        for message in messages:
            positions.add(message.position)
            until = max(until, time_of(message))
            wordings[causes.wording(message)] += 1
            if len(ids) < IDS_NAMED:
                ids.append(message.id)
        named = wordings.most_common(WORDINGS_NAMED)
        if rest := len(positions) - sum(count for _, count in named):
            named.append((f"In {len(wordings) - len(named):,} other wordings", rest))
        return cls(Selection(frozenset(positions), until), ids, named)

    @property
    def total(self) -> int:
        return len(self.selection.positions)
