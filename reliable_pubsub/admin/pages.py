"""What the pages about Redis share: their permissions and their frame."""

from typing import Any
from urllib.parse import urlencode

import django
from django.contrib.admin import AdminSite
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

from ..content.identity import new_id
from ..exceptions import BrokerError, OperationError
from ..models import Dashboard
from ..operations.failures.causes import Cause
from ..operations.wording import redis_failure
from ..telemetry.log import printable

VIEW = "reliable_pubsub.view_dashboard"
MANAGE = "reliable_pubsub.manage_dead_letters"
PAUSE = "reliable_pubsub.pause_groups"

EXPECTED = (BrokerError, OperationError, ImproperlyConfigured)


def render(site: AdminSite, request: HttpRequest, name: str, /, **context: Any) -> TemplateResponse:
    request.current_app = site.name
    frame: dict[str, Any] = {
        "opts": Dashboard._meta,
        "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
        "form_id": new_id(),  # See once.py.
    }
    return TemplateResponse(
        request, f"reliable_pubsub/{name}.html", site.each_context(request) | frame | context
    )


def link(site: AdminSite, name: str, *args: Any, **query: Any) -> str:
    """Names go in the query, since a channel's may hold slashes and dots."""
    path = reverse(f"admin:reliable_pubsub_{name}", args=args, current_app=site.name)
    query = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(query)}" if query else path


def list_name(state: str) -> str:
    return f"{detail_name(state)}s"


def detail_name(state: str) -> str:
    return "dead_letter" if state == "dead" else f"{state}_message"


def cause_row(cause: Cause, url: str) -> dict[str, Any]:
    return {
        "error": printable(cause.error),
        "receiver": printable(cause.receiver),
        "where": printable(cause.where),
        "count": cause.messages,
        "url": url,
    }


def explain(error: Exception) -> str:
    if isinstance(error, BrokerError):
        return printable(f"{redis_failure(error)}.")
    return printable(str(error))
