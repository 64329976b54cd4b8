"""
Finds the task that a message names. A function that no `@task` has declared is never returned.

Importing a module runs its code, so a message can have only the project's own modules imported.
"""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakSet

from django.apps import apps
from django.conf import settings

from ..telemetry.log import logger
from . import libraries

MOST_MISSING = 10_000

_tasks: dict[str, Any] = {}  # By the function's dotted path.
_functions = WeakSet[Any]()  # All that were declared.
_missing: set[str] = set()  # Looked for in vain. Only a new process has other code.


def note(task: Any) -> None:
    """A path leads to the last function declared under it. The copies of `using()` don't count."""
    if task.func not in _functions or task.module_path not in _tasks:
        _functions.add(task.func)
        _tasks[task.module_path] = task


def is_missing(name: str) -> bool:
    return name in _missing and name not in _tasks


def find(name: str) -> Any:
    """Return None if this release has no such task."""
    if name not in _tasks and name not in _missing:
        _look_for(name)
        if name not in _tasks:
            if len(_missing) >= MOST_MISSING:
                _missing.clear()
            _missing.add(name)
    return _tasks.get(name)


def _look_for(name: str) -> None:
    # A static method's path has its class in it. And `task(function)` can declare a function of
    # any other module, which is mostly done in an app's tasks.py.
    parts = name.split(".")
    own = [".".join(parts[:-1]), ".".join(parts[:-2])] if all(map(str.isidentifier, parts)) else []
    for module in [*own, *(f"{each.name}.tasks" for each in apps.get_app_configs())]:
        if module and (module in sys.modules or _is_the_projects(module)):
            _take_tasks_of(module)
        if name in _tasks:
            return


def _take_tasks_of(name: str) -> None:
    """Another back end's tasks have not been noted, yet `using()` can send them to ours."""
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(
            f"{error.name}."
        )
        if not is_absent:
            logger.exception("The module %s can't be imported, so its tasks are held.", name)
        return
    for value in list(vars(module).values()):
        if libraries.is_task(value):
            note(value)


def _is_the_projects(module: str) -> bool:
    """Tell whether it is in the package of an installed app, or in the project's directory."""
    package = module.partition(".")[0]
    if module.endswith("__main__"):
        return False
    if any(each.name.partition(".")[0] == package for each in apps.get_app_configs()):
        return True
    settings_package = (getattr(settings, "SETTINGS_MODULE", None) or "").partition(".")[0]
    home = _directory_of(package)
    return home is not None and home in (Path.cwd(), _directory_of(settings_package))


def _directory_of(package: str) -> Path | None:
    """Return where a top-level module or package lies, without importing it."""
    with suppress(ValueError):
        spec = find_spec(package)
        if spec and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations))).parent
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin).parent
    return None
