"""SCOPE: the tenant within which a message's id counts."""

import inspect
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.db import connections

from .values import accepts, imported

Scope = Callable[[], Any]


def read(value: Any) -> Scope:
    function: Scope = imported(value)
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"must be the dotted path of a function, not {value!r}.")
    if inspect.iscoroutinefunction(function) or not accepts(function, 0):
        raise ValueError(f"names {value!r}, which must be a plain def with no arguments.")
    return function


def default() -> Scope | None:
    return schema_of_django_tenants if "django_tenants" in settings.INSTALLED_APPS else None


def schema_of_django_tenants() -> str | None:
    """The public schema has no scope, so that a project's ids stay as they were without one."""
    connection = connections[getattr(settings, "TENANT_DB_ALIAS", "default")]
    schema: str | None = getattr(connection, "schema_name", None)
    return None if schema == getattr(settings, "PUBLIC_SCHEMA_NAME", "public") else schema
