"""Reads the reports of 0.1.0 and 0.2.0, which name who has succeeded and who has failed."""

from collections.abc import Callable

from ...content.records import Report


def has_progress(report: Report) -> bool:
    return bool(report.succeeded or report.unfinished)


def still_owed(
    report: Report, receivers: list[str], index_of: Callable[[str], int | None], *, db_log: bool
) -> list[str]:
    """
    Return what such a report would list as `owed` today.

    `receivers` are those that a new message is owed to. `index_of` finds a name among this
    consumer's receivers, by whatever name it has now.
    """
    succeeded = [] if db_log else report.succeeded  # DB_LOG has rolled their work back.
    done = {index_of(name) for name in succeeded} - {None}
    rest = [name for name in receivers if name not in succeeded and index_of(name) not in done]
    gone = [name for name in report.unfinished if index_of(name) is None]
    failed = {index_of(name) for name in report.unfinished}
    has_heir = any(index_of(name) not in failed for name in rest)
    return list(dict.fromkeys(rest if has_heir and not db_log else rest + gone))
