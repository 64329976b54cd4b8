"""System checks for SCHEDULES."""

from typing import Any

from django.core import checks
from django.db import connections

from ..conf import SettingsError, get_config
from ..conf.environment import PRODUCTION, pinned
from ..db.tables import VENDORS, outbox_table
from . import listed


@pinned(PRODUCTION)
def check_schedules(**kwargs: Any) -> list[checks.CheckMessage]:
    try:
        if not get_config().schedules:
            return []
    except SettingsError:
        return []  # The app's own checks report it.
    try:
        schedules = listed.read()
    except SettingsError as error:
        return [checks.Error(text, id=f"reliable_pubsub.{code}") for code, text in error.problems]
    found: list[checks.CheckMessage] = [
        checks.Warning(
            f"Schedule {name!r} has a task of ImmediateBackend, which would keep the other "
            "schedules waiting while it runs, and would never be retried. Set the BACKEND in "
            "TASKS to 'reliable_pubsub.tasks.TaskBackend'.",
            id="reliable_pubsub.W050",
        )
        for name, _, target in schedules.values()
        if target.runs_at_once
    ]
    alias = outbox_table.alias
    if alias in connections and not _can_keep_schedules(connections[alias]):
        text = (
            f"SCHEDULES keeps its ticks in DATABASES[{alias!r}], which must be PostgreSQL, MySQL, "
            "MariaDB or SQLite, with AUTOCOMMIT on."
        )
        found.append(checks.Error(text, id="reliable_pubsub.E054"))
    return found


def _can_keep_schedules(connection: Any) -> bool:
    return connection.vendor in VENDORS and bool(connection.settings_dict["AUTOCOMMIT"])
