"""Runs docs/how-to/listen.md as written: under uvicorn, and in Chromium."""

import sys

import pytest
from playwright.sync_api import expect

from reliable_pubsub import publish, publish_many
from tests.admin.conftest import browser  # noqa: F401
from tests.support.example import blocks
from tests.support.marks import require_package
from tests.support.project import Running
from tools.testbed.ports import free_port
from tools.testbed.waiting import wait_for

PAGE = "docs/how-to/listen.md"
URLS = """
    from django.http import HttpResponse
    from django.urls import path
    from shop.views import price_events

    page = lambda request: HttpResponse(open("page.html").read())
    urlpatterns = [path("", page), path("prices/events/", price_events)]
"""
FUNCTIONS = """
    <p id="log"></p>
    <script>
      const showPrice = (data) => log.append(`${data.price} `);
      const loadAllPrices = () => log.append("all ");
    </script>
"""


@pytest.fixture
def site(project):
    namespace = {"RELIABLE_PUBSUB": {"CHANNELS": {}}}
    for source in blocks(PAGE, "python"):
        name = source.split()[1]
        exec(source, namespace) if name == "settings.py" else project.write(name, source)
    project.write("page.html", FUNCTIONS + blocks(PAGE, "html")[0])
    project.write("urls.py", URLS)
    project.write("asgi.py", "from django.core.asgi import *\napplication = get_asgi_application()")
    project.configure(
        namespace["RELIABLE_PUBSUB"]["CHANNELS"],
        database={"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.directory / "db")},
        extra="ROOT_URLCONF, ALLOWED_HOSTS = 'urls', ['127.0.0.1']",
    )
    return project


def serve(site, port):
    options = blocks(PAGE, "sh")[0].split()[2:]
    command = [sys.executable, "-m", "uvicorn", "asgi:application", "--port", str(port), *options]
    server = Running(
        command, site.directory / f"uvicorn-{len(site.processes)}", **site._options("")
    )
    site.processes.append(server)
    server.wait_for_output("Uvicorn running")
    return server


def test_a_browser_gets_each_price_once_across_restarts_and_is_told_of_a_loss(
    site,
    redis,
    browser,  # noqa: F811
):
    require_package("uvicorn")
    port, page = free_port(), browser.new_page()
    server = serve(site, port)
    page.goto(f"http://127.0.0.1:{port}/")
    log = page.locator("#log")
    expect(log).to_have_text("all")

    server.stop()  # Before the first message, which a browser must not miss either.
    publish("prices", {"price": 1})
    server = serve(site, port)
    publish("prices", {"price": 2})
    expect(log).to_have_text("all 1 2")

    server.kill()
    publish_many("prices", [{"price": 3}, {"price": 4}])
    serve(site, port)
    expect(log).to_have_text("all 1 2 3 4")

    redis.flush()
    expect(log).to_have_text("all 1 2 3 4 all")
    publish("prices", {"price": 5})
    expect(log).to_have_text("all 1 2 3 4 all 5")
    url = f"http://127.0.0.1:{port}/prices/events/"
    assert page.request.get(url, headers={"Last-Event-ID": "nonsense"}).status == 400


def test_the_cache_forgets_one_price_and_after_a_loss_all(site, redis, client):
    site.write(
        "cached.py",
        """
        from app.receivers import *
        from shop.price_cache import cache, start_forgetting

        start_forgetting()
        cache.set_many({"price:1": 1, "price:2": 2})
        print("Listening", flush=True)
        for key in ("price:1", "price:2"):
            while cache.get(key):
                time.sleep(0.005)
            note(left=cache.get("price:2"))
        """,
    )
    process = site.start("shell", "-v", "0", "-c", "import cached")
    process.wait_for_output("Listening")
    publish("prices", {"product": 1, "price": "5"})
    site.wait_for_notes(1)
    redis.flush()

    wait_for(lambda: [each["left"] for each in site.notes()] == [2, None])


def test_the_pages_own_test_passes(site):
    site.write("shop/__init__.py", "")
    assert "Ran 1 test" in site.manage("test", "shop.tests").stderr
