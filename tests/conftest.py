import gc
import itertools
import signal

import pytest
from django.db import connections

from reliable_pubsub.db import tables
from reliable_pubsub.outbox.sweeping import background
from reliable_pubsub.outbox.tables import databases
from tests.support.marks import skip_or_fail
from tests.support.migrated import Migrated
from tests.support.project import Project
from tests.support.shop import Shop, connected
from tools.testbed.databases import Postgres, install_mysql_driver, mysql_family
from tools.testbed.programs import MissingProgram
from tools.testbed.proxy import Proxy
from tools.testbed.redis_servers import RedisCluster, RedisServer, SentinelSet

install_mysql_driver()

_database_numbers = itertools.count()


def pytest_configure():
    # A script's background jobs ignore SIGINT, and so would every process that the tests start.
    # An ignored signal is inherited, whereas a handled one goes back to its default.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the modules and tests again.


@pytest.fixture(scope="session")
def shared_single():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_sentinel():
    with SentinelSet() as servers:
        yield servers


@pytest.fixture(scope="session")
def shared_cluster():
    with RedisCluster() as servers:
        yield servers


@pytest.fixture
def redis(request):
    """
    An empty Redis. `@on_every_topology` chooses the shape.

    It is shared among tests, unless `@pytest.mark.own_redis(*config_args)` asks for one to harm.
    """
    if marker := request.node.get_closest_marker("own_redis"):
        with RedisServer(*marker.args) as server:
            yield server
    else:
        shared = request.getfixturevalue(f"shared_{getattr(request, 'param', 'single')}")
        shared.flush()
        yield shared


@pytest.fixture
def client(redis):
    with redis.client() as connection:
        yield connection


@pytest.fixture
def project(tmp_path, redis, settings, django_db_setup, django_db_blocker):
    # The test's own process has an empty outbox, which status and ordered channels read.
    with django_db_blocker.unblock():
        made = Project(tmp_path, redis, settings)
        yield made
        made.close()
        _empty_outbox(connections["default"])


def _empty_outbox(connection):
    """Django makes the tables only if one of the chosen tests asks for a database."""
    existing = connection.introspection.table_names()
    for table in (tables.outbox_table, tables.timer_table, tables.seat_table):
        name = table.model._meta.db_table
        if name in existing:
            with connection.cursor() as cursor:  # The models would read the test's wrong settings.
                cursor.execute(f"DELETE FROM {name}")


def _database_server(kind):
    try:
        with kind() as server:
            yield server
    except MissingProgram as error:
        skip_or_fail(error)


@pytest.fixture(scope="session")
def postgres():
    yield from _database_server(Postgres)


@pytest.fixture(scope="session")
def mariadb():
    yield from _database_server(mysql_family())


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database(request, tmp_path):
    """The `DATABASES` entry of a new, empty database."""
    if request.param == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db.sqlite3")}
    return request.getfixturevalue(request.param).create_database(f"t{next(_database_numbers)}")


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    return Migrated(tmp_path_factory.mktemp("migrated"))


@pytest.fixture
def shop(project, database, migrated):
    """A project whose migrated database is also the `default` one of the test's process."""
    with connected("default", database):
        migrated.fill("default")
        made = Shop(project, database)
        yield made
        background.stop(last_work=0)
        made.close()
        tables._found.clear()  # The next test's database may lack them.
        databases._identities.clear()


@pytest.fixture
def server(request, database):
    """The server behind `database`."""
    return request.getfixturevalue(request.node.callspec.params["database"])


@pytest.fixture
def other(shop, tmp_path, migrated):
    """A second, migrated database."""
    entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other.sqlite3")}
    with connected("other", entry):
        migrated.fill("other")
        yield "other"


@pytest.fixture
def proxy(redis):
    with Proxy(redis.port) as made:
        yield made
