"""The pages that change something: replay, discard, run now, pause and resume."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from ..broker.dead import Unsure
from ..content.records import Delivery
from ..exceptions import BrokerError
from ..operations import groups
from ..operations.failures.base import Batches
from ..operations.failures.selection import IDS_NAMED, Selection
from ..operations.status import PauseStatus
from ..operations.wording import counted, interruption
from ..telemetry.log import brief, printable
from . import pages
from .group_view import GroupView, number
from .once import Notice, act_once

NOTHING = Notice(messages.WARNING, "Nothing changed: no message was chosen, or it has moved on.")
PAUSES = {
    "900": "for 15 minutes",
    "3600": "for 1 hour",
    "28800": "for 8 hours",
    "": "until resumed",
}


class Verb(NamedTuple):
    label: str
    done: str
    consequence: str


DISCARD = Verb("discard", "Discarded", "This can't be undone.")
VERBS = {
    ("dead", "replay"): Verb("replay", "Replayed", "Receivers that failed will run again."),
    ("dead", "discard"): DISCARD,
    ("retrying", "run"): Verb("run", "Brought forward", "Each gets its next attempt now."),
    ("retrying", "discard"): DISCARD._replace(
        consequence="They get no more attempts, and this can't be undone."
    ),
}


class Action(GroupView):
    def back(self) -> str:
        return self.link()

    def get(self, request: HttpRequest) -> HttpResponse:
        """The login page leads here, without the form."""
        return self.answer(Notice(messages.WARNING, "Nothing changed. Please choose again."))

    def explain(self, error: Exception) -> HttpResponse:
        """Shown at this address, the error would send the form again when it is reloaded."""
        text = f"This request changed nothing. {pages.explain(error)}"
        return self.answer(Notice(messages.ERROR, text))

    def answer(self, notice: Notice) -> HttpResponse:
        messages.add_message(self.request, notice.level, notice.text)
        return HttpResponseRedirect(self.back())

    def once(self, act: Callable[[], Notice]) -> HttpResponse:
        return self.answer(act_once(self.request, self.channel, act))

    def record(self, text: str, flag: int = CHANGE, details: str = "", caveat: str = "") -> Notice:
        """A `caveat` is whole sentences on what went wrong."""
        caveat = printable(caveat)
        LogEntry.objects.create(
            user=cast(Any, self.request.user),
            object_repr=brief(text, 190),
            action_flag=flag,
            change_message=f"{text}{details}. {caveat}".strip(),
            **self.history_key(),
        )
        return Notice(messages.WARNING if caveat else messages.SUCCESS, f"{text}. {caveat}".strip())


class ActOnFailed(Action):
    """Acts on each `message` or, if the action ends in `-all`, on all matches."""

    permissions = [pages.VIEW, pages.MANAGE]

    def post(self, request: HttpRequest) -> HttpResponse:
        action = request.POST.get("action", "")
        verb = VERBS.get((self.state, action.removesuffix("-all")))
        if not verb:
            raise BadRequest("These messages have no such action.")
        names = request.POST.getlist("message")
        for name in names:
            for part in name.split("-"):
                number(part)  # Raises BadRequest for anything else.
        failed, asked_about = self.failed, len(set(names))
        if answered := request.POST.get("selection"):
            selection = _selection(answered)
            batches, asked_about = failed.selected(selection), len(selection.positions)
        elif action.endswith("-all"):
            return self._ask(verb, failed.matching(self.search, self.cause))
        elif action == "discard" or self._warning(verb):
            return self._ask(verb, failed.named(names))
        else:
            batches = failed.named(names)
        return self.once(lambda: self._run(verb, batches, asked_about))

    def _ask(self, verb: Verb, batches: Batches) -> HttpResponse:
        question = self.failed.question(batches)
        if not question.total:
            return self.answer(NOTHING)
        return self.render(
            "confirm",
            under_list=True,
            title=f"{verb.label.capitalize()} {self._name(question.total)}?",
            verb=verb,
            warning=self._warning(verb),
            wordings=[(printable(wording), count) for wording, count in question.wordings],
            ids=list(map(printable, question.ids)),
            more=question.total - len(question.ids),
            selection=question.selection.packed(),
            act_url=self.act_link(self.state),
        )

    def _run(self, verb: Verb, batches: Batches, asked_about: int) -> Notice:
        act, count, ids, caveat = self._method(verb), 0, list[str](), ""
        try:
            for batch in batches:
                done = act(batch)
                count += done
                if done == len(batch):  # Otherwise it is not known which.
                    ids += [printable(each.id) for each in batch[: IDS_NAMED - len(ids)]]
        except BrokerError as error:  # What came before has still happened.
            if not count and not isinstance(error, Unsure):
                raise
            caveat = f"Then it stopped. {interruption(error)}"
        if not count and not caveat:
            return NOTHING
        if count < asked_about and not caveat:
            caveat = f"The other {asked_about - count:,} had moved on, and were left alone."
        more = f" and {count - len(ids):,} more" if count > len(ids) else ""
        details = f": {', '.join(ids)}{more}" if ids else ""
        flag = DELETION if verb.label == "discard" else CHANGE
        notice = self.record(f"{verb.done} {self._name(count)}", flag, details, caveat)
        if self.group.pause and verb.label != "discard":
            text = f"{notice.text} Nothing runs until the group's pause ends."
            return Notice(messages.WARNING, text)
        return notice

    def _method(self, verb: Verb) -> Callable[[list[Delivery]], int]:
        if verb.label == "discard":
            return partial(self.failed.discard, by=self.request.user.get_username())
        return partial(self.failed.replay if verb.label == "replay" else self.failed.run_now)

    def _warning(self, verb: Verb) -> str:
        return self.failed.order_warning if verb.label == "replay" else ""

    def _name(self, count: int) -> str:
        return f"{counted(count, self.failed.noun)} of {self.subject}"


def _selection(packed: str) -> Selection:
    try:
        return Selection.unpacked(packed)
    except ValueError as error:
        raise BadRequest("The form's selection is damaged.") from error


class PausePage(GroupView):
    def get(self, request: HttpRequest) -> HttpResponse:
        pause = self.group.pause
        state = f"{PauseStatus.of(pause, self.figures)}." if pause else "It is not paused."
        return self.render(
            "pause",
            title=f"Pause or resume {self.subject}",
            state=printable(state),
            pauses=PAUSES,
            act_url=request.user.has_perm(pages.PAUSE) and self.link("pause_act"),
        )


class PauseOrResume(Action):
    permissions = [pages.VIEW, pages.PAUSE]

    def back(self) -> str:
        return self.link("pause")

    def post(self, request: HttpRequest) -> HttpResponse:
        action = request.POST.get("action")
        length = request.POST.get("for", "")
        if action not in ("pause", "resume") or length not in PAUSES:
            raise BadRequest("The action must be resume, or pause for one of the times offered.")
        seen = request.POST.get("seen", "")

        def act() -> Notice:
            try:
                return self._pause(length, seen) if action == "pause" else self._resume(seen)
            except groups.PauseChanged:
                text = "Nothing changed: the group has a pause that your page didn't show."
                return Notice(messages.WARNING, text)
            except groups.PauseUnsure as error:
                return self.record(f"Tried to {action} {self.subject}", caveat=str(error))

        return self.once(act)

    def _pause(self, length: str, seen: str) -> Notice:
        by, seconds = self.request.user.get_username(), float(length) if length else None
        was_paused, caveat = groups.pause(self.channel, self.group.name, seconds, by, seen)
        if was_paused:
            text = f"Changed the pause of {self.subject} to last {PAUSES[length]}"
        else:
            text = f"Paused {self.subject} {PAUSES[length]}"
        return self.record(text, caveat=caveat)

    def _resume(self, seen: str) -> Notice:
        was_paused, caveat = groups.resume(self.channel, self.group.name, seen)
        if was_paused:
            return self.record(f"Resumed {self.subject}", caveat=caveat)
        return Notice(messages.WARNING, "Nothing changed: the group was not paused.")
