"""Finds the options that are valid alone, but don't work together."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from . import classes
from .options import Channel

PATTERN_OPTIONS = ("BACKUP_KEY", "BACKUP_HOLDS", "BACKUP_PUSH", "PROCESSED_KEY", "CONTENT_KEY")
GROUP_OPTIONS = (
    *("GROUPS", "START", "MAX_ATTEMPTS", "RETRY_DELAY", "RETRY_MAX_DELAY", "RATE_LIMIT"),
    *("HANDLER_TIMEOUT", "DB_LOG", "DB_LOG_PAYLOAD"),
)


def without_group_options(defaults: dict[str, Any]) -> dict[str, Any]:
    """Return those of DEFAULTS that concern a BROADCAST channel."""
    return {name: value for name, value in defaults.items() if name.upper() not in GROUP_OPTIONS}


def idle_options(channel: Channel, own: Container[str], chosen: Container[str]) -> Iterator[str]:
    """
    Name the channel's own options that would do nothing. One from DEFAULTS may be for others.

    `own` has the attributes that the channel sets, and `chosen` also those that DEFAULTS sets.
    """
    if "plain_pubsub" not in chosen:
        for key in PATTERN_OPTIONS:
            if key.lower() in own:
                yield f"Channel {channel.name!r} has {key}, which needs PLAIN_PUBSUB."
    for key in GROUP_OPTIONS if channel.broadcast else ():
        if key.lower() in own:
            yield f"Channel {channel.name!r} has {key}, but with BROADCAST it has no groups."
    if "type_field" in own and not channel.events:
        yield f"Channel {channel.name!r} has TYPE_FIELD, which needs EVENTS."


def among(channels: Iterable[Channel]) -> Iterator[str]:
    list_owners: dict[str, str] = {}
    for channel in channels:
        where = f"Channel {channel.name!r}"
        for text in _in_channel(channel):
            yield f"{where} {text}"
        if channel.plain_pubsub:
            owner = list_owners.setdefault(channel.backup_list, channel.name)
            if owner != channel.name:
                yield f"{where} has the same BACKUP_KEY as {owner!r}; they need a list each."


def _in_channel(channel: Channel) -> Iterator[str]:
    if channel.schema and channel.format != "json":
        yield "has a SCHEMA, which needs FORMAT 'json'."
    if channel.events:
        yield from _event_conflicts(channel)
    if channel.format == "bytes" and channel.rule_fields:
        yield "has FORMAT 'bytes', which has no fields for ID or ORDERING_KEY to name."
    if channel.format == "text":
        for field in channel.rule_fields:
            if "," in field or ":" in field or field != field.strip():
                yield f"names the field {field!r}, which key:value,key:value can't hold."
    if channel.db_log_payload and not channel.db_log:
        yield "has DB_LOG_PAYLOAD, which needs DB_LOG."
    if channel.plain_pubsub:
        yield from _plain_pubsub_conflicts(channel)


def _plain_pubsub_conflicts(channel: Channel) -> Iterator[str]:
    if channel.id_rule is None and channel.backup_holds == "messages":
        yield (
            "has PLAIN_PUBSUB, which needs an ID rule to match a live message with its backup: "
            "a list of field names, 'content', or the dotted path of a function."
        )
    if channel.backup_holds == "ids" and channel.processed_key == channel.content_key:
        yield "has the same PROCESSED_KEY and CONTENT_KEY, so all would be skipped."


def _event_conflicts(channel: Channel) -> Iterator[str]:
    if channel.schema:
        yield "has both EVENTS and a SCHEMA. Remove one, or set it to None."
    if channel.format != "json":
        yield "has EVENTS, which needs FORMAT 'json'."
    named: dict[str, type] = {}
    for cls in channel.events:
        try:
            name = classes.event_name(cls, channel.type_field)
        except ValueError as error:
            yield f"lists {classes.label(cls)}, {error}"
            continue
        other = named.setdefault(name, cls)
        if other is not cls:
            yield (
                f"has two EVENTS named {name!r}: {classes.label(other)} and {classes.label(cls)}. "
                "Give one an event_type of its own."
            )
