"""The pages that list a group's messages in one state."""

from itertools import chain
from typing import Any

from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse

from ..broker import whereabouts
from ..content.records import Delivery
from ..operations.failures.causes import Cause
from ..operations.failures.dead_letters import died_at
from ..operations.failures.retries import next_attempt
from ..operations.finding import LOCATED_AT_ONCE
from ..operations.finding.explaining import explain
from ..operations.wording import when
from ..telemetry.log import printable
from . import pages
from .group_view import TITLES, GroupView, number

PAGE_SIZE = 50
CAUSES_SHOWN = 20


class Listing(GroupView):
    def row(self, message: Delivery, **cells: Any) -> dict[str, Any]:
        url = self.link(pages.detail_name(self.state), message.position, at=message.admitted_at)
        return {"id": printable(message.id), "url": url, "attempts": message.attempts} | cells

    def page_links(self, page: "Page[int]") -> dict[str, str]:
        numbers = {"First": 1, "Previous": page.number - 1} if page.has_previous() else {}
        if page.has_next():
            numbers |= {"Next": page.number + 1, "Last": page.paginator.num_pages}
        return {label: self.link(p=each) for label, each in numbers.items()}

    def show(self, template: str, **context: Any) -> HttpResponse:
        return self.render(template, title=f"{TITLES[self.state]} of {self.subject}", **context)


class FailedListing(Listing):
    """Dead letters, or retrying messages."""

    def get(self, request: HttpRequest) -> HttpResponse:
        total = getattr(self.group, self.state)
        asked = max(number(request.GET.get("p", "1")), 1)
        is_filtered = bool(self.search or self.cause)
        count, found = self._matches(asked) if is_filtered else (total, None)
        # An action may have emptied the last page.
        page = Paginator(range(count), PAGE_SIZE).get_page(asked)
        if found is None:
            found = self.failed.page((page.number - 1) * PAGE_SIZE, page.number * PAGE_SIZE)
        causes = self.failed.causes(total)
        return self.show(
            "failed",
            rows=[self._row(each) for each in found],
            page=page,
            total=total,
            is_filtered=is_filtered,
            chosen_cause=next((printable(c.error) for c in causes if c.name == self.cause), ""),
            page_links=self.page_links(page),
            causes=[self._cause(each) for each in causes[:CAUSES_SHOWN]],
            more_causes=max(len(causes) - CAUSES_SHOWN, 0),
            all_url=self.link(q=None, cause=None, p=None),
            act_url=self.act_link(self.state),
            time_label="Died" if self.state == "dead" else "Next attempt",
            text_label="Error",
        )

    def _matches(self, page: int) -> tuple[int, list[Delivery]]:
        """Return how many match, and those on this page or, if it is past the end, the last."""
        count = 0
        kept: list[Delivery] = []
        for message in chain.from_iterable(self.failed.matching(self.search, self.cause)):
            if count < page * PAGE_SIZE:
                if count % PAGE_SIZE == 0:
                    kept = []  # Another page starts.
                kept.append(message)
            count += 1
        return count, kept

    def _row(self, message: Delivery) -> dict[str, Any]:
        return self.row(
            message,
            name=self.failed.name_of(message),
            time=when(died_at(message)) if self.state == "dead" else next_attempt(message),
            text=printable(message.report.error),
            other_errors=[
                printable(each)
                for each in message.other_errors[:1]
                if each not in message.report.error
            ],
            note=printable(message.report.receiver),
        )

    def _cause(self, cause: Cause) -> dict[str, Any]:
        query: dict[str, Any] = {"cause": cause.name, "q": None, "p": None}
        return pages.cause_row(cause, self.link(**query)) | {
            "act_url": self.act_link(self.state, **query),
            "is_chosen": cause.name == self.cause,
        }


class UnfinishedListing(Listing):
    """Waiting or running messages. They move fast, so a page starts at a position."""

    def get(self, request: HttpRequest) -> HttpResponse:
        group = self.group
        after = number(request.GET.get("after", "0"))
        found, last = whereabouts.page(self.channel, group.name, self.state, after, PAGE_SIZE)
        findings = [explain(each, self.figures, group if group.name else None) for each in found]
        names = self._functions_named([each.message.position for each in found])
        page_number = number(request.GET.get("p", "1")) if after else 1
        links = {}
        if after:
            links["First"] = self.link(after=None, p=None)
        if last:
            links["Next"] = self.link(after=last, p=page_number + 1)
        return self.show(
            "unfinished",
            rows=[
                self.row(
                    each.message,
                    time=when(why.admitted_at),
                    text=printable(why.reason),
                    note=printable(names.get(each.message.position, "")),
                )
                for each, why in zip(found, findings, strict=True)
            ],
            total=group.backlog if self.state == "waiting" else group.in_flight,
            order="oldest first",
            page_number=page_number,
            page_links=links,
            time_label="Admitted",
            text_label="Why",
        )

    def _functions_named(self, positions: list[int]) -> dict[int, str]:
        """Bodies can be large, so only a few are read at a time."""
        functions, names = self.channel.functions, {}
        for start in range(0, len(positions) if functions else 0, LOCATED_AT_ONCE):
            some = positions[start : start + LOCATED_AT_ONCE]
            for message, _ in whereabouts.locate(self.channel, self.group.name, some, whole=True):
                names[message.position] = functions.name_in(message.body)
        return names
