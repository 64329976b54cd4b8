"""Reads and checks the RELIABLE_PUBSUB setting, lazily."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from . import conflicts, environment, scope, values
from .options import PER_CHANNEL, TEST, TOP_LEVEL, Channel, Config, Options

__all__ = ["Channel", "Config", "Problem", "SettingsError", "get_config"]

Problem = tuple[str, str]  # A system check's number, and its text.


class SettingsError(ImproperlyConfigured):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(" ".join(text for _, text in problems))
        self.problems = problems


# A source takes GROUP, and a list to which it adds its problems.
ChannelSource = Callable[[str | None, list[Problem]], Iterable[Channel]]
_channel_sources: dict[str, ChannelSource] = {}


def add_channels(setting: str, source: ChannelSource) -> None:
    """Let a layer above add the channels that another of Django's settings calls for."""
    _channel_sources[setting] = source
    _load.cache_clear()


def get_config() -> Config:
    return _load(environment.current())


@cache
def _load(where: environment.Environment) -> Config:
    problems: list[Problem] = []
    given = getattr(settings, "RELIABLE_PUBSUB", {})
    top = read_options(TOP_LEVEL, given, "RELIABLE_PUBSUB", problems)
    defaults = read_options(
        PER_CHANNEL, top.pop("DEFAULTS", {}), "RELIABLE_PUBSUB['DEFAULTS']", problems
    )
    test = read_options(TEST, top.pop("TEST", {}), "RELIABLE_PUBSUB['TEST']", problems)

    channels = {}
    conflicting: list[str] = []
    for given_name, options in top.pop("CHANNELS", {}).items():
        try:
            name = values.name(given_name)
        except ValueError as error:
            problems.append(("E002", f"A channel's name {error}"))
            continue
        own = read_options(PER_CHANNEL, options, f"RELIABLE_PUBSUB['CHANNELS'][{name!r}]", problems)
        chosen = defaults | own
        if chosen.get("broadcast"):
            chosen = conflicts.without_group_options(defaults) | own
        longest = max(Channel.retry_max_delay, chosen.get("retry_delay", 0))
        chosen.setdefault("retry_max_delay", longest)
        if chosen.get("models"):
            chosen.setdefault("ordering_key", ("model", "pk"))
        channels[name] = Channel(name, **chosen)
        conflicting += conflicts.idle_options(channels[name], own, chosen)
    for source in _channel_sources.values():
        for added in source(top.get("group"), problems):
            if channels.setdefault(added.name, added) is not added:
                conflicting.append(f"The app needs the name {added.name!r} for its own channel.")
    # These come first, since an option that could not be read would also look like a conflict.
    if problems:
        raise SettingsError(problems)
    conflicting += conflicts.among(channels.values())
    if conflicting:
        raise SettingsError([("E003", text) for text in conflicting])

    top.setdefault("scope", scope.default())
    return where.adapt(Config(channels, **top, **test))


def read_options(known: Options, given: Any, where: str, problems: list[Problem]) -> dict[str, Any]:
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


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting in ("RELIABLE_PUBSUB", "CACHES", *_channel_sources):
        _load.cache_clear()
