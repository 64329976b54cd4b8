"""Reads MIDDLEWARE. It builds none of the classes, since a system check must have no effects."""

import inspect
from typing import Any

from .classes import label
from .values import accepts, imported, listed

HOOKS = {"publishing": ("channel", "headers"), "receiving": ("message",), "batch_key": ("message",)}


def read(value: Any) -> tuple[type, ...]:
    found = tuple(map(imported, listed(value)))
    for cls in found:
        if not isinstance(cls, type):
            raise ValueError(f"must list classes, not {cls!r}.")
        fault = "is there twice" if found.count(cls) > 1 else _fault(cls)
        if fault:
            raise ValueError(f"lists {label(cls)}, which {fault}.")
    return found


def _fault(cls: type) -> str | None:
    hooks = [name for name in HOOKS if hasattr(cls, name)]
    if "publishing" not in hooks and "receiving" not in hooks:
        return "has neither publishing(channel, headers) nor receiving(message)"
    if inspect.isabstract(cls) or not accepts(cls, 0):
        return "can't be built with no arguments"
    for name in hooks:
        if fault := _hook_fault(cls, name):
            return fault
    return None


def _hook_fault(cls: type, name: str) -> str | None:
    hook = getattr(cls, name)
    inner = inspect.unwrap(hook)
    if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(inner):
        return f"has an async {name}(). Use a plain def: it serves async code too"
    yields = inspect.isgeneratorfunction(inner)
    if name != "receiving" and yields:
        return f"has a {name}() that yields, so calling it would run nothing"
    if inspect.isgeneratorfunction(hook):
        return "has a receiving() that yields, but lacks @contextmanager"
    takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
    # @contextmanager's wrapper takes any arguments, and passes them on.
    called = inner if yields and not inspect.ismethod(hook) else hook
    if not accepts(called, takes_self + len(HOOKS[name])):
        return f"must define {name}(self, {', '.join(HOOKS[name])})"
    return None
