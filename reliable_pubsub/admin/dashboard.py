"""The pages about all channels: the overview, the search for an id, and the dead letters."""

from collections.abc import Callable, Sequence
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils import timezone

from ..broker import inspection
from ..conf import Channel, get_config
from ..operations import contents, health
from ..operations.failures.dead_letters import DeadLetters
from ..operations.finding import MOST_MATCHES, find, find_by_content
from ..operations.finding.explaining import Finding
from ..operations.status import Hours, Status
from ..operations.summaries import Summary, summaries
from ..operations.wording import age, when
from ..telemetry.log import printable
from . import actions, charts, listings, message, pages, scheduled
from .group_view import FAILED, TITLES

Context = dict[str, Any]
CAUSES_SHOWN = 5
# These troubles are told once. On every row, they would hide which rows are in trouble now.
OF_NO_ROW = ("data_lost", "schedules")


class PageAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """For a model with no table, which has none of the usual views."""

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": request.user.has_perm(pages.VIEW)}

    def route(self, at: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        return path(at, self.admin_site.admin_view(view), name=f"reliable_pubsub_{name}")

    def link(self, name: str, *args: Any, **query: Any) -> str:
        return pages.link(self.admin_site, name, *args, **query)

    def page(
        self, request: HttpRequest, template: str, read: Callable[[], Any], **context: Any
    ) -> HttpResponse:
        if not request.user.has_perm(pages.VIEW):
            raise PermissionDenied
        try:
            context |= read()
        except pages.EXPECTED as error:
            context["error"] = pages.explain(error)
        return pages.render(self.admin_site, request, template, **context)


class DashboardAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        def route(at: str, view: Any, name: str, state: str = "") -> URLPattern:
            return self.route(at, view.as_view(site=self.admin_site, state=state), name)

        urls = [
            self.route("", self.overview, "dashboard_changelist"),
            self.route("find/", self.find, "find"),
            route("pause/", actions.PausePage, "pause"),
            route("pause/act/", actions.PauseOrResume, "pause_act"),
            route("scheduled/", scheduled.ScheduledListing, "scheduled_messages", "scheduled"),
            route("scheduled/one/", scheduled.ScheduledDetail, "scheduled_message", "scheduled"),
        ]
        for state in ("waiting", "running", *FAILED):
            name = pages.list_name(state)
            detail = pages.detail_name(state)
            listing = listings.FailedListing if state in FAILED else listings.UnfinishedListing
            urls.append(route(f"{state}/", listing, name, state))
            urls.append(route(f"{state}/<int:position>/", message.Detail, detail, state))
            if state in FAILED:
                urls.append(route(f"{state}/act/", actions.ActOnFailed, f"{name}_act", state))
        return urls

    def overview(self, request: HttpRequest) -> HttpResponse:
        def read() -> Context:
            rows, hours, troubles = health.examine()
            by_place: dict[str, list[tuple[bool, str]]] = {}
            for each in troubles:
                line = each.is_warning, printable(each.sentence)
                by_place.setdefault(each.where, []).append(line)
            shown = [self._row(request, row, hours) for row in rows]
            tables = [_labelled(each) for each in summaries()]
            return {"rows": shown, "troubles": list(by_place.items()), "summaries": tables}

        template = "channels" if "refresh" in request.GET else "overview"
        context = {"title": "Dashboard", "now": when(timezone.now()), "find_url": self.link("find")}
        return self.page(request, template, read, **context)

    def _row(self, request: HttpRequest, row: Status, hours: Hours) -> Context:
        where = {"channel": row.channel, "group": row.group}
        if row.group:
            states = list(TITLES)
        elif row.configured:
            states = ["waiting", "scheduled"]
        else:
            states = []
        urls = {state: self.link(pages.list_name(state), **where) for state in states}
        if row.group and (row.paused or request.user.has_perm(pages.PAUSE)):
            urls["pause"] = self.link("pause", **where)
        if row.outbox and request.user.has_perm("reliable_pubsub.view_outboxmessage"):
            urls["outbox"] = self.link("outboxmessage_changelist", channel=row.channel)
        level = None
        if troubles := [each for each in row.troubles if each.kind not in OF_NO_ROW]:
            level = "warned" if troubles[0].is_warning else "troubled"  # The worst comes first.
        return {
            "status": row,
            "oldest": age(row.oldest_age),
            "level": level,
            "charts": charts.draw(hours.get((row.channel, row.group), [])),
            "urls": urls,
        }

    def find(self, request: HttpRequest) -> HttpResponse:
        id = request.GET.get("id", "")
        name = request.GET.get("channel", "")

        def look_for(id: str) -> list[Finding]:
            return [each for channel in channels() for each in find(channel, id)] if id else []

        def channels() -> Sequence[Channel]:
            return get_config().select(name) if name else get_config().select()

        def read() -> Context:
            found, has_more = look_for(id.strip()), False
            if id != id.strip() and _are_unknown(found):
                found = look_for(id)  # The spaces may be part of it after all.
            if found and _are_unknown(found):
                matches, has_more = _by_content(channels(), id.strip())
                found = matches or found
            unknown = [(each.channel, each.reason) for each in found if each.state == "unknown"]
            return {
                "known": [self._finding(each) for each in found if each.state != "unknown"],
                "unknown": list(dict.fromkeys(unknown)),
                "has_more": has_more,
                "most": MOST_MATCHES,
            }

        crumbs = [("Dashboard", self.link("dashboard_changelist"))]
        context = {"title": "Find a message", "id": printable(id.strip()), "crumbs": crumbs}
        return self.page(request, "find", read, **context)

    def _finding(self, found: Finding) -> Context:
        where = {"channel": found.channel, "group": found.group}
        name = pages.detail_name(found.state)
        url = ""
        if found.state == "scheduled":
            url = self.link(name, id=found.id, scope=found.scope, **where)
        elif found.state in TITLES:
            url = self.link(name, found.position, at=found.stamp, **where)
        return where | {
            "id": printable(found.id),
            "heading": found.heading,
            "url": url,
            "reason": printable(found.reason),
            "fields": {
                label: printable(text, lines=True) for label, text in found.details().items()
            },
        }


def _labelled(summary: Summary) -> Context:
    rows = [list(zip(summary.header, map(printable, row), strict=True)) for row in summary.rows]
    return {"header": summary.header, "rows": rows}


def _are_unknown(found: list[Finding]) -> bool:
    return all(each.state == "unknown" for each in found)


def _by_content(channels: Sequence[Channel], text: str) -> tuple[list[Finding], bool]:
    """Take the text for "field=value" and, where a channel is ordered, for an ordering key."""
    field, key = contents.parse(text), contents.ordering_key(text)
    found, has_more = list[Finding](), False
    for channel in channels:
        for wanted in filter(None, [field, key if channel.ordering_key else None]):
            matches, more = find_by_content(channel, wanted)
            found, has_more = found + matches, has_more or more
    return found, has_more


class DeadLetterAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.index, "deadletter_changelist")]

    def index(self, request: HttpRequest) -> HttpResponse:
        return self.page(request, "dead_groups", self._groups, title="Dead letters")

    def _groups(self) -> Context:
        channels = get_config().select()
        found = []
        for channel, state in zip(channels, inspection.states(channels), strict=True):
            found += [self._group(channel, group) for group in state.groups if group.dead]
        return {"groups": found}

    def _group(self, channel: Channel, group: inspection.GroupState) -> Context:
        where = {"channel": channel.name, "group": group.name}
        causes = DeadLetters(channel, group.name).causes(group.dead)
        rows = [
            pages.cause_row(each, self.link("dead_letters", cause=each.name, **where))
            for each in causes[:CAUSES_SHOWN]
        ]
        return where | {
            "dead": group.dead,
            "url": self.link("dead_letters", **where),
            "causes": rows,
            "more": len(causes) - len(rows),
        }
