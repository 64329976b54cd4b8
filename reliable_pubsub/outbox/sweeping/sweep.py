"""A sweeper's work on one channel, in steps that each take a bounded time."""

from ...broker import broadcast
from ...broker.receipts import DataLost, Survey
from ...broker.roster import losses
from ...exceptions import BacklogFull, OperationError
from ...telemetry.log import about, logger
from ..tables.seats import News
from . import copies, old_formats
from .ledger import Ledger
from .relay import Relay
from .tidier import Tidier


class Sweep:
    def __init__(self, ledger: Ledger, identity: str) -> None:
        """`identity` is that of the database."""
        self.ledger, self.relay = ledger, Relay(ledger)
        self._identity, self._tidier = identity, Tidier(ledger)
        self._holder = copies.Holder(ledger, identity)
        self._stand_ins = old_formats.StandIns(ledger)

    def step(self, news: News) -> bool:
        """Do a batch of each kind of work. Return whether there is more to do at once."""
        try:
            has_more = self._work(news, self._look_at_groups())
        except DataLost:
            self._begin_era(news)
            return True
        if self.ledger.channel.broadcast and not self.ledger.is_waiting_for_replicas:
            # A broadcast's rows are deleted once they are sent, so they can't show a later loss.
            broadcast.witness(self.ledger.channel)
        return has_more

    def _look_at_groups(self) -> Survey:
        # Mostly the checkpoint stays, so that a failover which loses only idle time is no loss.
        ledger = self.ledger
        survey = ledger.glance()
        known = ledger.notes.groups, ledger.notes.pauses
        if not ledger.has_own_checkpoint or (sorted(survey.groups), survey.pauses) != known:
            survey = ledger.survey()
            databases = copies.known_databases(ledger.notes, self._identity)
            ledger.save(groups=sorted(survey.groups), pauses=survey.pauses, databases=databases)
        return survey

    def _work(self, news: News, survey: Survey) -> bool:
        if self.ledger.notes.is_holding:
            self._holder.hold_some()
            return True
        if news.has_former_rows and old_formats.convert_some(self.ledger):
            return True
        if not news.is_former_table_empty:
            self._stand_ins.delete_some()
        if self.ledger.is_waiting_for_replicas:
            self._tidier.start_a_round()
        try:
            has_more = self.relay.send_some(news)
        except (BacklogFull, OperationError):
            self._tidier.tidy_some(news, survey)  # The trouble may last, and finished rows must go.
            raise
        return self._tidier.tidy_some(news, survey) or has_more or news.has_former_rows

    def _begin_era(self, news: News) -> None:
        notes, name = self.ledger.notes, self.ledger.channel.name
        if copies.is_unknown_database(notes, self._identity):
            self._holder.begin()
        else:
            self.ledger.begin_era(lost=notes.lost | {notes.era: notes.progress})
            losses.note(self.ledger.channel, if_no_checkpoint=True)
            if news.has_placed_rows:
                text = "Redis has lost messages of %s. Offering its outbox rows again."
                logger.warning(text, name, extra=about(name))
        self._tidier = Tidier(self.ledger)
