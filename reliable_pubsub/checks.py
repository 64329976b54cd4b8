"""System checks. None needs a running Redis."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks

from .broker import location
from .conf import Config, SettingsError, get_config
from .conf.values import nearest
from .signals import message_received


def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        config = get_config()
        problems = [*_database(config), *_receivers(config), *_redis(config)]
    except SettingsError as error:
        problems = error.problems
    return [
        (checks.Error if code[0] == "E" else checks.Warning)(text, id=f"reliable_pubsub.{code}")
        for code, text in problems
    ]


def _redis(config: Config) -> Iterator[tuple[str, str]]:
    if not config.channels:
        return
    location.pools(config)
    danger = "so cache.clear() would erase every message"
    if config.redis == "default":
        yield "E005", f"RELIABLE_PUBSUB['REDIS'] is the default cache, {danger}. Add an alias."
    for alias in location.aliases_sharing_database(config):
        yield (
            "E006",
            f"CACHES[{alias!r}] uses the same Redis database as RELIABLE_PUBSUB, {danger}. "
            "Give one of them another database number.",
        )


def _database(config: Config) -> Iterator[tuple[str, str]]:
    if config.database and config.database not in settings.DATABASES:
        advice = nearest(config.database, settings.DATABASES)
        yield "E007", f"RELIABLE_PUBSUB['DATABASE'] {config.database!r} is unknown. {advice}"


def _receivers(config: Config) -> Iterator[tuple[str, str]]:
    for_all = len(message_received.receivers_of(""))
    for sender in list(message_received.senders):
        if sender not in config.channels and len(message_received.receivers_of(sender)) > for_all:
            yield (
                "W001",
                f"A receiver listens to {sender!r}, which is not in RELIABLE_PUBSUB['CHANNELS']. "
                f"{nearest(sender, config.channels)}",
            )
