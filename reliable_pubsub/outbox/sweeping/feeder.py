"""Turns what a channel's feeds have into outbox rows."""

from msgspec.structs import replace

from ...content.identity import new_id
from ...runtime.clock import now_in_ms
from .. import feeds
from ..tables import rows
from ..tables.seats import News
from .ledger import Ledger

# In ms, once the feeds are empty. A steady trickle is then taken in batches, and not row by row.
# It is as long as it can be for a write to still reach its receiver within 100 ms.
REST = 70


class Feeder:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._feeds = ledger, feeds.serving(ledger.channel)
        self._emptied_at = 0

    def next_due(self, news: News) -> int | None:
        if news.feed_due is None or not self._feeds:
            return None
        is_resting = 0 <= now_in_ms() - self._emptied_at < REST
        return max(news.feed_due, self._emptied_at + REST) if is_resting else news.feed_due

    def feed_some(self, news: News) -> list[str] | None:
        """Return the receipts of the new rows, or None if nothing was due."""
        due = self.next_due(news)
        if due is None or due > now_in_ms():
            return None
        ledger, receipts, has_more = self._ledger, [], False
        for feed in self._feeds:
            serial = feeds.next_serial(ledger.notes.serial)
            portion = feed.read(ledger.connection, ledger.channel, serial)
            self._store(portion, serial)
            receipts += [entry.receipt for entry in portion.entries]
            has_more = has_more or portion.has_more
        if not has_more:
            self._emptied_at = now_in_ms()
        return receipts

    def _store(self, portion: feeds.Portion, serial: int) -> None:
        ledger, now, token = self._ledger, now_in_ms(), new_id()[:16]
        for number, entry in enumerate(portion.entries):
            entry.details = replace(entry.details, published=now)
            entry.receipt = f"{now}.{token}.{number}"
        with ledger.transaction(replace(ledger.notes, serial=serial)):
            portion.settle()
            if portion.entries:
                rows.add(ledger.connection, ledger.channel.name, portion.entries)
