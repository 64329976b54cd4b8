"""What the tests of delayed messages share."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from reliable_pubsub import cancel, publish
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations import scheduled
from tools.testbed.waiting import wait_for


def soon(seconds=0.3):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def wait_until(moment, after=0):
    wait_for(lambda: soon(-after) > moment, what="the time to pass")


def scheduled_ids():
    return [each.id for each in scheduled.soonest_first(get_config().channel("orders"))]


def check_punctuality(project):
    """An idle consumer is never early, and barely late, wherever the project's timers wait."""
    project.consumer()
    publish("orders", 0, id="distant", delay=3600)
    publish("orders", 0, id="cancelled", delay=0.3)
    assert cancel("orders", "cancelled")
    dues = {}
    for number in range(9):  # Each is due before all that wait.
        delay = 0.8 - number * 0.08
        dues[str(number)] = time.time() + delay
        publish("orders", 0, id=number, delay=delay)

    notes = project.wait_for_notes(9)

    assert project.counts() == Counter(list(dues))
    late = sorted(note["time"] - dues[note["id"]] for note in notes)
    assert late[0] >= 0, late
    assert late[4] < 0.1, late  # The median, since a busy machine may stall any one.
    assert scheduled_ids() == ["distant"]
