"""Redis pub/sub for Django that recovers missed messages and skips duplicates."""

from .exceptions import (
    BacklogFull,
    BrokerError,
    InvalidCursor,
    InvalidMessage,
    Missed,
    Pause,
    PublishError,
    PublishUncertain,
    Reject,
    Retry,
)
from .listening import alisten, listen
from .message import Message, Outgoing
from .operations.recovery import recover_lost_messages
from .publishing.asynchronous import acancel, apublish, apublish_many
from .publishing.publisher import cancel, publish, publish_many

__all__ = [
    "BacklogFull",
    "BrokerError",
    "InvalidCursor",
    "InvalidMessage",
    "Message",
    "Missed",
    "Outgoing",
    "Pause",
    "PublishError",
    "PublishUncertain",
    "Reject",
    "Retry",
    "acancel",
    "alisten",
    "apublish",
    "apublish_many",
    "cancel",
    "listen",
    "publish",
    "publish_many",
    "recover_lost_messages",
]
