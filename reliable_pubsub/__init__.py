"""Redis pub/sub for Django that recovers missed messages and skips duplicates."""

from .exceptions import (
    BacklogFull,
    BrokerError,
    InvalidMessage,
    Pause,
    PublishError,
    PublishUncertain,
    Reject,
    Retry,
)
from .message import Message, Outgoing
from .operations.recovery import recover_lost_messages
from .publishing.asynchronous import acancel, apublish, apublish_many
from .publishing.publisher import cancel, publish, publish_many

__all__ = [
    "BacklogFull",
    "BrokerError",
    "InvalidMessage",
    "Message",
    "Outgoing",
    "Pause",
    "PublishError",
    "PublishUncertain",
    "Reject",
    "Retry",
    "acancel",
    "apublish",
    "apublish_many",
    "cancel",
    "publish",
    "publish_many",
    "recover_lost_messages",
]
