"""Keeps what an attempt had set when it failed, for the reports that are made later."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import Context
from typing import Any

from django.conf import settings
from django.core.cache import caches
from django.db import connections

from ...runtime import private
from ...telemetry import sentry


class AttemptContext:
    """
    A copy of an attempt's context variables, Sentry scopes and schemas. Any thread can use it.

    A failure is reported once Redis has recorded it. By then the middleware has undone its work,
    and the thread has gone on to other messages.
    """

    def __init__(self, variables: Context, tenants: Sequence[tuple[str, Any, bool]]) -> None:
        self._variables = variables.copy()
        self._tenants = tenants  # django-tenants keeps them on connections, not in the context.
        if sentry.sdk():
            self._variables.run(sentry.fork_scopes)

    def run(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        def call() -> None:
            self._adopt_variables()
            with self._entering_tenants():
                function(*args, **kwargs)

        Context().run(call)

    def _adopt_variables(self) -> None:
        private.adopt_context(self._variables)
        # Drop the cache clients, since the attempt's own thread is still using them.
        for alias in settings.CACHES:
            with suppress(AttributeError):
                del caches[alias]
        if sentry.sdk():  # Or one report's breadcrumbs would show in the next.
            sentry.fork_scopes()

    def _entering_tenants(self) -> ExitStack:
        undo = ExitStack()
        for alias, tenant, include_public in self._tenants:
            own: Any = connections[alias]
            undo.callback(own.set_tenant, own.tenant, own.include_public_schema)
            own.set_tenant(tenant, include_public)
        return undo
