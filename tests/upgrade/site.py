"""
One installation, on which releases and the present code run side by side.

These tests must outlast changes to the stored format and to the code's layout. So they reach the
present code only as the manual says, and a release only through its own processes.
"""

import io
import json
import textwrap

import pytest
from django.core.management import CommandError, call_command

from tests.support.released import RELEASES, ReleasedProject
from tools.testbed.waiting import wait_for

from_each_release = pytest.mark.parametrize("version", RELEASES)

# What scripts can use, besides the names that receivers have.
SCRIPT_TOOLS = """
import io
from contextlib import suppress

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import override_settings

def burst(*channels):
    call_command("run_consumer", "--burst", *channels)

def assert_status(channel, **expected):
    output = io.StringIO()
    call_command("pubsub", "status", channel, "--json", stdout=output)
    [row] = json.loads(output.getvalue())
    assert {name: row[name] for name in expected} == expected, row

def cut_off_redis():
    options = settings.RELIABLE_PUBSUB | {"REDIS": f"unix://{HERE}/absent"}
    override_settings(RELIABLE_PUBSUB=options).enable()

def accepted(*ids):
    note(None, "accepted", ids=ids)
"""


class Site:
    def __init__(self, present, database=None):
        self.present, self._database = present, database
        self._releases = []

    def configure(self, channels, receivers, **options):
        """Give every version the same settings and receivers."""

        def set_up(project):
            project.configure(channels, database=self._database, **options)
            project.receivers(receivers)

        self._set_up = set_up
        set_up(self.present)

    def release(self, version):
        made = ReleasedProject(self.present, version)
        self._releases.append(made)
        self._set_up(made)
        return made

    def accepted(self):
        """Return the ids that scripts have noted as due to run once."""
        return [id for note in self.present.notes("accepted") for id in note["ids"]]

    def wait_until_handled(self, ids):
        try:
            wait_for(lambda: set(ids) <= set(self.present.counts()), 40)
        except TimeoutError:
            missing = sorted(set(ids) - set(self.present.counts()))
            raise AssertionError(f"{len(missing)} of {len(ids)} never ran: {missing}") from None

    def close(self):
        for each in [*self._releases, self.present]:
            each.close()
        self.present.processes.clear()


def script(*parts):
    return SCRIPT_TOOLS + "".join(map(textwrap.dedent, parts))


def pubsub(*args):
    output = io.StringIO()
    call_command("pubsub", *args, stdout=output, stderr=output)
    return output.getvalue()


def health():
    """Return all that the command says, whether or not it fails."""
    output = io.StringIO()
    try:
        call_command("pubsub", "health", stdout=output, stderr=output)
    except CommandError as error:
        output.write(str(error))
    return output.getvalue()


def status(channel, group="main"):
    rows = json.loads(pubsub("status", channel, "--json"))
    return next(row for row in rows if row["group"] in (group, None))


def state_of(channel, id):
    [finding] = json.loads(pubsub("show", channel, id, "--json"))
    return finding["state"]


def wait_until_nothing_is_left(*channels, group="main"):
    def left():
        kinds = ("backlog", "in_flight", "retrying", "dead", "outbox", "backup", "scheduled")
        rows = [status(channel, group) for channel in channels]
        return {(row["channel"], kind): row[kind] for row in rows for kind in kinds if row[kind]}

    try:
        wait_for(lambda: not left(), 30, interval=0.2)
    except TimeoutError:
        assert left() == {}
