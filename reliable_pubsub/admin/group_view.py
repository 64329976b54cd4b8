"""What the pages about one group share."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.views import View

from ..broker import inspection
from ..broker.inspection import GroupState
from ..conf import get_config
from ..models import Dashboard
from ..operations import groups
from ..operations.failures.base import FailedMessages
from ..operations.failures.dead_letters import DeadLetters
from ..operations.failures.retries import Retries
from ..operations.wording import when
from . import pages

FAILED: dict[str, type[FailedMessages]] = {"dead": DeadLetters, "retrying": Retries}
TITLES = {
    "dead": "Dead letters",
    "retrying": "Retrying messages",
    "waiting": "Waiting messages",
    "running": "Messages in flight",
    "scheduled": "Scheduled messages",
}
# The channel and group, and the reader's place in a list. Every link carries them along.
QUERY = ("channel", "group", "q", "cause", "p", "after")


class GroupView(View):
    site = admin.site
    state = ""  # That of the messages which the page is about.
    permissions = [pages.VIEW]

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.has_perms(self.permissions):
            raise PermissionDenied
        self.search = request.GET.get("q", "").strip()
        self.cause = request.GET.get("cause", "")
        try:
            self.channel = get_config().channel(request.GET.get("channel", ""))
            [self.figures] = inspection.states([self.channel])
            self.group = self._find_group(request.GET.get("group"))
            self.subject = self.channel.name
            if self.group.name:
                self.subject = f"{self.group.name} on {self.channel.name}"
            return super().dispatch(request, *args, **kwargs)
        except pages.EXPECTED as error:
            return self.explain(error)

    def explain(self, error: Exception) -> HttpResponse:
        title = TITLES.get(self.state, "Dashboard")
        return self.render("base", title=title, error=pages.explain(error))

    def _find_group(self, name: str | None) -> GroupState:
        is_ungrouped = self.state == "waiting" and name is None and not self.figures.groups
        if is_ungrouped or self.state == "scheduled":
            return GroupState("", backlog=self.figures.length)
        return groups.choose(self.channel, self.figures, name)

    @property
    def failed(self) -> Any:
        return FAILED[self.state](self.channel, self.group.name)

    def link(self, name: str = "", *args: Any, **query: Any) -> str:
        """With no name, lead to the list."""
        given = {key: self.request.GET.get(key) for key in QUERY}
        return pages.link(self.site, name or pages.list_name(self.state), *args, **given | query)

    def act_link(self, state: str, **query: Any) -> str:
        is_allowed = state in FAILED and self.request.user.has_perm(pages.MANAGE)
        return self.link(f"{pages.list_name(state)}_act", **query) if is_allowed else ""

    def render(self, template: str, under_list: bool = False, **context: Any) -> HttpResponse:
        crumbs = [("Dashboard", pages.link(self.site, "dashboard_changelist"))]
        if under_list:
            crumbs.append((TITLES[self.state], self.link()))
        return pages.render(self.site, self.request, template, view=self, crumbs=crumbs, **context)

    def history_key(self) -> dict[str, Any]:
        kind = ContentType.objects.get_for_model(Dashboard)
        return {"content_type": kind, "object_id": self.subject}

    def history(self) -> list[tuple[str, LogEntry]]:
        entries = LogEntry.objects.filter(**self.history_key()).select_related("user")[:10]
        return [(when(each.action_time), each) for each in entries]


def number(text: str) -> int:
    if not (text.isascii() and text.isdecimal()) or len(text) > 14:
        raise BadRequest("A page, position or time must be a whole number.")
    return int(text)
