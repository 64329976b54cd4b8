"""Lets the requests that carry the same admin form agree on which of them acts."""

from ...conf import Channel
from ...transport.client import get_client
from ..scripts import Script

KEPT_FOR = 120_000  # In ms.

_OUTCOME = Script("forms/outcome")


def claim(channel: Channel, form: str, claimant: str) -> str:
    """Return the first claimant or, once that has recorded it, the outcome."""
    command = _OUTCOME.on(channel.name, form=form, value=claimant, ttl=KEPT_FOR, is_claim=True)
    kept: bytes = get_client().call(command)
    return kept.decode()


def record(channel: Channel, form: str, outcome: str) -> None:
    get_client().call(_OUTCOME.on(channel.name, form=form, value=outcome, ttl=KEPT_FOR))
