"""
MODELS: publishes the present state of every object that changes, however it was written.

A trigger notes the object's key in the table of changes. The sweeper takes the notes as a feed,
loads each object, and publishes it through the outbox. A backfill writes such notes for every key.
docs/internals/design.md has the reasons.
"""

from django.core.checks import register
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate

from ..management import pubsub
from ..operations.health import FURTHER_JUDGES
from ..outbox.feeds import FEEDS
from . import checks, command, feed, health, migrating, waking


def install() -> None:
    if feed.CHANGES in FEEDS:  # Django readies apps again when a test changes INSTALLED_APPS.
        return
    FEEDS.append(feed.CHANGES)
    FURTHER_JUDGES.append(health.judge)
    pubsub.FURTHER_SUBCOMMANDS.append(command)
    register(checks.check_models, "reliable_pubsub")
    pre_migrate.connect(migrating.before)
    post_migrate.connect(migrating.after)
    connection_created.connect(waking.watch)
