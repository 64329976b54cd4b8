"""The page of one unfinished message."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from ..broker import whereabouts
from ..operations.finding.explaining import explain
from ..operations.wording import body_text, when
from ..telemetry.log import printable
from .group_view import FAILED, GroupView, number

BODY_SHOWN = 100_000  # Bytes.


class MessageView(GroupView):
    def gone(self) -> HttpResponse:
        noun = "a dead letter" if self.state == "dead" else self.state
        messages.warning(self.request, f"That is no longer {noun}.")
        return HttpResponseRedirect(self.link())

    def show(
        self, title: str, fields: dict[str, str], headers: dict[str, str], body: bytes, **more: Any
    ) -> HttpResponse:
        return self.render(
            "message",
            under_list=True,
            title=printable(title),
            fields={label: printable(text, lines=True) for label, text in fields.items() if text},
            headers="\n".join(printable(f"{name}: {value}") for name, value in headers.items()),
            body=printable(body_text(body[:BODY_SHOWN]), lines=True),
            body_size=len(body),
            body_is_cut=len(body) > BODY_SHOWN,
            **more,
        )


class Detail(MessageView):
    """`at` is the time of its admission, since a position may come again after a loss of data."""

    def get(self, request: HttpRequest, position: int) -> HttpResponse:
        group = self.group
        at = number(request.GET.get("at", "0"))
        found = whereabouts.locate(self.channel, group.name, [number(str(position))], whole=True)
        found = [each for each in found if at in (0, each.message.admitted_at)]
        if not found or found[0].place.state == "finished":
            return self.gone()
        message = found[0].message
        state = found[0].place.state
        finding = explain(found[0], self.figures, group if group.name else None)
        fields = {
            "Group": self.subject,
            "State": f"{state.capitalize()}. {finding.reason}",
            "Published": when(message.published_at),
            **finding.details(),
            "Succeeded in": ", ".join(message.report.succeeded),
        }
        return self.show(
            f"{'Dead letter' if state == 'dead' else 'Message'} {message.id}",
            fields,
            message.headers,
            message.body,
            state=state,
            name=FAILED[state].name_of(message) if state in FAILED else "",
            act_url=self.act_link(state),
            traceback=printable(message.report.traceback, lines=True),
        )
