"""Reads and checks the RELIABLE_PUBSUB setting, lazily."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from . import classes, environment, scope, values
from .options import PER_CHANNEL, TEST, TOP_LEVEL, Channel, Config, Options

__all__ = ["Channel", "Config", "SettingsError", "get_config"]

Problem = tuple[str, str]  # A system check's number, and its text.

PATTERN_OPTIONS = ("BACKUP_KEY", "BACKUP_HOLDS", "BACKUP_PUSH", "PROCESSED_KEY", "CONTENT_KEY")


class SettingsError(ImproperlyConfigured):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(" ".join(text for _, text in problems))
        self.problems = problems


def get_config() -> Config:
    return _load(environment.current())


@cache
def _load(where: environment.Environment) -> Config:
    problems: list[Problem] = []
    given = getattr(settings, "RELIABLE_PUBSUB", {})
    top = _read(TOP_LEVEL, given, "RELIABLE_PUBSUB", problems)
    defaults = _read(PER_CHANNEL, top.pop("DEFAULTS", {}), "RELIABLE_PUBSUB['DEFAULTS']", problems)
    test = _read(TEST, top.pop("TEST", {}), "RELIABLE_PUBSUB['TEST']", problems)
    channels, conflicts = {}, []
    for name, options in top.pop("CHANNELS", {}).items():
        try:
            name = values.name(name)
        except ValueError as error:
            problems.append(("E002", f"A channel's name {error}"))
            continue
        own = _read(PER_CHANNEL, options, f"RELIABLE_PUBSUB['CHANNELS'][{name!r}]", problems)
        chosen = defaults | own
        longest = max(Channel.retry_max_delay, chosen.get("retry_delay", 0))
        chosen.setdefault("retry_max_delay", longest)
        channels[name] = Channel(name, **chosen)
        if "plain_pubsub" not in chosen:
            conflicts += [
                f"Channel {name!r} has {key}, which needs PLAIN_PUBSUB."
                for key in PATTERN_OPTIONS
                if key.lower() in own
            ]
        if "type_field" in own and not channels[name].events:
            conflicts.append(f"Channel {name!r} has TYPE_FIELD, which needs EVENTS.")
    conflicts += _conflicts(list(channels.values()))
    # An option that could not be read would also look like a conflict.
    if problems := problems or [("E003", text) for text in conflicts]:
        raise SettingsError(problems)
    top.setdefault("scope", scope.default())
    return where.adapt(Config(channels, **top, **test))


def _read(known: Options, given: Any, where: str, problems: list[Problem]) -> dict[str, Any]:
    """Return the valid options by attribute name, and add the rest to `problems`."""
    if not isinstance(given, dict):
        problems.append(("E002", f"{where} must be a dict, not {type(given).__name__}."))
        return {}
    valid = {}
    for key, value in given.items():
        if key not in known:
            problems.append(("E001", f"{where} has no option {key!r}. {_advice(key, known)}"))
            continue
        attribute, read = known[key]
        try:
            valid[attribute] = read(value)
        except ValueError as error:
            problems.append(("E002", f"{where}[{key!r}] {error}"))
    return valid


def _advice(key: Any, known: Options) -> str:
    if known is TOP_LEVEL and str(key).upper() in PER_CHANNEL:
        return "It belongs in a channel's options, or in 'DEFAULTS'."
    if known is PER_CHANNEL and str(key).upper() in TOP_LEVEL:
        return "It belongs at the top level."
    return values.nearest(key, known)


def _conflicts(channels: list[Channel]) -> Iterator[str]:
    lists: dict[str, str] = {}
    for channel in channels:
        where = f"Channel {channel.name!r}"
        if channel.schema and channel.format != "json":
            yield f"{where} has a SCHEMA, which needs FORMAT 'json'."
        if channel.events:
            yield from (f"{where} {text}" for text in _event_conflicts(channel))
        if channel.format == "bytes" and channel.rule_fields:
            yield f"{where} has FORMAT 'bytes', which has no fields for ID or ORDERING_KEY to name."
        for field in channel.rule_fields if channel.format == "text" else ():
            if "," in field or ":" in field or field != field.strip():
                yield f"{where} names the field {field!r}, which key:value,key:value can't hold."
        if channel.db_log_payload and not channel.db_log:
            yield f"{where} has DB_LOG_PAYLOAD, which needs DB_LOG."
        if not channel.plain_pubsub:
            continue
        if channel.id_rule is None and channel.backup_holds == "messages":
            yield (
                f"{where} has PLAIN_PUBSUB, which needs an ID rule to match a live message with "
                "its backup: a list of field names, 'content', or the dotted path of a function."
            )
        if channel.backup_holds == "ids" and channel.processed_key == channel.content_key:
            yield f"{where} has the same PROCESSED_KEY and CONTENT_KEY, so all would be skipped."
        if (other := lists.setdefault(channel.backup_list, channel.name)) != channel.name:
            yield f"{where} has the same BACKUP_KEY as {other!r}; they need a list each."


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
        if (other := named.setdefault(name, cls)) is not cls:
            yield (
                f"has two EVENTS named {name!r}: {classes.label(other)} and {classes.label(cls)}. "
                "Give one an event_type of its own."
            )


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting in ("RELIABLE_PUBSUB", "CACHES"):
        _load.cache_clear()
