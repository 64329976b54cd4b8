"""An operator's jobs and slips, in Chromium."""

import threading

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import call_command
from django.core.signals import request_started
from django.db.models.signals import post_save
from django.test.testcases import LiveServerThread
from playwright.sync_api import expect

from reliable_pubsub import Outgoing, publish_many
from tests.support.admin import DASHBOARD, dead_url
from tests.support.by_hand import Puppet, counts, failed
from tests.support.in_process import connected as listening
from tests.support.shop import connected, on_postgres, on_sqlite
from tools.testbed.ports import HOST


@pytest.fixture
def site(browser, project, database, settings):
    settings.ALLOWED_HOSTS = [HOST]
    with connected("default", database):
        ContentType.objects.clear_cache()
        call_command("migrate", verbosity=0)
        User.objects.create_superuser("ada", password="secret")
        server = LiveServerThread(HOST, StaticFilesHandler)
        server.start()
        server.is_ready.wait()
        yield f"http://{HOST}:{server.port}"
        server.terminate()
    ContentType.objects.clear_cache()


@pytest.fixture
def page(browser, site):
    page = browser.new_page(base_url=site)
    page.goto(DASHBOARD)
    log_in(page)
    yield page
    page.close()


def log_in(page):
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill("secret")
    press(page, "Log in")


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).first.click()


def bury(*ids, error="Reject: no"):
    publish_many("orders", [Outgoing(1, id=id) for id in ids])
    Puppet().reject_all(error)


def said(page):
    return page.locator(".messagelist").inner_text()


@on_sqlite
def test_back_after_a_replay_ticks_no_other_letters(project, page):
    bury(*"abcdef")
    page.goto(dead_url())
    for id in "abc":
        page.get_by_label(f"Select {id}", exact=True).check()
    press(page, "Replay selected")

    page.go_back()

    expect(page.get_by_label("Select a", exact=True)).to_have_count(0)
    assert page.locator("input:checked").count() == 0


@on_sqlite
def test_a_page_from_before_a_loss_of_data_replays_no_other_message(project, redis, page):
    bury("old")
    page.goto(dead_url())
    follow(page, "old")
    redis.flush()
    bury("new")

    press(page, "Replay")

    assert "Nothing changed" in said(page)
    assert project.status().dead == 1


@on_sqlite
def test_a_double_click_on_a_slow_link_acts_once_and_says_what_it_did(project, page):
    bury("a", "b")
    page.goto(dead_url("1/"))
    press(page, "Discard")
    posts, twice = [], threading.Event()

    def count_posts(environ, **kwargs):
        posts.extend([1] * (environ["REQUEST_METHOD"] == "POST"))
        if len(posts) == 2:
            twice.set()

    with (
        listening(count_posts, request_started),
        listening(lambda **kwargs: twice.wait(30), post_save, sender=LogEntry),
    ):
        page.get_by_role("button", name="Yes, discard").evaluate(
            "button => { button.click(); setTimeout(() => button.click(), 500) }"
        )
        expect(page.locator(".messagelist")).to_be_visible()

    assert twice.is_set()
    assert said(page).strip() == "Discarded 1 dead letter of main on orders."
    assert (project.status().dead, LogEntry.objects.count()) == (1, 1)


@on_sqlite
def test_enter_on_a_checkbox_replays_nothing(project, page):
    bury("a")
    page.goto(dead_url())
    page.get_by_label("Select a", exact=True).check()

    page.keyboard.press("Enter")

    press(page, "Discard selected")
    expect(page.locator("#content h1")).to_contain_text("Discard 1 dead letter")
    assert project.status().dead == 1


@on_sqlite
def test_logging_in_again_leads_back_to_the_list_with_nothing_done(project, page):
    bury("a")
    page.goto(dead_url("1/"))
    page.context.clear_cookies(name="sessionid")

    press(page, "Replay")
    log_in(page)

    assert "Nothing changed" in page.content()
    expect(page.locator("#content h1")).to_have_text("Dead letters of main on orders")
    assert project.status().dead == 1


@on_sqlite
def test_a_phone_shows_long_names_troubles_and_errors_without_scrolling_sideways(project, page):
    channel, group, id = "c" * 200, "g" * 100, "i" * 200
    project.configure({channel: {}})
    publish_many(channel, [Outgoing(1, id=id), *range(10)])
    Puppet(group=group, channel=channel).reject_all("E" * 500)
    publish_many(channel, [1])
    query = {"channel": channel, "group": group}
    page.set_viewport_size({"width": 360, "height": 700})
    too_wide = """[...document.querySelectorAll("html, #content, #content *")]
        .filter(e => e.getBoundingClientRect().right > innerWidth + 1).map(e => e.tagName)"""

    for url in (
        *(DASHBOARD, dead_url(**query), dead_url("1/", **query)),
        *(dead_url(**query).replace("dead", "waiting"), f"{DASHBOARD}find/?id={id}"),
    ):
        assert page.goto(url).ok
        assert page.evaluate(too_wide) == [], url
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url


@on_sqlite
def test_the_dashboard_says_when_a_selection_stops_its_refresh(page):
    notice = page.get_by_text("while text is selected")
    page.locator(".pubsub-counts tbody th").select_text()
    expect(notice).to_be_visible(timeout=5000)
    page.evaluate("getSelection().removeAllRanges()")
    expect(notice).to_be_hidden()


@on_postgres
@pytest.mark.parametrize("redis", ["cluster"], indirect=True)
def test_an_operator_finds_retries_searches_pauses_and_resumes(project, page):
    bury("a", "b", error="ValueError: first line\n  second line")
    bury("c")
    publish_many("orders", [Outgoing(1, id=id) for id in ("again", "busy", "next")])
    again, busy = (worker := Puppet("worker")).take(2)
    worker.exchange(failed=failed([again], 3600, error="OSError: refused"), kept=[busy])
    page.reload()

    for label, id in {"Backlog": "next", "In flight": "busy", "Retrying": "again"}.items():
        page.locator(f"[data-label='{label}'] a").click()
        expect(page.locator(".pubsub-letters tbody th")).to_have_text(id)
        follow(page, "Dashboard")

    page.get_by_label("Message id").fill(" again ")
    press(page, "Find")
    expect(page.locator("#content")).to_contain_text("OSError: refused")
    follow(page, "retrying")
    press(page, "Run now")
    assert counts(project.status()) == (2, 1, 0, 3)

    follow(page, "Dead letters")
    follow(page, "main on orders")
    page.get_by_label("Search").focus()
    page.keyboard.insert_text("first line\n  second")
    press(page, "Search")
    expect(page.locator("#content")).to_contain_text("2 of 3 match")
    press(page, "Replay all matches")
    press(page, "Yes, replay")
    assert counts(project.status()) == (4, 1, 0, 1)

    follow(page, "Dashboard")
    follow(page, "Pause")
    page.get_by_label("For how long").select_option(label="For 1 hour")
    press(page, "Pause")
    assert 3500 < project.status().paused.ends_in <= 3600
    press(page, "Resume")
    assert project.status().paused is None
    expect(page.locator("#pubsub-history")).to_contain_text("ada Paused main on orders for 1 hour")


@on_sqlite
def test_a_slow_double_click_does_not_press_the_next_pages_button(project, page):
    Puppet().exchange()
    page.goto(dead_url().replace("/dead/", "/pause/"))
    for name, opposite in (("Pause", "Resume"), ("Resume", "Pause")):
        press(page, name)
        box = page.get_by_role("button", name=opposite, exact=True).bounding_box()
        # The second click comes at a set time in the page's life, however slow this machine is.
        page.evaluate("""() => document.querySelectorAll("#content button").forEach(button => {
            button.style.animationPlayState = "paused"; button.style.animationDelay = "-0.4s"
            button.replaceWith(button)  // That starts its animation again.
        })""")
        page.evaluate("""() => document.querySelectorAll("#content form").forEach(
            form => form.onsubmit = () => { window.wasSent = true; return false })""")
        page.mouse.click(box["x"] + 5, box["y"] + 5)

        assert not page.evaluate("window.wasSent")
        assert bool(project.status().paused) == (name == "Pause")
        page.reload()


@on_sqlite
def test_lists_keep_their_columns_ids_and_place_and_a_search_drops_the_cause(project, page):
    long_ids = [f"{'order-' * 12}{n}" for n in range(51)]
    bury(*long_ids)
    bury("other", error="Reject: another")
    hidden = """[...document.querySelectorAll("#content td")]
        .filter(e => e.getBoundingClientRect().right > innerWidth).length"""
    for url in (DASHBOARD, dead_url()):
        page.goto(url)
        for width in (768, 900, 1024, 1100, 1210, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(hidden) == 0, (url, width)
    assert page.locator(".pubsub-letters tbody th").all_inner_texts() == long_ids[:50]
    assert "Page 1 of 2" in page.locator("#content").inner_text()

    follow(page, "Reject: no")
    page.get_by_label("Search").fill("another")
    press(page, "Search")

    assert page.locator(".pubsub-letters tbody th").all_inner_texts() == ["other"]


@on_sqlite
def test_a_refresh_keeps_the_focus_on_its_group_and_a_failed_one_is_always_seen(project, page):
    Puppet().exchange()
    page.clock.install()
    page.set_viewport_size({"width": 1400, "height": 250})
    page.reload()
    link = page.get_by_role("row", name="orders main").get_by_role("link", name="Pause")
    link.focus()
    Puppet(group="added").exchange()

    page.clock.fast_forward(5000)

    expect(page.get_by_role("row", name="orders added")).to_be_visible()
    assert link.evaluate("e => e === document.activeElement")
    page.context.clear_cookies()
    page.clock.fast_forward(5000)
    expect(page.locator("#pubsub-stale")).to_be_visible()
    page.locator("#content .help").scroll_into_view_if_needed()
    expect(page.locator("#pubsub-stale")).to_be_in_viewport(timeout=2000)
