"""Messages go where the writes go, and a test keeps its own. Each case is a process of its own."""

import sys
import urllib.request

import pytest

from tests.support.shop import stored_ids
from tools.testbed.ports import free_port
from tools.testbed.waiting import wait_for

URLS = """
from django.http import HttpResponse
from django.urls import path
from reliable_pubsub import publish

urlpatterns = [path("<id>", lambda request, id: HttpResponse(publish("orders", 1, id=id)))]
"""

# Playwright's sync API waits in a greenlet of its own, whose stack doesn't show the test.
BROWSER = """
from urllib.request import urlopen
from greenlet import greenlet
from reliable_pubsub import publish
from reliable_pubsub.testing import drain

def visit(url):
    greenlet(lambda: urlopen(url).read()).switch()

def drained():
    return [each.id for each in drain()]
"""

PYTEST_TESTS = """
def test_a_view_is_first_to_publish(live_server):
    visit(f"{live_server}/first")
    assert drained() == ["first"]
    visit(f"{live_server}/left")

def test_a_view_adds_to_the_tests_messages(live_server):
    visit(f"{live_server}/before")
    publish("orders", 1, id="own")
    visit(f"{live_server}/after")
    assert drained() == ["before", "own", "after"]
"""

DJANGO_TESTS = """
from django.test import LiveServerTestCase

class Visits(LiveServerTestCase):
    def test_1(self):
        visit(f"{self.live_server_url}/first")
        self.assertEqual(drained(), ["first"])
        visit(f"{self.live_server_url}/left")

    def test_2(self):
        publish("orders", 1, id="own")
        visit(f"{self.live_server_url}/after")
        self.assertEqual(drained(), ["own", "after"])
"""

WITHOUT_A_DATABASE = """
from django.test import SimpleTestCase
from reliable_pubsub import publish
from reliable_pubsub.testing import drain

class First(SimpleTestCase):
    def test_it(self):
        publish("orders", 1)
        self.assertEqual(len(drain()), 1)

class Second(First):
    pass
"""

PYTEST = ("pytest", "-p", "no:cacheprovider", "app/tests.py")
DJANGO = ("django", "test", "app")


@pytest.fixture
def site(project, tmp_path):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    extra = "ROOT_URLCONF, STATIC_URL, ALLOWED_HOSTS = 'app.urls', '/static/', ['*']"
    project.configure(database=database, extra=extra)
    project.write("app/urls.py", URLS)
    return project


@pytest.mark.parametrize(
    ("runner", "tests"),
    [
        pytest.param(PYTEST, BROWSER + PYTEST_TESTS, id="pytest, browser"),
        pytest.param(DJANGO, BROWSER + DJANGO_TESTS, id="django, browser"),
        pytest.param(PYTEST, WITHOUT_A_DATABASE, id="pytest, no database"),
        pytest.param((*DJANGO, "--parallel=2"), WITHOUT_A_DATABASE, id="django, no database"),
    ],
)
def test_each_test_has_its_own_messages_and_redis_gets_none(site, runner, tests):
    site.write("app/tests.py", tests)

    result = site.run(sys.executable, "-m", *runner)

    assert "2 passed" in result.stdout or "Ran 2 tests" in result.stderr
    assert stored_ids() == []


def test_under_testserver_nothing_reaches_the_real_redis(site):
    site.write("empty.json", "[]")
    address = f"127.0.0.1:{free_port()}"
    site.start("testserver", "empty.json", "--noinput", "--addrport", address)

    def visit():
        try:
            return urllib.request.urlopen(f"http://{address}/a").read()
        except OSError:
            return None

    assert wait_for(visit, 30, "the server to answer") == b"a"
    assert stored_ids() == []


def test_a_shell_sends_its_messages_whenever_its_writes_are_real(site):
    site.python("""
        from django.core.management import call_command
        from django.db import connection, transaction
        from django.test import Client
        from django.test.utils import setup_test_environment
        from reliable_pubsub.testing import drain

        call_command("migrate")
        setup_test_environment()
        Client().get("/view")
        with transaction.atomic():
            publish("orders", 1, id="committed")

        real_name = connection.settings_dict["NAME"]
        connection.creation.create_test_db()
        publish("orders", 1, id="test")
        assert [each.id for each in drain()] == ["test"]
        connection.creation.destroy_test_db(real_name)
        publish("orders", 1, id="real again")
    """)

    assert stored_ids() == ["view", "committed", "real again"]
