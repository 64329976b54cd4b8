"""Sentry's scopes, if the project has set Sentry up. The SDK is no dependency of ours."""

import sys
from typing import Any


def sdk() -> Any:
    """Return the module, or None if it is not in use, or older than version 2."""
    module: Any = sys.modules.get("sentry_sdk")
    return module if hasattr(module, "is_initialized") and module.is_initialized() else None


def fork_scopes() -> None:
    """Give this context scopes of its own. They are mutable, so its copies would share them."""
    scope = sys.modules["sentry_sdk"].Scope
    scope.set_isolation_scope(scope.get_isolation_scope().fork())
    scope.set_current_scope(scope.get_current_scope().fork())
