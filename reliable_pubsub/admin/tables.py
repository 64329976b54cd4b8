"""Read-only lists of the two tables."""

import json
from typing import Any

from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.functional import cached_property
from django.utils.html import format_html

from ..conf import get_config
from ..content.records import moment
from ..models import OutboxMessage, ProcessedMessage
from ..operations.wording import body_text, when
from ..outbox.tables import rows as outbox_rows
from ..telemetry.log import brief, printable
from .message import BODY_SHOWN

MOST_LISTED = 10_000


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def count(self) -> int:
        """Counting every row would read the whole table."""
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[:MOST_LISTED].count())


class TableAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    large_field: str
    actions = None
    ordering = ["-pk"]
    paginator = CappedPaginator
    search_fields = ["message_id"]
    search_help_text = "A whole message id."
    show_full_result_count = False
    sortable_by = ()

    class Media:
        css = {"all": ["reliable_pubsub/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer(self.large_field)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        # The usual search ignores case and splits at spaces, so it could use no index.
        ids = {search_term, search_term.strip()}
        return queryset.filter(message_id__in=ids) if search_term else queryset, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        context = getattr(response, "context_data", {})
        if "cl" in context and context["cl"].result_count >= MOST_LISTED:
            context["subtitle"] = f"The newest {MOST_LISTED:,}. A search finds older ones too."
        elif "cl" in context and not context["cl"].result_count:
            context["subtitle"] = self.explain_empty()
        return response

    def explain_empty(self) -> str:
        return "A row stays only until every group has finished. The dashboard finds any id."

    @admin.display(description="message id")
    def shown_id(self, row: ProcessedMessage | OutboxMessage) -> str:
        return printable(row.message_id)


class ProcessedMessageAdmin(TableAdmin):
    large_field = "payload"
    list_display = ("shown_id", "channel", "group", "attempt", "published", "processed")
    fields = (*list_display, "shown_scope", "shown_payload")

    @admin.display(description="scope")
    def shown_scope(self, row: ProcessedMessage) -> str:
        return printable(row.scope or "-")

    def explain_empty(self) -> str:
        try:
            names = [each.name for each in get_config().channels.values() if each.db_log]
        except ImproperlyConfigured as error:
            return printable(str(error))
        logged = printable(", ".join(names)) or "none here"
        return f"Only channels with DB_LOG are logged: {logged}. The dashboard finds any id."

    def published(self, row: ProcessedMessage) -> str:
        return when(row.published_at)

    def processed(self, row: ProcessedMessage) -> str:
        return when(row.processed_at)

    @admin.display(description="payload")
    def shown_payload(self, row: ProcessedMessage) -> str:
        if row.payload is None:
            return self.get_empty_value_display()
        return _block(json.dumps(row.payload, ensure_ascii=False, indent=2))


class OutboxMessageAdmin(TableAdmin):
    large_field = "body"
    list_display = ("shown_id", "channel", "created", "shown_state")
    fields = (*list_display, "shown_body")

    def created(self, row: OutboxMessage) -> str:
        return when(moment(outbox_rows.time_of(row.receipt)))

    @admin.display(description="when last checked")
    def shown_state(self, row: OutboxMessage) -> str:
        return "Not checked yet" if row.era == outbox_rows.NEW else "In Redis"

    @admin.display(description="body")
    def shown_body(self, row: OutboxMessage) -> str:
        return _block(body_text(bytes(row.body)))


def _block(text: str) -> str:
    shown = printable(brief(text, BODY_SHOWN), lines=True)
    return format_html('<pre class="pubsub-text">{}</pre>', shown)
