"""A message as publishers give it, and as receivers get it."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic
from uuid import UUID

import msgspec

if TYPE_CHECKING:
    # The default makes a bare Message a Message[Any]. typing has defaults from Python 3.13.
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T", covariant=True)

Id = str | int | UUID
Delay = float | timedelta


class Outgoing(msgspec.Struct, frozen=True):
    """An item of `publish_many()` that has any of `publish()`'s options."""

    data: Any
    id: Id | None = None
    headers: Mapping[str, str] | None = None
    delay: Delay | None = None
    at: datetime | None = None
    debounce_key: Id | None = None
    to: str | None = None


class Message(msgspec.Struct, Generic[T], frozen=True):
    """What a receiver gets. In a `Message[Paid]`, the data is a `Paid`."""

    id: str
    channel: str
    data: T
    headers: dict[str, str] = {}
    published_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    cursor: str = ""  # For a listener: `listen(after=cursor)` goes on from here.
