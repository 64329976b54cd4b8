"""
SCHEDULES: enqueues a task or publishes a message at each tick.

Of a service's consumers, one of the newest release has a seat in the database. It sends each tick
in the transaction that moves the schedule on to its next. docs/internals/design.md has the reasons.
"""

from django.core.checks import register

from ..management import pubsub
from ..operations.health import FURTHER_JUDGES
from ..operations.summaries import SUMMARISERS
from ..runtime.chores import CHORES
from . import checks, chore, command, reporting


def install() -> None:
    if chore.SCHEDULES in CHORES:  # Django readies apps again when a test changes INSTALLED_APPS.
        return
    CHORES.append(chore.SCHEDULES)
    FURTHER_JUDGES.append(reporting.judge)
    SUMMARISERS.append(reporting.summarise)
    pubsub.FURTHER_SUBCOMMANDS.append(command)
    register(checks.check_schedules, "reliable_pubsub")
