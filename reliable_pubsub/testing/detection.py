"""Tells whether this process's writes are a test's, and which test is running."""

import gc
import sys
from collections.abc import Iterable
from inspect import currentframe
from traceback import walk_stack
from types import FrameType
from typing import Any
from weakref import WeakSet

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from ..runtime import private

# The functions that run one test, or prepare for many: pytest's, unittest's and Django's.
_SCOPES = ("runtestprotocol", "TestCase.run", "setUpClass", "setup_databases")

Test = dict[str, FrameType]  # The calls of those functions that are under way.

_test_database: str | None = None  # The name that create_test_db() gave the default database.
_main_greenlets: WeakSet[Any] = WeakSet()


def is_testing() -> bool:
    """
    Tell whether a test runner is at work, or the database is a test database, as in `testserver`.

    setup_test_environment() alone is no proof: in a shell, the writes that follow it are real.
    """
    if "django.test.utils" in sys.modules and _has_runner():
        return True
    return _test_database is not None and _test_database == _database_name()


def _has_runner() -> bool:
    if private.saved_by_test_setup(sys.modules["django.test.utils"]) is None:
        return False
    return "django.test.runner" in sys.modules or "pytest_django.plugin" in sys.modules


def note_test_database(using: str, **kwargs: Any) -> None:
    """Receive pre_migrate. A name proves nothing, since a real database may be called test_shop."""
    global _test_database
    callers = [frame.f_code.co_name for frame, _ in walk_stack(currentframe())]
    if using == DEFAULT_DB_ALIAS and "create_test_db" in callers:
        _test_database = _database_name()


def _database_name() -> str:
    return str(settings.DATABASES[DEFAULT_DB_ALIAS].get("NAME"))


def current_test() -> Test:
    """
    Return a value that stays equal for the length of one test, on every thread.

    No signal is sent between tests, and mail.outbox is no guide, since tests empty it themselves.
    """
    test = _test_on_any_stack()
    if not test and "greenlet" in sys.modules and "django.test.utils" in sys.modules:
        _find_main_greenlets()
        test = _test_on_any_stack()
    return test


def _test_on_any_stack() -> Test:
    # While Playwright waits in a greenlet, its thread's own stack is set aside. We look there
    # both before and after, since the thread may switch between the two at any moment.
    stacks = [*_stacks_set_aside(), *sys._current_frames().values(), *_stacks_set_aside()]
    return {
        name: frame
        for innermost in stacks
        for frame, _ in walk_stack(innermost)
        for name in (frame.f_code.co_name, frame.f_code.co_qualname)
        if name in _SCOPES
    }


def _stacks_set_aside() -> Iterable[FrameType]:
    return filter(None, [each.gr_frame for each in _main_greenlets])


def _find_main_greenlets() -> None:
    """Only the garbage collector knows the greenlets of other threads."""
    global _main_greenlets
    kind = sys.modules["greenlet"].greenlet
    greenlets = [each for each in gc.get_objects() if type(each) is kind]
    _main_greenlets = WeakSet(each for each in greenlets if each.parent is None)
