"""Reads and checks the RELIABLE_PUBSUB setting, lazily."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from . import values
from .options import Channel, Config

__all__ = ["Channel", "Config", "SettingsError", "get_config"]

Problem = tuple[str, str]  # A system check's number, and its text.


class SettingsError(ImproperlyConfigured):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(" ".join(text for _, text in problems))
        self.problems = problems


@cache
def get_config() -> Config:
    problems: list[Problem] = []
    given = getattr(settings, "RELIABLE_PUBSUB", {})
    sections = {"CHANNELS": values.mapping, "DEFAULTS": values.mapping}
    top = _read(Config, given, "RELIABLE_PUBSUB", problems, **sections)
    defaults = _read(Channel, top.pop("DEFAULTS", {}), "RELIABLE_PUBSUB['DEFAULTS']", problems)
    channels = {}
    for name, options in top.pop("CHANNELS", {}).items():
        try:
            name = values.name(name)
        except ValueError as error:
            problems.append(("E002", f"A channel's name {error}"))
            continue
        own = _read(Channel, options, f"RELIABLE_PUBSUB['CHANNELS'][{name!r}]", problems)
        channels[name] = Channel(name, **defaults | own)
    # An option that could not be read would also look like a conflict.
    if problems := problems or [("E003", text) for text in _conflicts(list(channels.values()))]:
        raise SettingsError(problems)
    return Config(channels, **top)


def _read(
    kind: type[Config | Channel],
    given: Any,
    where: str,
    problems: list[Problem],
    **more: values.Reader,
) -> dict[str, Any]:
    """Return the valid options by attribute name, and add the rest to `problems`."""
    known = {key: (key, read) for key, read in more.items()} | {
        field.metadata["name"] or field.name.upper(): (field.name, field.metadata["read"])
        for field in fields(kind)
        if field.metadata
    }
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


def _advice(key: Any, known: dict[str, Any]) -> str:
    if "CHANNELS" in known and (key == "ID" or hasattr(Channel, str(key).lower())):
        return "It belongs in a channel's options, or in 'DEFAULTS'."
    if "CHANNELS" not in known and hasattr(Config, str(key).lower()):
        return "It belongs at the top level."
    return values.nearest(key, known)


def _conflicts(channels: list[Channel]) -> Iterator[str]:
    lists: dict[str, str] = {}
    for channel in channels:
        where = f"Channel {channel.name!r}"
        if channel.schema and channel.format != "json":
            yield f"{where} has a SCHEMA, which needs FORMAT 'json'."
        rules = (channel.id_rule, channel.ordering_key)
        if channel.format == "bytes" and any(isinstance(rule, tuple) for rule in rules):
            yield f"{where} has FORMAT 'bytes', which has no fields for ID or ORDERING_KEY to name."
        if channel.db_log_payload and not channel.db_log:
            yield f"{where} has DB_LOG_PAYLOAD, which needs DB_LOG."
        if not channel.plain_pubsub:
            continue
        if channel.id_rule is None and channel.backup_holds == "messages":
            yield (
                f"{where} has PLAIN_PUBSUB, which needs an ID rule to match a live message with "
                "its backup: a list of field names, 'content', or the dotted path of a function."
            )
        if (other := lists.setdefault(channel.backup_list, channel.name)) != channel.name:
            yield f"{where} has the same BACKUP_KEY as {other!r}; they need a list each."


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting in ("RELIABLE_PUBSUB", "CACHES"):
        get_config.cache_clear()
