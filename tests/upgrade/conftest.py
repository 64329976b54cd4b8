import pytest
from django.db import connections

from tests.support.shop import Effect, connected
from tests.upgrade.site import Site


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
