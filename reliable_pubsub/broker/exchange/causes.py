"""Names a failure's cause, and parts what is stored once for it from what each message keeps."""

import hashlib

import msgspec

from ...content.errors import CUT, Trace, own_error
from ...content.records import Failure
from ...content.wordings import wording_of
from ...telemetry.log import brief


class Cause(msgspec.Struct):
    # Shared by the messages that fail alike, under the name that the first two make.
    place: str
    wording: str
    report: str
    traceback: str
    # This message's own, as in Record.
    chain: str | None
    checksum: int | None


def cause_of(failure: Failure) -> Cause:
    report = failure.report
    trace = failure.trace or Trace(
        frames=["", ""],
        errors=[report.error],
        decisive=0,
        site=report.error.partition(":")[0] if ":" in report.error else "",
        wording=wording_of([report.error]) if failure.called else report.error,
    )
    shared = msgspec.structs.replace(report, traceback="")
    # The rest of the report says which receivers are to run, so only its equals can share it.
    place = _digest((trace.site, msgspec.structs.replace(shared, error="")), 6)
    shared.site, shared.where = _digest(trace.site, 6), trace.where
    shared.wording, shared.checksum = brief(trace.wording, 400), trace.checksum
    chain = trace.own_chain
    is_whole = own_error(report.error) == report.error and CUT not in chain
    return Cause(
        place=place,
        wording=_digest(trace.wording, 4),
        report=msgspec.json.encode(shared).decode(),
        traceback=trace.shared if failure.trace else "",
        chain=chain or None,
        checksum=None if is_whole else trace.checksum,
    )


def _digest(value: object, size: int) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=size).hexdigest()
