"""The signals that deliver messages, and the signals that observe."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple

import msgspec
from asgiref.sync import async_to_sync
from django.utils.inspect import func_accepts_kwargs

from .conf import values
from .runtime import forks, private
from .telemetry.log import about, logger

__all__ = [
    "batch_received",
    "message_dead",
    "message_failed",
    "message_received",
    "messages_recovered",
]

LARGEST_BATCH = 2000

Function = Callable[..., Any]


class Batching(NamedTuple):
    size: int
    wait: float


class Connection(NamedTuple):
    function: Function
    sender: str | type | None
    uid: Hashable
    group: str = ""  # The receiver's own group, if it has one, without the service's name.
    batching: Batching | None = None

    @property
    def key(self) -> object:
        """What Django takes for the same connection. Bound methods are equal, but not identical."""
        return self.uid or self.function, self.sender


class _Call(NamedTuple):
    connection: Connection
    function: Function  # The connection's, or a wrapper around it.
    is_async: bool


class Receiver(msgspec.Struct, frozen=True):
    name: str  # The same in every process, so that a retry can skip those that succeeded.
    function: Function
    is_async: bool
    sender: str | type  # What it gets as that: the channel's name, or an event's class.
    batching: Batching | None


class ChannelSignal(private.ListedSignal):
    """A signal that matches channel names by equality, and keeps its receivers alive."""

    changes: ClassVar[int] = 0  # Counts all connects and disconnects, for caches of receivers.

    def __init__(self, *arguments: str) -> None:
        super().__init__()
        self.arguments = arguments  # What receivers get, besides `signal` and `sender`.
        self.connections: list[Connection] = []
        # Django compares senders by identity, so each name needs one lasting object.
        self._names: dict[str, str] = {}

    def same_sender(self, sender: Any) -> Any:
        return self._names.setdefault(sender, sender) if isinstance(sender, str) else sender

    def connect(
        self,
        receiver: Function,
        sender: object | None = None,
        weak: bool = True,
        dispatch_uid: Hashable | None = None,
    ) -> None:
        if sender is not None and not isinstance(sender, str):
            raise TypeError(f"The sender must be one channel's name, not {sender!r}.")
        self._add(Connection(receiver, sender, dispatch_uid))

    def _add(self, new: Connection) -> None:
        function = new.function
        if not func_accepts_kwargs(function):
            raise ValueError("Signal receivers must accept keyword arguments (**kwargs).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name_of(function)} is a generator, so calling it would run nothing.")
        if not any((each.key, each.group) == (new.key, new.group) for each in self.connections):
            sender = self.same_sender(new.sender)
            super().connect(function, sender, weak=False, dispatch_uid=new.uid)
            self.connections = [*self.connections, new]
            ChannelSignal.changes += 1

    def disconnect(
        self,
        receiver: Function | None = None,
        sender: object | None = None,
        dispatch_uid: Hashable | None = None,
    ) -> bool:
        key = (dispatch_uid or receiver, sender)
        self.connections = [each for each in self.connections if each.key != key]
        ChannelSignal.changes += 1
        return super().disconnect(receiver, self.same_sender(sender), dispatch_uid)

    def connected_to(self, channel: str, events: Collection[type] = ()) -> list[Connection]:
        return [each for each in self.connections if each.sender in (None, channel, *events)]

    def receivers_of(
        self, channel: str, events: Collection[type] = (), group: str = ""
    ) -> list[Receiver]:
        """Return the sync ones first. A function that takes several events has one for each."""
        chosen = [each for each in self.connected_to(channel, events) if each.group == group]
        calls = sorted(map(self._call_for, chosen), key=lambda call: call.is_async)
        names = _names([call.connection for call in calls])
        receivers = []
        for name, (connection, function, is_async) in zip(names, calls, strict=True):
            sender = connection.sender if isinstance(connection.sender, type) else channel
            receivers.append(Receiver(name, function, is_async, sender, connection.batching))
        return receivers

    def _call_for(self, connection: Connection) -> _Call:
        """Ask Django what it would call, since Sentry has it hand out wrappers."""

        def is_connected(function: Function) -> bool:
            return any(function == each.function for each in self.connections)

        sync_functions, async_functions = self.sync_and_async(connection.sender)
        for functions, is_async in ((sync_functions, False), (async_functions, True)):
            for each in functions:
                if inspect.unwrap(each, stop=is_connected) == connection.function:
                    return _Call(connection, each, is_async)
        is_async = inspect.iscoroutinefunction(connection.function)
        return _Call(connection, connection.function, is_async)

    def notify(self, channel: str, **details: Any) -> None:
        """Call observers and log their errors. send_robust() fails to log a partial's error."""
        if not self.connections:
            return
        for each in self.receivers_of(channel):
            call = async_to_sync(each.function) if each.is_async else each.function
            error = forks.attempt(call, signal=self, sender=channel, **details)
            if isinstance(error, KeyboardInterrupt):
                raise error
            if error is not None:
                text = "The observer %s failed."
                logger.error(text, each.name, exc_info=error, extra=about(channel))


class MessageSignal(ChannelSignal):
    def connect(
        self,
        receiver: Function,
        sender: object | None = None,
        weak: bool = True,
        dispatch_uid: Hashable | None = None,
        *,
        group: str | None = None,
    ) -> None:
        self._add(Connection(receiver, _sender(sender), dispatch_uid, _own_group(group)))


class BatchSignal(ChannelSignal):
    def connect(
        self,
        receiver: Function,
        sender: object | None = None,
        weak: bool = True,
        dispatch_uid: Hashable | None = None,
        *,
        group: str | None = None,
        size: int = 100,
        wait: float | timedelta = 0,
    ) -> None:
        size = _checked("size", values.integer(1, LARGEST_BATCH), size)
        batching = Batching(size, _checked("wait", values.duration(0), wait))
        self._add(Connection(receiver, _sender(sender), dispatch_uid, _own_group(group), batching))


def _sender(sender: object) -> str | type | None:
    if sender is None or isinstance(sender, str | type):
        return sender
    raise TypeError(f"The sender must be one channel's name or one event class, not {sender!r}.")


def _own_group(group: str | None) -> str:
    return "" if group is None else str(_checked("group", values.group_name, group))


def _checked(option: str, read: values.Reader, value: object) -> Any:
    try:
        return read(value)
    except ValueError as error:
        raise ValueError(f"A receiver's {option} {error}") from None


def _names(connections: list[Connection]) -> list[str]:
    """
    Return the name of each connection's receiver.

    Receivers with equal names get #1/2 and #2/2. The total is there so that, when one of them is
    removed, another doesn't take over its name.
    """
    identities = [_identity(each) for each in connections]
    # A receiver is known by the index of its first connection. Functions may not be hashable.
    firsts = [identities.index(each) for each in identities]
    plain_names = {index: _plain_name(connections[index]) for index in firsts}
    totals = Counter(plain_names.values())
    seen = Counter[str]()
    names = {}
    for index, name in plain_names.items():
        seen[name] += 1
        names[index] = f"{name}#{seen[name]}/{totals[name]}" if totals[name] > 1 else name
    return [names[index] for index in firsts]


def _identity(connection: Connection) -> tuple[object, ...]:
    """One function is one receiver, however many event classes it is connected to."""
    sender = type if isinstance(connection.sender, type) else connection.sender
    return connection.function, connection.uid, sender


def _plain_name(connection: Connection) -> str:
    name = name_of(connection.function)
    return f"{name}[{connection.uid}]" if isinstance(connection.uid, str) else name


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


message_received = MessageSignal("message")
batch_received = BatchSignal("messages")
message_failed = ChannelSignal("message", "exception", "receiver", "group")
message_dead = ChannelSignal("message", "exception", "receiver", "reason", "group")
messages_recovered = ChannelSignal("count", "reason")
