"""Puts entries into a channel's stream."""

import math
import re
import socket
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from time import monotonic, time
from typing import Any

import msgspec

from ...conf import Channel, get_config
from ...content.identity import new_id
from ...content.records import NO_DETAILS, Details, Entry
from ...content.timing import Delayed
from ...exceptions import BacklogFull, BrokerError, Refused
from ...transport.client import PATIENCE, get_client
from ...transport.command import Command
from ...transport.topology import Cluster
from .. import backup, broadcast, conflicts, old_formats, roster
from ..constants import BYTES_PER_CALL, MESSAGES_PER_ADMISSION
from ..scripts import Script, channel_keys, milliseconds, steady_time

RESEND_WINDOW = 120.0  # How long a generated id is remembered.
CHUNK_ENTRIES, CHUNK_BYTES = MESSAGES_PER_ADMISSION, BYTES_PER_CALL
DELAY_BYTES = CHUNK_BYTES // 100  # What a delay counts as, since Redis has far more to do for it.
NAME_INTERVAL = 60.0

_ADMIT = Script("admission/admit", despite_memory=False)
_ADMIT_DESPITE_MEMORY = Script("admission/admit")
_ADMIT_ROWS = Script("admission/admit_rows", despite_memory=False)

# The score of a remembered id has twelve spare bits in its fraction, and 0 stands for "unknown".
_DIGESTS = [f"{number / 4096:.5f}".removeprefix("0") for number in range(1, 4096)]
_GENERATED_TTL = milliseconds(RESEND_WINDOW)
_NONE: Collection[str] = ()
_BODY = attrgetter("body")


class Admission(msgspec.Struct, gc=False):
    accepted: int  # From the first entry on. Any others found the backlog full.
    roster_version: str
    duplicates: list[int] = []  # Indexes among the accepted.
    conflicts: list[str] = []  # The ids of those duplicates whose body differs.
    slowest_group: str | None = None
    scheduled: int = 0  # Before the call.
    dead: int = 0  # Of the slowest group, if some were refused.


class _Message(msgspec.Struct, gc=False, omit_defaults=True):
    """An entry as storing.lua takes it."""

    id: str
    ttl: int  # The ms for which its id is remembered.
    digest: str | None = None  # Of its body.
    details: Details | None = None
    name: str | None = None  # If that is not its id.
    is_processed: bool = False  # It has a processed key that the script can't look at.
    receipt: str | None = None
    reuses_id: bool = False
    is_conflict: bool = False  # It is to be kept as one, whatever ids Redis remembers.


class _Terms:
    """What all of a channel's admissions have in common."""

    def __init__(self, channel: Channel) -> None:
        self.keys: tuple[str, ...] = channel_keys(channel.name)
        self.dedup_ttl = milliseconds(channel.dedup_ttl)
        # A publisher is named now and then, so that `status` can tell who lacks an ORDERING_KEY.
        self.name_due_at = math.inf if channel.ordering_key else 0.0


_terms_of = lru_cache(maxsize=4096)(_Terms)


def chunks(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    """Split entries into the runs that one script may take without holding Redis up."""
    start = size = 0
    for index, entry in enumerate(entries):
        if index - start == CHUNK_ENTRIES or size >= CHUNK_BYTES:
            yield entries[start:index]
            start, size = index, 0
        size += len(entry.body) + DELAY_BYTES if type(entry) is Delayed else len(entry.body)
    if entries:
        yield entries[start:]


def admit(
    channel: Channel,
    entries: Sequence[Entry],
    *,
    echo: bool = False,
    token: str = "",
    despite_memory: bool = False,
    deadline: float = 0,
) -> Admission:
    """
    Admit one chunk. With `echo`, also PUBLISH each new body for plain subscribers.

    A `token` from new_id(), used by no other call, says that the ids are "<token>.<n>".
    """
    arguments = _describe(channel, entries, echo)
    if token or channel.dedup_ttl < PATIENCE:  # The ids could be forgotten before a resend.
        arguments["token"] = token or new_id()
    script = _ADMIT_DESPITE_MEMORY if despite_memory else _ADMIT
    reply = _call(script, channel, entries, arguments, deadline)
    return _admission(channel, len(entries), reply, deadline)


def admit_rows(
    channel: Channel,
    entries: Sequence[Entry],
    deadline: float,
    *,
    earlier: Sequence[str] = (),
    checkpoint: str | None = None,
) -> Admission | None:
    """
    Admit one chunk of outbox rows; or none, if Redis lacks an `earlier` receipt or the checkpoint.

    It waits for no replica, since the rows stay.
    """
    arguments = _describe(channel, entries, channel.plain_pubsub)
    for message, entry in zip(arguments["messages"], entries, strict=True):
        message.receipt, message.is_conflict = entry.receipt, entry.is_conflict
        message.reuses_id = entry.reuses_id
    arguments["earlier_receipts"], arguments["checkpoint"] = earlier, checkpoint
    reply = _call(_ADMIT_ROWS, channel, entries, arguments, deadline)
    return None if reply is None else _admission(channel, len(entries), reply, deadline)


def _describe(channel: Channel, entries: Sequence[Entry], echo: bool) -> dict[str, Any]:
    """Return the arguments that storing.lua lists."""
    terms = _terms_of(channel)
    messages: list[_Message] = []
    arguments = {
        "messages": messages,
        "max_backlog": channel.max_backlog,
        "dedup_ttl": terms.dedup_ttl,
    }
    for entry in entries:
        message = _Message(entry.id, _GENERATED_TTL if entry.generated else terms.dedup_ttl)
        if not (entry.generated or entry.details.missing):
            message.digest = _DIGESTS[entry.checksum % len(_DIGESTS)]
        if entry.details is not NO_DETAILS and entry.details != NO_DETAILS:
            _add_details(entry, message, arguments)
        messages.append(message)
    if echo:
        arguments["echo"] = channel.name
    if channel.result_ttl:
        arguments["keeps_results"] = True
    if monotonic() >= terms.name_due_at:
        terms.name_due_at = monotonic() + NAME_INTERVAL
        service = get_config().group or "a service with no GROUP"
        arguments["keyless"] = f"{service} on {socket.gethostname()}"
    return arguments


def _add_details(entry: Entry, message: _Message, arguments: dict[str, Any]) -> None:
    details = message.details = entry.details
    if details.scope or details.occurrence:
        message.name = entry.name
    if details.due and not entry.receipt:  # A row's time has come.
        arguments["sent_at"] = None  # Each resend has its own.
    if details.to:
        arguments.setdefault("addressees", set()).add(details.to)


def _call(
    script: Script,
    channel: Channel,
    entries: Sequence[Entry],
    arguments: dict[str, Any],
    deadline: float,
) -> Any:
    client, keys, processed_keys = get_client(), _terms_of(channel).keys, _NONE
    if channel.plain_pubsub or channel.groups or "addressees" in arguments:
        addressees = arguments.pop("addressees", _NONE)
        processed_keys, processed_ids = _prepare(channel, entries, addressees, deadline)
        keys = (*keys, *processed_keys)
        for message in arguments["messages"]:
            message.is_processed = message.id in processed_ids
    to_run = broadcast.admitting(script, channel, arguments) if channel.broadcast else script
    command = _command(to_run, keys, tuple(map(_BODY, entries)), arguments)
    durable = script is not _ADMIT_ROWS
    try:
        reply = client.call(command, durable=durable, deadline=deadline)
        return broadcast.admitted(channel, reply, durable) if channel.broadcast else reply
    except Refused as error:
        # A sharding proxy looks like one server, and a script may name only keys that it may write.
        if processed_keys and re.search("CROSSSLOT|NOPERM.* key", str(error)):
            client.reads_keys_apart = True
        elif not old_formats.has_cleared_the_way(channel, error, deadline):
            raise
    return _call(script, channel, entries, arguments, deadline)


def _command(
    script: Script, keys: Sequence[str], bodies: Sequence[bytes], arguments: dict[str, Any]
) -> Command:
    arguments["steady_time"] = steady_time()
    if "sent_at" not in arguments:
        return script.command(keys, bodies, arguments)
    # Redis counts a delay from when it gets the call, so a resend must say what is left.
    arguments["sent_at"] = int(time() * 1000)
    command = script.command(keys, bodies, arguments)
    command.renewed = partial(_command, script, keys, bodies, arguments)
    return command


def _admission(channel: Channel, count: int, reply: Any, deadline: float) -> Admission:
    if type(reply) is bytes:
        admission = Admission(count, reply.decode())
    else:
        admission = msgspec.msgpack.decode(reply[0], type=Admission)
        if admission.conflicts:
            conflicts.log(channel, admission.conflicts)
    roster.keep_up(channel, admission.roster_version, deadline)
    return admission


def _prepare(
    channel: Channel, entries: Sequence[Entry], addressees: Collection[str], deadline: float
) -> tuple[Collection[str], Collection[str]]:
    """
    Register the groups that must get the entries, and see to the channel's processed keys.

    Return those for the script to look at or, where they are on other shards, the ids with one.
    """
    try:
        if channel.groups or addressees:
            roster.register(channel, addressees, deadline)
        if not channel.plain_pubsub:
            return _NONE, _NONE
        client, ids = get_client(), [entry.id for entry in entries]
        if client.reads_keys_apart or isinstance(
            client.topology(deadline or monotonic() + PATIENCE), Cluster
        ):
            return _NONE, backup.processed(channel, ids, deadline)
        return channel.keys(channel.processed_key, ids), _NONE
    except BrokerError as error:
        error.uncertain = False  # No message was sent.
        raise


def backlog_full(channel: Channel, refusal: Admission) -> BacklogFull:
    group = refusal.slowest_group
    cause = f"group {group!r} has not finished them" if group else "no group has ever read them"
    if channel.broadcast and not group:
        cause = "its listeners have yet to get them"
    if refusal.dead:
        cause += f" ({refusal.dead:,} are its dead letters: replay or discard those)"
    if refusal.scheduled:
        cause += f", and {refusal.scheduled:,} were scheduled for later"
    error = BacklogFull(
        f"Channel {channel.name!r} holds its MAX_BACKLOG of {channel.max_backlog:,} messages: "
        f"{cause}."
    )
    error.group = group
    return error
