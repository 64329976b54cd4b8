"""The overview of channels and groups."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils import timezone

from ..conf import get_config
from ..operations import health
from ..operations.status import Minute, Status, last_hour, status
from ..operations.wording import age
from . import charts, dead_letters, pages

GROWING_MINUTES = 3


class DashboardAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": request.user.has_perm(pages.VIEW)}

    def get_urls(self) -> list[URLPattern]:
        """Leave the usual views out, as there is no table."""
        site = self.admin_site
        views: list[tuple[str, Any, str]] = [
            ("", self.overview, "dashboard_changelist"),
            ("dead/", dead_letters.Listing.as_view(site=site), "dead_letters"),
            ("dead/<int:position>/", dead_letters.Detail.as_view(site=site), "dead_letter"),
            ("dead/act/", dead_letters.Act.as_view(site=site), "dead_letters_act"),
        ]
        return [path(at, site.admin_view(v), name=f"reliable_pubsub_{n}") for at, v, n in views]

    def overview(self, request: HttpRequest) -> HttpResponse:
        if not request.user.has_perm(pages.VIEW):
            raise PermissionDenied
        context: dict[str, Any] = {"title": "Dashboard", "now": timezone.now()}
        try:
            rows, hours = status(), last_hour(get_config().select())
        except pages.EXPECTED as error:
            context["error"] = pages.explain(error)
        else:
            context["rows"] = [self._row(r, hours.get((r.channel, r.group), [])) for r in rows]
        template = "channels" if "refresh" in request.GET else "overview"
        return pages.render(self.admin_site, request, template, **context)

    def _row(self, row: Status, minutes: Sequence[Minute]) -> dict[str, Any]:
        return {
            "status": row,
            "oldest": age(row.oldest_age),
            "troubles": _troubles(row, minutes),
            "charts": charts.draw(minutes),
            "dead_url": pages.link(
                self.admin_site, "dead_letters", channel=row.channel, group=row.group
            ),
        }


def _troubles(row: Status, minutes: Sequence[Minute]) -> list[str]:
    found = health.troubles(row)
    whole = [each.unfinished for each in minutes[-GROWING_MINUTES - 2 : -1]]
    # Dead letters count as unfinished too, so something must really be waiting.
    if (row.oldest_age or 0) > 1 and whole and all(a < b for a, b in pairwise(whole)):
        found.append(f"the backlog has grown in each of the last {GROWING_MINUTES} minutes")
    if row.dropped:
        found.append(f"{row.dropped:,} live messages were dropped")
    if row.disagreements:
        found.append(f"consumers disagree on {', '.join(row.disagreements)}")
    if not row.configured:
        found.append("the channel is not in the settings")
    return found
