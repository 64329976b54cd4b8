"""Finds out whether a cache reaches our database under another number, as on Redis Cloud."""

from uuid import uuid4

from ..exceptions import Refused, Unavailable
from .command import Command
from .link import Args
from .round_trip import RoundTrip
from .topology import Topology

_SET = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '', 'PX', 60000)"


def check(servers: Topology, prefix: str, caches: dict[int, str], deadline: float) -> None:
    """
    Set a key in our database, and look for it under each cache's number.

    CLIENT INFO would be shorter, but the documented ACL user may not run it.
    """
    key = f"{prefix}:probe:{uuid4().hex}"
    node = servers.node(key, deadline)
    steps: list[Args] = [("EVAL", _SET, 1, key)]
    for number in caches:
        steps += [("SELECT", number), ("EXISTS", key)]
    steps += [("SELECT", node.options.get("db", 0)), ("DEL", key)]
    commands = [Command(key, args) for args in steps]
    try:
        # Never reused: if the last SELECT failed, the connection would be in a cache's database.
        replies = RoundTrip(node, commands, deadline).results(deadline, reuse=False)
    except Unavailable as error:
        error.uncertain = False  # Nothing of the caller's was sent.
        raise
    for reply in replies:
        if isinstance(reply, Unavailable):
            raise reply
    select_replies, exists_replies = replies[1::2], replies[2::2]
    for alias, selected, found in zip(
        caches.values(), select_replies, exists_replies, strict=False
    ):
        if selected == b"OK" and found == 1:
            raise Refused(
                f"CACHES[{alias!r}] reaches the same Redis database as RELIABLE_PUBSUB, because "
                "this server ignores database numbers, so cache.clear() would erase every "
                "message. Move one of them to another Redis"
            )
