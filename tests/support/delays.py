"""What the tests of delayed messages share."""

from datetime import UTC, datetime, timedelta

from reliable_pubsub.conf import get_config
from reliable_pubsub.operations import scheduled
from tools.testbed.waiting import wait_for


def soon(seconds=0.3):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def wait_until(moment, after=0):
    wait_for(lambda: soon(-after) > moment, what="the time to pass")


def scheduled_ids():
    return [each.id for each in scheduled.soonest_first(get_config().channel("orders"))]
