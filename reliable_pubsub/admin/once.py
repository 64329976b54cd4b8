"""Makes a form that is sent twice, as by a double click, act once and give one answer."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from django.contrib import messages
from django.http import HttpRequest

from ..broker import forms
from ..conf import Channel
from ..content.identity import new_id
from ..exceptions import BrokerError

PATIENCE = 10.0  # Seconds for which the second request waits for the first.

# Redis holds for each form the claim of the request that is acting on it, and then the notice.
CLAIM_PREFIX = "-"


class Notice(NamedTuple):
    """What the user is told of an action."""

    level: int  # One of django.contrib.messages.
    text: str


def act_once(request: HttpRequest, channel: Channel, act: Callable[[], Notice]) -> Notice:
    """The browser drops the first reply, so the second has to tell what happened."""
    if not request.POST.get("form"):
        return act()
    form = _fingerprint(request)
    our_claim = CLAIM_PREFIX + new_id()
    deadline = time.monotonic() + PATIENCE
    while True:
        kept = forms.claim(channel, form, our_claim)
        if kept == our_claim:
            break
        if not kept.startswith(CLAIM_PREFIX):
            level, _, text = kept.partition(" ")
            return Notice(int(level), text)
        if time.monotonic() > deadline:
            return Notice(messages.INFO, "That is under way. It will be among the recent actions.")
        time.sleep(0.05)

    notice = Notice(messages.ERROR, "That failed. The recent actions show how far it got.")
    try:
        notice = act()
    finally:
        with suppress(BrokerError):
            forms.record(channel, form, f"{notice.level} {notice.text}")
    return notice


def _fingerprint(request: HttpRequest) -> str:
    sent = (request.user.pk, request.get_full_path(), sorted(request.POST.lists()))
    return hashlib.sha256(repr(sent).encode()).hexdigest()[:32]
