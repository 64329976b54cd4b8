import threading

import pytest
from django.core.management import call_command
from django.db import connections

from testbed.databases import install_mysql_driver
from testbed.waiting import wait_for
from tests.database.shop import Effect, Shop, connected

install_mysql_driver()


@pytest.fixture
def shop(project, database):
    """A project whose migrated database is also the `default` one of the test's process."""
    with connected("default", database):
        call_command("migrate", "reliable_pubsub", verbosity=0)
        with connections["default"].schema_editor() as editor:
            editor.create_model(Effect)
        made = Shop(project, database)
        yield made
        made.close()
        wait_for(
            lambda: all(each.name != "pubsub-outbox" for each in threading.enumerate()),
            what="the background relay to end",
        )


@pytest.fixture
def server(request, database):
    """The server behind `database`."""
    return request.getfixturevalue(request.node.callspec.params["database"])


@pytest.fixture
def other(shop, tmp_path):
    """A second, migrated database."""
    entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other.sqlite3")}
    with connected("other", entry):
        call_command("migrate", "reliable_pubsub", database="other", verbosity=0)
        yield "other"
