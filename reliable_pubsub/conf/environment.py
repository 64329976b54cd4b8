"""
What surrounds this process: production, unless a layer above offers something else.

Lower layers ask an Environment what they may do, and never which one it is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from .options import Config


class Environment:
    """Production. reliable_pubsub.testing has the only other one."""

    # Threads may use the database on connections of their own, when nobody has asked them to.
    shares_database = True

    def adapt(self, config: Config) -> Config:
        """Return the settings as they apply here."""
        return config

    def replace_consumer(self, channels: Sequence[str], *, burst: bool, is_parent: bool) -> bool:
        """Do the work of `run_consumer` in some other way and return True, or refuse it."""
        return False


PRODUCTION = Environment()

_other = PRODUCTION
_is_in_other: Callable[[], bool] = bool  # bool() is False, the answer until one is offered.
_pinned: ContextVar[Environment | None] = ContextVar("pinned", default=None)


def offer(other: Environment, *, when: Callable[[], bool]) -> None:
    """Use another environment whenever `when` says so. Every publish() asks, so keep it quick."""
    global _other, _is_in_other
    _other, _is_in_other = other, when


def current() -> Environment:
    return _pinned.get() or (_other if _is_in_other() else PRODUCTION)


@contextmanager
def pinned(environment: Environment) -> Iterator[None]:
    """Stay in an environment. A thread's work must end where it began, whatever happens later."""
    token = _pinned.set(environment)
    try:
        yield
    finally:
        _pinned.reset(token)
