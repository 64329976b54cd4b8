"""Consumers of a project that has SCHEDULES, and the ticks that reach its receivers."""

from datetime import datetime
from itertools import pairwise

from reliable_pubsub.conf import get_config
from reliable_pubsub.schedules import reporting
from tools.testbed.waiting import wait_for

INTERVAL = 200  # In ms.
LEASE = 2


def often(data=1, interval=INTERVAL):
    return {"EVERY": interval / 1000, "CHANNEL": "orders", "DATA": data}


def deploy(shop, schedules, extra="", **options):
    """Give these settings to the test's process, and to the processes that start from now on."""
    # Python would take the settings from its cache, if they had the same size and second.
    extra += "\n#" * len(shop.project.processes)
    shop.configure(**{"LEASE": LEASE, "SCHEDULES": schedules, "extra": extra} | options)


def ticks(project, name="beat", data=None):
    """Return the time in ms of each tick that was handled, repeats included."""
    return sorted(
        round(datetime.fromisoformat(note["headers"]["tick"]).timestamp() * 1000)
        for note in project.notes()
        if note["headers"].get("schedule") == name and data in (None, note["data"])
    )


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def wait_for_more(project, count=3, name="beat", data=None):
    goal = len(ticks(project, name, data)) + count
    wait_for(lambda: len(ticks(project, name, data)) >= goal, 30, f"{count} more ticks of {name}")


def shown(name="beat"):
    return {each.name: each for each in reporting.read(get_config().select())}[name]
