import itertools
import os

import pytest

from testbed.databases import MariaDB, Postgres
from testbed.programs import MissingProgram
from testbed.redis_servers import RedisCluster, RedisServer, SentinelSet
from tests.project import Project

_database_numbers = itertools.count()


def skip_or_fail(error):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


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


def _database_server(kind):
    try:
        server = kind().start()
    except MissingProgram as error:
        skip_or_fail(error)
    yield server
    server.close()


@pytest.fixture(scope="session")
def postgres():
    yield from _database_server(Postgres)


@pytest.fixture(scope="session")
def mariadb():
    yield from _database_server(MariaDB)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database(request, tmp_path):
    """The `DATABASES` entry of a new, empty database."""
    if request.param == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db.sqlite3")}
    return request.getfixturevalue(request.param).create_database(f"t{next(_database_numbers)}")
