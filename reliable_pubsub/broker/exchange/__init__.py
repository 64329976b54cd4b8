"""A consumer's call to a channel: settle, renew the lease, fetch."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.errors import own_error
from ...content.identity import new_id
from ...content.records import Delivery, Details, Failure, Record
from ...transport.command import Command
from ..releases import Deployment, Stint
from ..scripts import Script, base_key, milliseconds
from .causes import Cause, cause_of

RATE_MARGIN = 1.01  # Calls reach the limited service a little unevenly.

_EXCHANGE = Script("exchange/exchange")


class Failed(msgspec.Struct):
    position: int
    attempts: int
    delay: int | None
    token: str  # Tells, even after a lost reply, whether Redis has recorded this very failure.
    error: str
    cause: Cause
    # As in Failure.
    awaits: Sequence[str]
    needs: Sequence[str]
    called: bool
    started: bool
    keeps_cause: bool
    fatal: bool
    pause: int | None
    receiver: str
    is_fault: bool  # Its receiver was called, and did not merely ask to wait.
    tries: str | None
    result: str | None

    @classmethod
    def of(cls, position: int, failure: Failure) -> "Failed":
        report = failure.report
        kind = report.error.partition(":")[0]
        return cls(
            position,
            failure.attempts,
            None if failure.delay is None else milliseconds(failure.delay),
            new_id()[:12],
            own_error(report.error) if failure.called else "",
            cause_of(failure),
            failure.awaits,
            failure.needs,
            failure.called,
            failure.started,
            failure.keeps_cause,
            failure.fatal,
            None if failure.pause is None else milliseconds(failure.pause),
            report.receiver,
            failure.called and (failure.delay is None or kind not in ("Retry", "Pause")),
            failure.tries,
            failure.result,
        )


class Standing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Where a consumer stands in its service's deployment."""

    service: str
    release: str  # Its digest.
    version: str  # Of the Deployment that the rest comes from. With an old one, nothing is fetched.
    is_burst: bool = False
    is_replaced: bool = False  # It stops only to make way for a process with the same code.
    is_stalled: bool = False
    # If it stands by.
    lacks: Sequence[str] | None = None
    lead: str = ""
    patience: int = 0  # The ms for which the lead may finish nothing.
    # While receivers change group.
    is_guest: bool = False  # Its code connects no receiver in this group.
    may_vacate: bool = False
    boundary: int = 0  # The next position of a handover.
    predecessors: Sequence[Stint] | None = None


class Request(msgspec.Struct, kw_only=True):
    number: int  # Rises with each call, so that one delayed in the network is ignored.
    lease: int

    # Read only if Redis doesn't know the consumer.
    start: str = "oldest"  # Where the group begins, if it is new.
    settings: str = "{}"
    history: int = 0
    history_ttl: int = 0

    standing: Standing | None = None
    ordered: bool = False
    rate_limit: int = 0
    rate_period: int = 0
    result_ttl: int | None = None

    done: Sequence[int] = ()
    skipped: Sequence[int] = ()  # Of `done`, those that no receiver was owed.
    unlisted: Sequence[str] = ()  # Event types that the consumer has skipped for the first time.
    results: Sequence[tuple[int, str, bytes]] = ()  # For `done`: a position, an id and a Result.
    failed: Sequence[Failed] = ()
    kept: Sequence[int] = ()  # Whatever else the consumer had leased is given back.
    unstarted: Sequence[int] = ()  # Of `kept`, if there is a rate limit.
    alone: int | None = None  # The one message that is running, if it runs alone.
    outages: Mapping[str, str] = {}  # A receiver's error if it is down, or "" if it is back.
    joining: bool = False  # No timer should fall due yet: 0.2.0 may have left a cancellation.
    confirmed: int = 0  # The number of the last call that had a reply.
    stopping: bool = False
    leaving: bool = False

    want: int = 0
    free: int = 0  # Places that could start a message now.
    retries: int = 2**20  # How many may go ahead of fresh messages.
    resumed: int = 2**20  # The same for those that had been put aside.
    spare: bool = True  # Retries may take the places that fresh messages leave.
    takes: Sequence[str] = ()  # The needs whose messages it wants.
    trials: Sequence[str] = ()  # Receivers that are down, for each of which to fetch one.
    follow: bool = False  # Several messages of one key will run one at a time.


class _Columns(msgspec.Struct):
    """The fetched messages, but for their bodies."""

    stream_ids: str  # Each "<position>-<admitted at>", joined by "-".
    ids: str  # Joined by NUL.
    details: list[Details]  # Empty if no message has any.
    records: list[tuple[int, Record]]  # By the message's index.


class Down(NamedTuple):
    """A receiver that fails for every message."""

    receiver: str
    waiting: int
    error: str
    untried: int  # Of those that wait, how many have had no first attempt.
    probe_in: int  # In ms.


class Reply(msgspec.Struct, kw_only=True):
    now: int = 0  # On the channel's clock.
    added: int = 0  # Messages ever admitted.
    dedup_ttl: int | None = None  # As the last publisher had it.
    roster_version: str = ""

    missed: int | None = None  # If the call has created the group: the messages before its start.
    unknown: bool = False  # Redis had no lease of this consumer.
    never_joined: bool = False  # As far as Redis knew, the group had never had a consumer.
    deployment: Deployment | None = None  # If the request's version is old.
    is_vacated: bool = False  # The group is gone, since its receivers have moved to others.
    new_events: list[str] = []  # Of `unlisted`, those that the group had never skipped.
    peer_expired: bool = False

    lost: list[int] = []  # Of `kept`, those that are no longer this consumer's.
    recorded: list[str] = []  # The tokens of the failures that count.

    columns: _Columns | None = None  # parse() makes `deliveries` and `size` of these.
    deliveries: list[Delivery] = []
    size: int = 0  # Of their bodies.
    follows: bool = False  # Some of the deliveries must wait for earlier ones of their key.
    behind: list[int] = []  # The indexes of those that must wait for another group.
    vanished: int = 0  # Entries that someone deleted from the stream.

    available: bool = False  # There is more to fetch.
    retry_in: int | None = None  # The ms until a retry is due or, if `held`, until to ask again.
    limited_for: int = 0  # The ms until RATE_LIMIT lets another message start.
    held: str = ""  # Why nothing may start: one of HELD_BY_…, or the receivers that it lacks.
    down: list[Down] = []
    needs: list[str] = []  # Those for which messages are put aside.


_decode_reply = msgspec.msgpack.Decoder(Reply, strict=False).decode
_decode_numbers = msgspec.json.Decoder(list[int]).decode  # Several times as quick as int().


@lru_cache(maxsize=4096)
def blank_request(channel: Channel, lease: float, is_first: bool) -> Request:
    """Return what every call to the channel says. It is shared, so fill in a copy."""
    most, period = channel.rate_limit or (0, 0)
    agreed = {  # The options on which a channel's consumers should agree.
        "FORMAT": channel.format,
        "ID": channel.id_rule,
        "DEDUP_TTL": channel.dedup_ttl,
        "PLAIN_PUBSUB": channel.plain_pubsub,
        "ORDERING_KEY": channel.ordering_key,
        "DB_LOG": channel.db_log,
        "MAX_ATTEMPTS": channel.max_attempts,
        "RATE_LIMIT": f"{most} in {period} s" if most else None,
    }
    return Request(
        number=0,
        lease=milliseconds(lease),
        # If the group has vanished, Redis lost its data, and all that it has now is unread.
        start=channel.start if is_first else "oldest",
        settings=json.dumps(agreed, default=lambda f: getattr(f, "__name__", type(f).__name__)),
        history=channel.history,
        history_ttl=milliseconds(channel.history_ttl),
        ordered=channel.ordering_key is not None,
        result_ttl=milliseconds(channel.result_ttl) or None,
        rate_limit=most,
        rate_period=milliseconds(period * RATE_MARGIN),
    )


def command(channel: str, group: str, consumer: str, request: Request) -> Command:
    # Lua hashes every byte of each string that it makes, so a packed result would cost it twice.
    results = [result for _, _, result in request.results]
    if results:
        request = msgspec.structs.replace(request, results=[each[:2] for each in request.results])
    return _EXCHANGE.on(channel, *results, group=group, consumer=consumer, request=request)


def parse(channel: str, raw: list[Any]) -> Reply:
    packed, bodies = raw
    reply = _decode_reply(packed)
    if reply.columns:
        reply.deliveries = _deliveries(channel, reply.columns, bodies)
        reply.size = sum(map(len, bodies))
        for index in reply.behind:
            reply.deliveries[index].is_behind = True
    return reply


def _deliveries(channel: str, columns: _Columns, bodies: list[bytes]) -> list[Delivery]:
    numbers = _decode_numbers(f"[{columns.stream_ids.replace('-', ',')}]")
    positions, times, ids = numbers[::2], numbers[1::2], columns.ids.split("\0")
    details = [columns.details] if columns.details else []
    deliveries = list(map(Delivery, repeat(channel), positions, times, ids, bodies, *details))
    for index, record in columns.records:
        deliveries[index].record = record
    return deliveries


def wake_name(channel: str) -> str:
    """Return the Pub/Sub channel on which idle consumers hear of new work."""
    return f"{base_key(channel)}:wake"


def place_in_line(wake_up: bytes, group: str, consumer: str) -> tuple[int, int] | None:
    """Return the consumer's place among those that a wake-up names, and their count."""
    if not wake_up:
        return 0, 1
    for line in wake_up.decode().split("\n"):
        named, *consumers = line.split(" ")
        if named == group and not consumers:
            return 0, 1
        if named == group and consumer in consumers:
            return consumers.index(consumer), len(consumers)
    return None
