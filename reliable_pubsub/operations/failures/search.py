"""Tells whether a failed message's id, error, receiver or traceback holds a text."""

from functools import cache

from ...broker import dead
from ...conf import Channel
from ...content.records import Delivery, own_error, read_report
from ...telemetry.log import printable


class Search:
    def __init__(self, channel: Channel, group: str, text: str) -> None:
        self._channel = channel
        self._group = group
        # A message keeps only the two ends of a long error.
        self._wanted = {_normalized(text), _normalized(own_error(text))} - {""}
        self._around_error = cache(self._read_traceback)

    def matches(self, message: Delivery) -> bool:
        record = message.record
        report = message.report
        error = _normalized(report.error)
        if record.cause:
            # The traceback is shared, and quotes the error of the first message that had it.
            traceback = error.join(self._around_error(record.cause, record.report))
        else:
            traceback = _normalized(report.traceback)
        parts = (_normalized(message.id), error, _normalized(report.receiver), traceback)
        return any(text in part for text in self._wanted for part in parts)

    def _read_traceback(self, cause: str, first_report: str) -> list[str]:
        error = _normalized(read_report(first_report).error)
        traceback = _normalized(dead.traceback(self._channel, self._group, cause))
        return traceback.split(error) if error else [traceback]


def _normalized(text: str) -> str:
    """Browsers, logs and chat programs each change pasted line breaks and indents in their way."""
    return printable("".join(text.split())).replace("\\n", "").replace("\\t", "").casefold()
