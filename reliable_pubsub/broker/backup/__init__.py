"""The keys of the backup-list pattern. In a Cluster, each may be on another shard."""

from collections.abc import Sequence
from time import monotonic

from ...conf import Channel
from ...exceptions import Refused
from ...transport.client import PATIENCE, get_client
from ...transport.command import Command
from ...transport.replies import as_dict
from ..constants import OWN_PROCESSED_KEY
from ..inspection import LATELY
from ..scripts import Script, milliseconds

_READ = Script("backup/read")
_REMOVE = Script("backup/remove")
_SET_PROCESSED = Script("backup/set_processed_keys")
_CONTENT = Script("backup/read_content")
_DROPPED = Script("backup/count_dropped")


def lengths(channels: Sequence[Channel]) -> list[int | Exception]:
    keys = [channel.backup_list for channel in channels]
    replies = get_client().attempt([Command(key, ("LLEN", key)) for key in keys])
    return [
        Refused(f"the backup list {key} can't be read: {reply}")
        if isinstance(reply, Refused)
        else reply
        for key, reply in zip(keys, replies, strict=True)
    ]


def read(channel: Channel, most: int) -> tuple[int, list[bytes]]:
    """Return the list's length, and its oldest entries."""
    command = _READ.on_keys(
        [channel.backup_list], is_pushed_left=channel.backup_push == "left", most=most
    )
    length, entries = get_client().call(command)
    return length, entries


def remove(channel: Channel, entries: list[bytes]) -> None:
    is_pushed_left = channel.backup_push == "left"
    get_client().call(
        _REMOVE.on_keys([channel.backup_list], *entries, is_pushed_left=is_pushed_left)
    )


def contents(channel: Channel, ids: list[str]) -> list[dict[bytes, bytes]]:
    commands = [_CONTENT.on_keys([key]) for key in channel.keys(channel.content_key, ids)]
    return [as_dict(reply) for reply in get_client().call_many(commands)]


def expire_contents(channel: Channel, ids: list[str]) -> None:
    """Give a TTL to the content hashes that have none."""
    ttl = milliseconds(channel.dedup_ttl)
    keys = channel.keys(channel.content_key, ids)
    get_client().call_many([Command(key, ("PEXPIRE", key, ttl, "NX")) for key in keys])


def processed(channel: Channel, ids: list[str], deadline: float = 0) -> set[str]:
    """Return the ids that have a processed key."""
    client = get_client()
    deadline = deadline or monotonic() + PATIENCE
    by_key = dict(zip(channel.keys(channel.processed_key, ids), ids, strict=True))
    slots = client.topology(deadline).by_slot(list(by_key))
    replies = client.call_many([_get(keys) for keys in slots], deadline)
    return {
        by_key[key]
        for keys, values in zip(slots, replies, strict=True)
        for key, value in zip(keys, values, strict=True)
        if value not in (None, OWN_PROCESSED_KEY.encode())
    }


def processed_key_commands(channel: Channel, ids: list[str]) -> list[Command]:
    """Return the commands that set these ids' processed keys."""
    servers = get_client().topology(monotonic() + PATIENCE)
    slots = servers.by_slot(channel.keys(channel.processed_key, ids))
    return [_set(keys, milliseconds(channel.dedup_ttl)) for keys in slots]


def _get(keys: Sequence[str]) -> Command:
    return Command(keys[0], ("MGET", *keys), key_by_key=lambda: [("MGET", key) for key in keys])


def _set(keys: Sequence[str], ttl: int) -> Command:
    command = _SET_PROCESSED.on_keys(keys, ttl=ttl)
    source = command.source  # Not its hash, since each shard has its own scripts.
    arguments = command.args[-1]
    command.key_by_key = lambda: [("EVAL", source, 1, key, arguments) for key in keys]
    return command


def count_dropped(channel: Channel, count: int) -> None:
    get_client().call(_DROPPED.on(channel.name, count=count, lately=milliseconds(LATELY)))
