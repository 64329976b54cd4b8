"""Notes how far each group has got, and deletes the rows and marks that have served."""

from ...broker.receipts import Survey
from ...runtime.clock import now_in_ms
from ..tables import rows, timers
from ..tables.rows import BATCH, Row
from ..tables.seats import News
from .ledger import Ledger


class Tidier:
    """
    It serves for one era.

    A row is checked once every group has read it. If it is unfinished then, as a dead letter's is,
    it is checked again in rounds, a batch at a time, for as long as groups finish messages.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._connection, self._channel = ledger, ledger.connection, ledger.channel
        self._checked_to = self._rechecked_to = 0  # Positions.
        # The groups' counts of finished messages, as they were at these times.
        self._counts_when_saved = self._counts_when_round_began = ""

    def tidy_some(self, news: News, survey: Survey) -> bool:
        """Return whether there is more to do at once."""
        has_more = False
        if news.has_placed_rows:
            self._save_progress(survey)
            self._recheck_some(survey)
            has_more = self._check_some(survey)
        if news.next_mark_expiry is not None and news.next_mark_expiry <= now_in_ms():
            with self._ledger.transaction():
                deleted = timers.delete_first(
                    self._connection, self._channel.name, timers.State.MARK, now_in_ms()
                )
            has_more = has_more or deleted == timers.BATCH
        return has_more

    def _save_progress(self, survey: Survey) -> None:
        if survey.counts == self._counts_when_saved:
            return
        survey = self._ledger.survey(with_progress=True)
        if self._ledger.is_confirmed():
            self._ledger.save(progress=survey.progress or {})
            self._counts_when_saved = survey.counts

    def _check_some(self, survey: Survey) -> bool:
        if survey.read_by_all <= self._checked_to:
            return False
        batch = self._delete_finished(self._checked_to, survey.read_by_all)
        if batch is None:
            return False
        is_full = len(batch) == BATCH
        self._checked_to = batch[-1].position if is_full else survey.read_by_all
        return is_full

    def _recheck_some(self, survey: Survey) -> None:
        is_between_rounds = not self._rechecked_to
        if not self._checked_to or (
            is_between_rounds and survey.counts == self._counts_when_round_began
        ):
            return
        batch = self._delete_finished(self._rechecked_to, self._checked_to)
        if batch is None:
            return
        if is_between_rounds:
            self._counts_when_round_began = survey.counts
        self._rechecked_to = batch[-1].position if len(batch) == BATCH else 0

    def _delete_finished(self, after: int, last: int) -> list[Row] | None:
        """Return the batch that was checked, or None if its finished rows must stay for now."""
        batch = rows.of_era(
            self._connection, self._channel.name, self._ledger.notes.era, after, last
        )
        if not batch:
            return batch
        survey = self._ledger.survey(positions=[row.position for row in batch])
        finished = [row for row, is_so in zip(batch, survey.finished, strict=True) if is_so]
        if finished and not self._ledger.is_confirmed():
            return None
        self._ledger.delete(finished)
        return batch

    def start_a_round(self) -> None:
        """Call this when finished rows may have been placed, since a replica was behind."""
        self._counts_when_round_began = ""
