"""A message as it is stored, fetched and settled."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec
from msgspec import field

from ..message import Message
from .errors import GAP, Trace, own_error, taken_apart, woven

OCCURRENCE_MARK = "\0\0"
BORROWED_TRACEBACK = "(From the first message that failed in this way, which may be another.)"


class Details(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A stream entry's optional fields."""

    headers: str = ""  # As JSON.
    key: str | None = None  # The ordering key.
    published: int = 0  # In ms, if that was not at its admission.
    due: int = 0  # In ms since the epoch, if it was published with a delay.
    from_hash: bool = field(default=False, name="hash")  # The body is a content hash, as JSON.
    problem: str = ""  # Why an outside publisher's message starts as a dead letter. Replay runs it.
    missing: str = ""  # The same, for a message that has no body.
    scope: str = ""  # The tenant within which its id counts.
    occurrence: str = ""  # Tells it from an earlier message with its id, which it doesn't repeat.
    to: str = ""  # The only group that is to get it.
    service: str = field(default="", name="by")  # Its publisher's GROUP, if it is an event.
    finished_by: str = ""  # Groups that had finished it before Redis lost it, parted by spaces.
    is_late: bool = field(default=False, name="late")  # It is sent again after its DEDUP_TTL.

    def is_for(self, group: str) -> bool:
        """lua/group.lua has the same rule, for fetching."""
        return self.to in ("", group) and group not in self.finished_by.split()

    def name_of(self, message_id: str) -> str:
        """Return the name by which duplicates are told. Neither an id nor a scope has a NUL."""
        name = f"{message_id}\0{self.scope}" if self.scope else message_id
        return f"{name}{OCCURRENCE_MARK}{self.occurrence}" if self.occurrence else name


class Record(msgspec.Struct, frozen=True):
    """What one group has noted about a message that did not succeed at once."""

    attempts: int = 0
    crashes: int = 0  # How many consumers died while they had it and other messages.
    crashed_alone: bool = False
    failed_at: int = field(default=0, name="failed")  # In ms, on the channel's clock.
    clock_offset: int = 0  # That clock's lead over Redis's at the time.
    fatal: int = 0  # Attempts that killed or hung the process.
    due: int | None = None  # Its next attempt, in ms on the channel's clock.
    early: bool = False  # It was fetched before that.
    forced: bool = False  # An operator wants it to run, even if its receiver is down.
    source: str = ""  # "retry" or "aside", if it was fetched from among those.
    called: bool = False  # A receiver has failed for it, if only at no cost in attempts.
    probes: str = ""  # The receiver that is down, if this is the group's probe of it.
    only_waits: bool = False  # It was put aside for a consumer with other code, and for no more.
    cause: str = ""  # Messages that failed alike share `report` and `traceback` under this name.
    report: str = ""  # A Report, as JSON.
    traceback: str = ""  # Read only for an operator.
    error: str = ""  # This message's own error. The shared report has the first message's.
    chain: str = ""  # Its other errors: see Trace.own_chain.
    checksum: int = 0  # Of all its errors, before they were cut.
    tries: str = ""  # If its channel keeps results: a list of Try, as JSON.

    @property
    def is_untried(self) -> bool:
        return not (self.called or self.attempts)


NO_DETAILS, NO_RECORD = Details(), Record()
read_record = msgspec.msgpack.Decoder(Record, strict=False).decode


class Report(msgspec.Struct, omit_defaults=True):
    """What went wrong in a message's last attempt, and which receivers have yet to run."""

    error: str = ""
    receiver: str = ""
    traceback: str = ""
    succeeded: list[str] = []
    postponed: int = 0  # Times in a row that it had to wait, through no fault of its own.
    also_failed: list[str] = []
    owed: list[str] | None = None  # None if no consumer has got as far as choosing receivers.
    passed_on: list[str] = []  # Of those, the ones that were only left to other consumers.
    is_held: bool = False  # No consumer has what it needs. If it falls due, it is a dead letter.
    part: int = 0  # If its batch has failed: the most messages with which it may run again.
    # Only a cause's stored report has these, and not if 0.2.0 wrote it. See Trace.
    site: str = ""
    where: str = ""
    wording: str = ""
    checksum: int = 0

    @property
    def unfinished(self) -> list[str]:
        return [self.receiver, *self.also_failed] if self.receiver else self.also_failed


def read_report(stored: str | bytes | None) -> Report:
    return msgspec.json.decode(stored or "{}", type=Report)


class Entry(msgspec.Struct, gc=False):
    """A checked and encoded message, ready for admission."""

    id: str
    body: bytes
    generated: bool = False  # We made the id up, so only a resend can repeat it.
    details: Details = NO_DETAILS
    receipt: str = ""  # If it has an outbox row: "<time in ms>.<something unique>".
    is_conflict: bool = False  # It is to be kept as a conflict, and not delivered.
    reuses_id: bool = False  # Its transaction has freed the id, so it repeats no other message.

    @property
    def name(self) -> str:
        return self.details.name_of(self.id)

    @property
    def checksum(self) -> int:
        """Tells an identical copy from another message that has the same id."""
        return crc32(self.body, crc32(self.details.to.encode()))


class Delivery(msgspec.Struct, gc=False, eq=False):
    """A stored message as one group sees it."""

    channel: str
    position: int
    admitted_at: int  # In ms, on the channel's clock.
    id: str
    body: bytes
    details: Details = NO_DETAILS
    record: Record = NO_RECORD
    started_at: float = 0  # On the monotonic clock.
    counts_as_start: bool = False  # Under RATE_LIMIT: it has got as far as its receivers.
    took: float = 0  # Seconds in its receivers, once it has run.
    skipped: bool = False  # No receiver was owed it.
    is_behind: bool = False  # A receiver has changed group, and the old one still has its key.
    function: str = ""  # The one that it names, if its channel's messages name any.
    value: str = "null"  # What that has returned, as JSON.

    @property
    def name(self) -> str:
        return self.details.name_of(self.id)

    @property
    def attempts(self) -> int:
        return self.record.attempts

    @property
    def headers(self) -> dict[str, str]:
        return _read_headers(self.details.headers or "{}")

    @property
    def published_at(self) -> datetime:
        return moment(self.details.published or self.admitted_at)

    @property
    def report(self) -> Report:
        record = self.record
        report = read_report(record.report)
        if record.error and not self._has_shared_errors(report):
            is_same = not report.site and record.error == own_error(report.error)
            report.error = report.error if is_same else record.error
        if record.traceback:
            report.traceback = self.traceback_with(record.traceback)
        return report

    @property
    def other_errors(self) -> list[str]:
        """Return the errors that led to the report's, or came with it, the nearest first."""
        return [each for each in reversed(self.record.chain.split(GAP)) if each]

    def traceback_with(self, shared: str) -> str:
        """Put the message's own errors among the frames that its cause stores."""
        record = self.record
        frames, first_errors = taken_apart(shared)
        own_errors = [each or record.error for each in record.chain.split(GAP)]
        if len(own_errors) != len(first_errors):  # 0.2.0 kept no message's own.
            return f"{BORROWED_TRACEBACK}\n{woven(frames, first_errors)}"
        is_same = self._has_shared_errors(read_report(record.report))
        return woven(frames, first_errors if is_same else own_errors)

    def _has_shared_errors(self, shared: Report) -> bool:
        return bool(shared.checksum) and shared.checksum == self.record.checksum

    def message(self, data: Any) -> Message:
        headers = _read_headers(self.details.headers) if self.details.headers else {}
        published_at = moment(self.details.published or self.admitted_at)
        return Message(self.id, self.channel, data, headers, published_at, self.record.attempts + 1)


class Failure(msgspec.Struct):
    """What becomes of a message that was not handled."""

    attempts: int
    delay: float | None  # Seconds until the next attempt; None for a dead letter.
    report: Report
    rests_lane: bool = False  # No message could succeed just now.
    announce: Callable[[bool], None] | None = None  # Takes whether Redis has recorded it.
    trace: Trace | None = None  # None if no exception is to blame.
    awaits: Sequence[str] = ()  # Receivers that are down. It waits for them, not for `delay`.
    needs: Sequence[str] = ()  # What this consumer lacks. Another may take it before `delay`.
    called: bool = True  # False if no receiver has failed.
    started: bool = True  # False if no receiver has run, so that RATE_LIMIT doesn't count it.
    keeps_cause: bool = False  # The error of its last attempt says more than this report.
    fatal: bool = False  # It hung the process.
    pause: float | None = None  # Seconds for which the group is to pause.
    tries: str | None = None  # For its Record, if this attempt has added one.
    result: str | None = None  # A dead letter's, which outlasts its being discarded.


_read_headers = msgspec.json.Decoder(dict[str, str]).decode


@lru_cache(maxsize=256)  # The messages of a batch share a few timestamps.
def moment(milliseconds: int) -> datetime:
    """Turn a stored time into a datetime."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
