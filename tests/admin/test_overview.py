import re
import time

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from reliable_pubsub import Outgoing, publish, publish_many
from reliable_pubsub.admin import charts
from reliable_pubsub.broker.scripts import base_key
from reliable_pubsub.conf import get_config
from reliable_pubsub.content.records import Entry
from reliable_pubsub.models import OutboxMessage
from reliable_pubsub.operations import groups
from reliable_pubsub.operations.status import Minute
from reliable_pubsub.outbox.tables import rows as outbox
from tests.support.admin import APP, DASHBOARD, dead_url, staff, text_of
from tests.support.by_hand import Puppet
from tools.testbed.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True)

PLAIN = {"PLAIN_PUBSUB": True, "ID": "content"}


def test_it_counts_each_group_and_marks_only_those_in_trouble(project, client):
    project.configure({"orders": {"RETRY_DELAY": 600}, "idle": PLAIN})
    project.receivers("""
        @receiver(message_received, sender="orders")
        def handle(message, **kwargs):
            if message.data in ("dead", "retry"):
                raise Reject() if message.data == "dead" else ValueError()
            if message.data == "slow":
                note(message)
                wait_at("never")
    """)
    groups.add(get_config().channel("orders"), "mail")
    client.rpush("msg_backup:idle", "1", "2")
    project.consumer()
    publish_many("orders", ["dead"] * 3 + ["retry"] * 2 + ["fine"])
    for _ in range(5):
        publish("orders", "slow", id="slow")
    project.wait_for_notes(1)
    wait_for(lambda: project.status().in_flight == 1)

    response = staff("view_dashboard").get(DASHBOARD)

    text = text_of(response)
    # Backlog, oldest, in flight, retrying, scheduled, dead, duplicates, backup, outbox, consumers.
    assert "orders main 0 - 1 2 0 3 4 0 0 1" in text
    assert re.search(r"orders mail 7 \d+s 0 0 0 0 4 0 0 0", text)
    assert "idle none yet 0 - 0 0 0 0 0 2 0 0" in text
    assert "orders (mail): no consumer is alive" in text
    assert response.text.count('class="troubled"') == 2
    assert "at most 7 unfinished" in text


def test_a_backlog_that_grows_minute_after_minute_stands_out(project, client):
    groups.add(get_config().channel("orders"), "main")
    publish_many("orders", range(100))
    wait_for(lambda: project.status().oldest_age > 1)
    viewer, key = staff("view_dashboard"), f"{base_key('orders')}:samples"

    def page_after(published_by_minute):
        minute = client.time()[0] // 60
        client.delete(key)
        for ago, total in enumerate(published_by_minute):
            client.rpush(key, f"{minute - ago} {total} main 0")
        return text_of(viewer.get(DASHBOARD))

    assert "backlog has grown" in page_after([90, 80, 70, 60, 50, 40])
    assert "backlog has grown" not in page_after([90, 80, 80, 60, 50, 40])


def test_old_outbox_rows_stand_out_even_on_a_channel_that_has_left_the_settings(project):
    for channel in ("orders", "gone"):
        outbox.add(connection, channel, [Entry("a", b"1", receipt=f"{int(time.time()) * 1000}.a")])
    viewer = staff("view_dashboard")
    assert "outbox row" not in text_of(viewer.get(DASHBOARD))
    OutboxMessage.objects.update(receipt=f"{int(time.time() - 3600) * 1000}.a")

    text = text_of(viewer.get(DASHBOARD))

    assert "orders: the oldest outbox row has waited" in text
    assert re.search(r"gone: [^.]*\. Warning: the channel is not in the settings", text)


@pytest.mark.own_redis
def test_with_redis_down_every_page_says_so_and_shows_no_password(project, redis):
    project.configure(REDIS=redis.url.replace("//", "//:hunter2@"))
    redis.kill()
    operator = staff("view_dashboard", "manage_dead_letters")

    for response in (
        operator.get(DASHBOARD),
        operator.get(f"{DASHBOARD}?refresh"),
        operator.get(dead_url()),
        operator.get(f"{APP}deadletter/"),
        operator.get(f"{DASHBOARD}find/?id=1"),
        operator.get(dead_url("1/")),
        operator.post(dead_url("act/"), {"action": "replay", "message": 1}, follow=True),
    ):
        assert "Redis can't be reached: Error" in text_of(response)
        assert "hunter2" not in response.text


def test_wrong_or_missing_settings_are_explained(project, settings):
    viewer = staff("view_dashboard")
    settings.RELIABLE_PUBSUB = {"CHANELS": {}}
    assert "CHANELS" in text_of(viewer.get(DASHBOARD))
    settings.RELIABLE_PUBSUB = {"TEST": {"REDIS": "pubsub"}}
    assert "There are no channels" in text_of(viewer.get(DASHBOARD))


def test_only_those_who_may_view_it_find_it(project):
    assert Client().get(DASHBOARD).url.startswith("/admin/login/")
    assert DASHBOARD in staff("view_dashboard").get("/admin/").text
    for stranger in (staff(), staff("manage_dead_letters", "view_outboxmessage")):
        assert DASHBOARD not in stranger.get("/admin/").text
        pages = ("", "?refresh", "find/", "dead/", "dead/1/", "waiting/", "scheduled/", "pause/")
        for url in (f"{APP}deadletter/", *(DASHBOARD + each for each in pages)):
            assert stranger.get(url).status_code == 403


def test_the_model_without_a_table_has_none_of_the_usual_pages(project):
    client = Client()
    client.force_login(User.objects.create_superuser("root"))
    assert "Dashboard" in text_of(client.get(APP))
    for page in ("add/", "1/change/", "1/delete/", "1/history/"):
        assert client.get(DASHBOARD + page).status_code == 404


def test_links_stay_on_a_custom_site_and_take_any_channel_name(project):
    name = "a/../b?&<i>é"
    project.configure({name: {}})
    groups.add(get_config().channel(name), "main")
    viewer = staff("view_dashboard")

    page = viewer.get("/other/reliable_pubsub/dashboard/")

    assert "<i>" not in page.text
    assert 'href="/admin/' not in page.text
    listing = viewer.get(page.context["rows"][0]["urls"]["dead"])
    assert listing.request["PATH_INFO"].startswith("/other/")
    assert "No dead letters" in text_of(listing)


def test_charts_share_a_round_scale_and_an_empty_hour_has_none():
    throughput, backlog = charts.draw([Minute(0, 180, 50, 130), Minute(1, 0, 100, 30)])

    assert (throughput.top, backlog.top) == (200, 200)
    assert {each.name: each.path for each in throughput.series} == {
        "finished": "M0 100V75h1V50h1V100",
        "published": "M0 100V10h1V100h1V100",
    }
    assert charts.draw([Minute(0, 0, 0, 0)]) == charts.draw([]) == []


@pytest.mark.own_redis("--maxmemory-policy", "allkeys-lru")
def test_a_servers_trouble_turns_its_rows_red(project):
    response = staff("view_dashboard").get(DASHBOARD)
    assert "allkeys-lru" in text_of(response)
    assert 'class="troubled"' in response.text


@pytest.mark.parametrize("has_group", [False, True])
def test_the_counts_lead_through_every_waiting_running_and_scheduled_message(project, has_group):
    project.configure({"orders": {"ORDERING_KEY": ["key"]}})
    ids = publish_many("orders", [{"key": n // 3} for n in range(300)])
    later = publish_many("orders", [Outgoing({"key": n}, delay=600 + n) for n in range(60)])
    running = [ids[n - 1] for n in Puppet().take(60, ordered=True)] if has_group else []
    viewer = staff("view_dashboard")
    urls = viewer.get(DASHBOARD).context["rows"][0]["urls"]

    def walk(url):
        while url:
            page = viewer.get(url).context
            assert "&quot;key&quot;" in viewer.get(page["rows"][0]["url"]).text
            yield from (row["id"] for row in page["rows"])
            url = page["page_links"].get("Next")

    assert list(walk(urls["waiting"])) == [each for each in ids if each not in running]
    assert list(walk(urls.get("running"))) == running
    assert list(walk(urls["scheduled"])) == later
    found = viewer.get(f"{DASHBOARD}find/", {"id": later[0]}).context["known"]
    assert "Scheduled." in text_of(viewer.get(found[0]["url"]))


def test_pausing_takes_its_own_permission_and_is_recorded(project):
    groups.add(get_config().channel("orders"), "main")
    url, form = dead_url("act/").replace("dead", "pause"), {"action": "pause"}
    for stranger in (staff("view_dashboard", "manage_dead_letters"), staff("pause_groups")):
        assert stranger.post(url, form).status_code == 403
    operator = staff("view_dashboard", "pause_groups")
    assert operator.post(url, form | {"for": "-1"}).status_code == 400
    assert project.status().paused is None

    assert "user-2 paused it 0s ago" in text_of(operator.post(url, form, follow=True))
    assert "Paused" in text_of(staff("view_dashboard").get(DASHBOARD))
    seen = groups.find(get_config().channel("orders"), "main").pause.version
    for _ in range(2):
        operator.post(url, {"action": "resume", "seen": seen})

    assert [each.object_repr for each in LogEntry.objects.order_by("pk")] == [
        "Paused main on orders until resumed",
        "Resumed main on orders",
    ]
