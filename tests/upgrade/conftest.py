import threading

import pytest
from django.core.management import call_command
from django.db import connections

from tests.support.shop import Effect, connected
from tests.upgrade.site import Site
from tools.testbed.waiting import wait_for


@pytest.fixture
def site(project):
    made = Site(project)
    yield made
    made.close()


@pytest.fixture
def site_with_database(project, database):
    """The database is also the `default` one of the test's process. It has no table of ours yet."""
    if "sqlite" in database["ENGINE"]:
        database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30}
    with connected("default", database):
        with connections["default"].schema_editor() as editor:
            editor.create_model(Effect)
        made = Site(project, database)
        yield made
        made.close()
        project.configure()  # The outbox's thread gives up the channels of earlier settings.
        wait_for(
            lambda: all(each.name != "pubsub-outbox" for each in threading.enumerate()),
            what="the background relay to end",
        )
        # This makes the process forget which tables it has found. The next test may lack them.
        call_command("migrate", "reliable_pubsub", verbosity=0)
