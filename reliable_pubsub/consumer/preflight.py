"""What is checked before a consumer starts."""

import re
import select
import sys
from collections.abc import Sequence

from django.db import Error as DatabaseError

from ..broker import inspection
from ..broker.inspection.servers import describe_servers
from ..conf import Channel, get_config
from ..conf.values import nearest
from ..db import processed
from ..exceptions import OperationError
from ..telemetry.log import about, logger
from ..transport.replies import VERSION_NEEDED
from . import routes
from .routes import Route


def check_platform() -> None:
    if sys.platform == "win32" or not hasattr(select, "poll"):
        raise OperationError(
            "run_consumer can't run on Windows: use WSL or a container. Publishing works here."
        )


def choose_routes(names: Sequence[str]) -> list[Route]:
    """Return those of the named channels or, with no names, all."""
    service = get_config().group
    if service is None:
        raise OperationError(
            "Set RELIABLE_PUBSUB['GROUP'] to this service's name. Each group gets every "
            "message, and its consumers share them."
        )
    channels = get_config().select(*names)
    if not channels:
        raise OperationError("RELIABLE_PUBSUB['CHANNELS'] lists no channel.")
    found = routes.of(channels, service)
    advice = "Connect one to message_received, in a receivers.py of an installed app."
    served = {each.channel.name for each in found}
    for name in names:
        if get_config().channel(name).broadcast:
            raise OperationError(f"Channel {name!r} has BROADCAST, and so needs no consumer.")
        if name not in served:
            raise OperationError(f"Channel {name!r} has no receiver. {advice}")
    if not found:
        raise OperationError(f"No channel has a receiver. {advice}")
    for route in found:
        _check_route(route, service)
    return found


def channels_of_queues(queues: Sequence[str]) -> list[str]:
    channels = [each for each in get_config().select() if each.queue]
    for queue in queues:
        if all(each.queue != queue for each in channels):
            advice = nearest(queue, [each.queue for each in channels])
            raise OperationError(
                f"No back end of this app in TASKS has a queue {queue!r}. {advice}"
            )
    return [each.name for each in channels if each.queue in queues]


def _check_route(route: Route, service: str) -> None:
    if problem := route.problem():
        raise OperationError(problem)
    listed = route.channel.groups
    if listed and service not in listed and route.group not in listed:
        raise OperationError(
            f"Group {route.group!r} is not in the GROUPS of channel {route.channel.name!r}. "
            f"{nearest(route.group, listed)}"
        )


def name_groups_left_behind(joined: Sequence[Route]) -> None:
    """Warn of this service's groups that have no receiver here."""
    service = get_config().group or ""
    channels = get_config().select()
    served = {(each.channel, each.group) for each in [*routes.of(channels, service), *joined]}
    for channel, state in zip(channels, inspection.states(channels), strict=True):
        for group in state.groups:
            is_ours = group.name == service or group.name.startswith(f"{service}.")
            if is_ours and (channel, group.name) not in served:
                logger.warning(
                    "Group %s on %s has no receiver in this code, so its messages pile up. Once "
                    "no other release or service needs it, run `pubsub group remove %s %s`.",
                    group.name,
                    channel.name,
                    channel.name,
                    group.name,
                    extra=about(channel.name, group=group.name),
                )


def check_log_table(channels: Sequence[Channel]) -> None:
    try:
        missing = any(each.db_log for each in channels) and not processed.table.exists()
    except DatabaseError:
        return  # The database is down. Those channels will wait for it.
    if missing:
        alias = processed.table.alias
        raise OperationError(
            f"DB_LOG needs its table in database {alias!r}: run `manage.py migrate`."
        )


def check_servers(channels: Sequence[Channel]) -> None:
    persistent = True
    for channel, server in zip(channels, describe_servers(channels), strict=True):
        if isinstance(server, Exception):
            raise server
        if re.match(r"[1-6]\.", server.version):
            raise OperationError(f"Redis {server.version} is too old for the app. {VERSION_NEEDED}")
        if server.eviction_problem:
            raise OperationError(server.eviction_problem)
        if channel.plain_pubsub and server.eviction_policy.startswith("volatile"):
            logger.warning(
                "Redis has maxmemory-policy %s, so when its memory is full it can delete the "
                "processed keys and content hashes of channel %s, which repeats or loses "
                "messages. Set maxmemory-policy to noeviction.",
                server.eviction_policy,
                channel.name,
                extra=about(channel.name),
            )
        persistent = persistent and server.persistent
    if not persistent:
        logger.warning(
            "Redis's persistence is off (appendonly no): if it restarts, it loses the messages "
            "that came after its last snapshot."
        )
