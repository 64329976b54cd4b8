"""The pages of a channel's delayed messages. They belong to no group until they are due."""

import time

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse

from ..operations import scheduled
from ..operations.finding.explaining import OVERDUE, due_reason
from ..operations.wording import size, when
from ..telemetry.log import printable
from . import pages
from .group_view import number
from .listings import PAGE_SIZE, Listing
from .message import MessageView


class ScheduledListing(Listing):
    def get(self, request: HttpRequest) -> HttpResponse:
        total = scheduled.count(self.channel)
        page = Paginator(range(total), PAGE_SIZE).get_page(number(request.GET.get("p", "1")))
        found = scheduled.page(self.channel, page.start_index() - 1, page.end_index())
        rows = [
            {
                "id": printable(each.id),
                "url": self.link(
                    pages.detail_name(self.state), id=each.id, scope=each.details.scope or None
                ),
                "text": f"{size(each.size)}, published at {when(each.published_at)}",
                "time": when(each.due),
                "note": "Overdue" if time.time() - each.due.timestamp() > OVERDUE else "",
                "attempts": 0,
            }
            for each in found
        ]
        return self.show(
            "unfinished",
            rows=rows,
            total=total,
            order="soonest first",
            page_number=page.number,
            page_count=page.paginator.num_pages,
            page_links=self.page_links(page),
            time_label="Due",
            text_label="Message",
        )


class ScheduledDetail(MessageView):
    def get(self, request: HttpRequest) -> HttpResponse:
        id, scope = request.GET.get("id", ""), request.GET.get("scope", "")
        in_any_scope = [] if "\0" in id else scheduled.with_id(self.channel, id, [scope])
        found = next((each for each in in_any_scope if each.details.scope == scope), None)
        if found is None or (body := found.read_body()) is None:
            return self.gone()
        reason = due_reason(self.channel, found.details.due)
        fields = {"Channel": self.channel.name, "State": f"Scheduled. {reason}"}
        fields |= {"Published": when(found.published_at), "Due": when(found.due)}
        return self.show(f"Message {found.id}", fields, found.headers, body)
