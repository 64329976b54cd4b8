"""Finds our tables, and spells values so that every database takes them alike."""

import hashlib
from datetime import datetime
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models.signals import post_migrate
from django.dispatch import receiver
from django.utils import timezone

from ..conf import get_config

_found: set[tuple[str, str]] = set()


class Table:
    def __init__(self, model_name: str) -> None:
        self._model_name = model_name

    @property
    def model(self) -> Any:
        return apps.get_model("reliable_pubsub", self._model_name)

    @property
    def alias(self) -> str:
        return get_config().database or router.db_for_write(self.model)

    @property
    def rows(self) -> Any:
        """All rows, from the database that is written to: a replica may lag."""
        return self.model.objects.using(self.alias)

    def exists(self) -> bool:
        """Ask the catalogue, since a failed query would break the caller's transaction."""
        key = (self.alias, self.model._meta.db_table)
        connection = connections[key[0]]
        if connection.settings_dict["ENGINE"] == "django.db.backends.dummy":
            return False
        if key not in _found and key[1] in connection.introspection.table_names():
            _found.add(key)
        return key in _found


@receiver(post_migrate)
def _forget(**kwargs: Any) -> None:
    _found.clear()


def digest(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def storable(when: datetime) -> datetime:
    return when if settings.USE_TZ else timezone.make_naive(when, timezone.get_default_timezone())
