"""
What is kept of a failed attempt's errors.

Messages that fail at one place share its frames. Each keeps only its own errors, cut short.
"""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

OWN_ERROR_BYTES = 240  # Of the error that decided, and as much for all the others together.
CUT = " [...] "
GAP = "\0"  # Parts the pieces of a stored traceback or chain. No piece holds one.


class Trace(NamedTuple):
    """A traceback, taken apart. It starts and ends with frames, which alternate with the errors."""

    frames: Sequence[str]
    errors: Sequence[str]  # Every exception of the chain, in the order of the traceback.
    decisive: int  # The index of the error that the report names.
    site: str = ""  # The same for all failures at one place in the code.
    where: str = ""  # That place, for an operator.
    wording: str = ""  # See wordings.py.

    @property
    def text(self) -> str:
        return woven(self.frames, self.errors)

    @property
    def shared(self) -> str:
        """Return what a cause stores. It has the errors whole, for messages with the very same."""
        return woven(self.frames, [f"{GAP}{error}{GAP}" for error in self.errors])

    @property
    def checksum(self) -> int:
        return crc32(GAP.join(self.errors).encode()) or 1

    @property
    def own_chain(self) -> str:
        """Return what a message stores of the other errors. The decisive one's place is empty."""
        errors = ["" if n == self.decisive else error for n, error in enumerate(self.errors)]
        room, shortest_first = OWN_ERROR_BYTES, sorted(enumerate(errors), key=lambda e: len(e[1]))
        for done, (index, error) in enumerate(shortest_first):
            errors[index] = own_error(error, max(room // (len(errors) - done), 8))
            room -= len(errors[index].encode())
        return GAP.join(errors)


def woven(frames: Sequence[str], errors: Sequence[str]) -> str:
    return "".join(map("".join, zip(frames, [*errors, ""], strict=True)))


def taken_apart(shared: str) -> tuple[list[str], list[str]]:
    """Return the frames and errors of what a cause stores."""
    pieces = shared.split(GAP)
    return pieces[::2], pieces[1::2]


def own_error(text: str, limit: int = OWN_ERROR_BYTES) -> str:
    """Cut an error to what each failed message may keep."""
    raw = text.encode()
    if len(raw) <= limit:
        return text
    half = limit // 2
    return (raw[:half] + CUT.encode() + raw[-half:]).decode(errors="ignore")
