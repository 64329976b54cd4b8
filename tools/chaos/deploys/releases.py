"""The releases that the service goes through, and its channels."""

from typing import Any, NamedTuple

CHANNELS: dict[str, dict[str, Any]] = {
    "unordered": {},
    "ordered": {"ORDERING_KEY": ["key"]},
    "logged": {"DB_LOG": True},
    "limited": {"RATE_LIMIT": "100/s"},
}


class Code(NamedTuple):
    """A receiver as one release has it."""

    path: str
    group: str | None = None
    is_async: bool = False
    event: str = ""  # The only type that it takes.


class Release(NamedTuple):
    change: str
    events: tuple[str, ...]
    receivers: dict[str, Code]  # By the effect that each has, whatever it is called.


def _releases() -> list[Release]:
    receivers = {
        "invoice": Code("shop.invoice"),
        "crm": Code("shop.export"),
        "mail": Code("shop.mail", is_async=True),
    }
    changes = {
        "move to a module": {"invoice": Code("billing.invoice")},
        "move to a group": {"crm": Code("shop.export", "crm")},
        "rename": {"crm": Code("shop.sync", "crm")},
        "new event type": {"refund": Code("shop.refund", event="Refunded")},
        "move back": {"crm": Code("shop.sync")},
        "new receiver": {"index": Code("shop.index")},
    }
    releases = [Release("", ("Paid",), receivers)]
    for change, changed in changes.items():
        receivers = receivers | changed
        events = ("Paid", "Refunded") if "refund" in receivers else ("Paid",)
        releases.append(Release(change, events, receivers))
    return releases


RELEASES = _releases()
