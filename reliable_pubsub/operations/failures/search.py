"""Tells whether a failed message's id, errors, receiver or traceback hold a text."""

from functools import cache, partial

from ...broker import dead
from ...conf import Channel
from ...content.errors import CUT, GAP
from ...content.records import Delivery, read_report
from ...telemetry.log import printable

SHORTEST_END = 20  # Of an error that was cut, for its two ends to stand for it.


class Search:
    def __init__(self, channel: Channel, group: str, text: str) -> None:
        self._wanted = _normalized(text)
        # A bare number would match the line numbers of every traceback.
        self._reads_frames = any(map(str.isalpha, text))
        self._shared = cache(partial(dead.traceback, channel, group))

    def matches(self, message: Delivery) -> bool:
        report = message.report
        errors = [report.error, *message.other_errors]
        if any(map(self._is_in, [message.id, report.receiver, *errors])):
            return True
        return any(map(self._is_whole_of, errors)) or self._is_in(self._traceback(message))

    def _traceback(self, message: Delivery) -> str:
        cause = message.record.cause
        if not self._reads_frames:
            return ""
        if not cause:
            return message.report.traceback
        shared = self._shared(cause)
        if GAP in shared:
            return message.traceback_with(shared)
        # 0.2.0 stored only the first message's traceback, with that one's error.
        return shared.replace(read_report(message.record.report).error, message.report.error)

    def _is_in(self, text: str) -> bool:
        return bool(self._wanted) and self._wanted in _normalized(text)

    def _is_whole_of(self, error: str) -> bool:
        """A message keeps only the two ends of a long error, and a log has it all."""
        start, _, end = error.partition(CUT)
        ends = [_normalized(start), _normalized(end)] if len(end) >= SHORTEST_END else []
        return bool(ends) and all(each in self._wanted for each in ends)


def _normalized(text: str) -> str:
    """Browsers, logs and chat programs each change pasted line breaks and indents in their way."""
    return printable("".join(text.split())).replace("\\n", "").replace("\\t", "").casefold()
