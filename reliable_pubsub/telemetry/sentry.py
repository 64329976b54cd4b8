"""Sentry's scopes, if the project has set Sentry up. The SDK is no dependency of ours."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4


def sdk() -> Any:
    """Return the module, or None if it is not in use, or older than version 2."""
    module: Any = sys.modules.get("sentry_sdk")
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def fork_scopes() -> None:
    """Give this context scopes of its own. They are mutable, so its copies would share them."""
    scope = sys.modules["sentry_sdk"].Scope
    scope.set_isolation_scope(scope.get_isolation_scope().fork())
    scope.set_current_scope(scope.get_current_scope().fork())


def begin_attempt() -> None:
    """Keep one message's user, tags, breadcrumbs and trace from the next."""
    fork_scopes()
    sys.modules["sentry_sdk"].Scope.get_isolation_scope().set_new_propagation_context()


@contextmanager
def unsampled() -> Iterator[None]:
    """From version 3 on, a query outside any span is a trace of its own. Errors still get out."""
    module = sys.modules["sentry_sdk"]
    with module.isolation_scope():
        module.get_current_scope().clear()  # A thread inherits the span of the one that starts it.
        trace_id = uuid4().hex
        span_id = uuid4().hex[:16]
        sampled = 0
        module.continue_trace({"sentry-trace": f"{trace_id}-{span_id}-{sampled}"})
        yield
