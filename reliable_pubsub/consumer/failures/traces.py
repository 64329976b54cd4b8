"""Takes an attempt's tracebacks apart: the frames, which messages share, and the errors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from traceback import TracebackException
from typing import Any

from ...content.errors import GAP, Trace
from ...content.records import Delivery
from ...content.wordings import Values, wording_of
from ...telemetry.log import brief
from .attempt import MAX_TRACEBACK, AttemptError

MOST_ERRORS = 20
BODY_COMPARED = 8192  # Bytes in which to look for the values that an error repeats.

_OWN_CODE = str(Path(__file__).parents[2] / "_")[:-1]


def trace_of(
    faults: Sequence[AttemptError], decisive: AttemptError, delivery: Delivery, stack: str = ""
) -> Trace:
    """A receiver that hangs has a `stack`, in place of frames of its exception's own."""
    chain = _Chain()
    text = stack + "\n".join(chain.format(each.exception, each is decisive) for each in faults)
    frames, errors, index = text.split(GAP), chain.errors, chain.decisive
    if len(frames) != len(errors) + 1:  # A file's name or a line of code holds the mark.
        frames = [text.replace(GAP, ""), *["\n"] * len(errors)]
    if len(errors) > MOST_ERRORS:
        kept = sorted({*range(MOST_ERRORS - 1), index})
        frames = [*(frames[n] for n in kept), f"\n[{len(errors) - len(kept)} more errors]\n"]
        errors, index = [errors[n] for n in kept], kept.index(index)
    is_long = sum(map(len, (*frames, *errors))) > MAX_TRACEBACK
    limit = MAX_TRACEBACK // (2 * len(errors)) if is_long else MAX_TRACEBACK
    errors = [brief(each, limit) for each in errors]
    body = delivery.body[:BODY_COMPARED].decode(errors="ignore")
    values = Values(f'"{delivery.id}"', delivery.details.headers, body)
    return Trace(
        frames=[brief(each, limit) for each in frames],
        errors=errors,
        decisive=index,
        site=repr(chain.sites[:MOST_ERRORS]) + brief(stack, MAX_TRACEBACK),
        where=brief(chain.where, 200),
        wording=wording_of([errors[index], *reversed(errors)], values),
    )


class _Chain:
    """Has Python format exceptions as usual, but with a gap in place of each one's text."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.sites: list[list[str]] = []
        self.decisive, self.where = 0, ""

    def format(self, exception: BaseException, is_decisive: bool) -> str:
        outermost = TracebackException.from_exception(exception, compact=True)
        left = [outermost]
        while left:
            each = left.pop()
            self._leave_gap(each, is_decisive and each is outermost)
            left += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
        if is_decisive:
            self.where = _where(outermost)
        return "".join(outermost.format())

    def _leave_gap(self, exception: Any, is_decisive: bool) -> None:
        format_text = exception.format_exception_only

        def gap(**options: Any) -> Iterator[str]:
            text = "".join(format_text(**options)).strip().replace(GAP, "\\x00")
            name = text.partition(":")[0].partition("\n")[0]
            module = name[: name.rfind(".") + 1] if " " not in name else ""
            if is_decisive:
                self.decisive = len(self.errors)
            self.errors.append(text.removeprefix(module))
            # A set, so that the depth of a recursion makes no new cause.
            places = {f"{Path(f.filename).name}:{f.name}:{f.lineno}" for f in exception.stack}
            self.sites.append([name if " " not in name else "", *sorted(places)])
            yield f"{module}{GAP}\n"

        exception.format_exception_only = gap


def _where(exception: TracebackException) -> str:
    """Name the receiver's own line and, if that is another, the one that raised."""
    frames = [each for each in exception.stack if not each.filename.startswith(_OWN_CODE)]
    ends = (f"{Path(each.filename).name}:{each.lineno}" for each in frames[:1] + frames[-1:])
    return " > ".join(dict.fromkeys(ends))
