"""What a project sees of its schedules: checks, commands, the admin, and its own tests."""

import json
import re
import time
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.core.management.base import CommandError
from freezegun import freeze_time

from reliable_pubsub.schedules import listed
from reliable_pubsub.schedules.checks import check_schedules
from reliable_pubsub.schedules.scheduler import Scheduler
from reliable_pubsub.signals import message_received
from reliable_pubsub.testing import drain
from tests.schedules.support import deploy, often
from tests.support.admin import DASHBOARD, staff, text_of
from tests.support.shop import on_sqlite, pubsub

CHANNELS = {
    "orders": {"ID": "content"},
    "text": {"FORMAT": "text"},
    "fleeting": {"OUTBOX": False},
    "plain": {"PLAIN_PUBSUB": True, "ID": "content"},
}
NEW_YEAR_2020 = 1_577_836_800
EVERY, TO = {"EVERY": 60}, {"CHANNEL": "orders"}


@pytest.fixture
def schedule(settings):
    def handle(**kwargs):
        pass

    def schedule(schedules, group="shop"):
        settings.RELIABLE_PUBSUB = {"GROUP": group, "CHANNELS": CHANNELS, "SCHEDULES": schedules}

    message_received.connect(handle)
    yield schedule
    message_received.disconnect(handle)


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ("hourly", "E050", "must be a dict"),
        (TO, "E050", "needs either CRON or EVERY"),
        (EVERY | TO | {"TASK": "a.b"}, "E050", "needs either TASK or CHANNEL, and not both"),
        (TO | {"cron": "* * * * *"}, "E050", "has no option 'cron'. Did you mean 'CRON'?"),
        (EVERY | TO | {"TIME_ZONE": "UTC"}, "E050", "has TIME_ZONE, which needs CRON"),
        (TO | {"EVERY": 0}, "E051", "['EVERY'] must be seconds or a timedelta"),
        (TO | {"CRON": "0 25 * * *"}, "E051", "['CRON'] can't be '0 25 * * *'. Bad hour."),
        (TO | {"CRON": "0 0 30 2 *"}, "E051", "Bad day-of-month"),
        (TO | {"CRON": "0 0 */31 2 1#5"}, "E051", "No date matches it"),
        (TO | {"CRON": "0 30 2 * * *"}, "E051", "must have five fields"),
        (TO | {"CRON": 5}, "E051", "must be a string"),
        (TO | {"CRON": "* * * * *", "TIME_ZONE": "Paris"}, "E051", "must be a time zone"),
        (TO | {"CRON": "* * * * *", "TIME_ZONE": "Europe"}, "E051", "must be a time zone"),
        (EVERY | {"TASK": "nowhere.report"}, "E052", "can't be imported"),
        (EVERY | {"TASK": "os.getpid"}, "E052", "is not declared with @task"),
        (EVERY | {"CHANNEL": "order"}, "E053", "Did you mean 'orders'?"),
        (EVERY | {"CHANNEL": "fleeting"}, "E053", "without OUTBOX"),
        (EVERY | {"CHANNEL": "plain"}, "E053", "with PLAIN_PUBSUB"),
        (EVERY | {"CHANNEL": "text", "DATA": {}}, "E053", "['DATA'] can't be published"),
    ],
)
def test_a_bad_schedule_is_named(schedule, options, code, text):
    schedule({"good": EVERY | TO, "bad": options})
    [found] = check_schedules()
    assert found.id == f"reliable_pubsub.{code}"
    assert found.msg.startswith("RELIABLE_PUBSUB['SCHEDULES']['bad']")
    assert text in found.msg


def test_schedules_need_a_group_and_names(schedule):
    schedule({"": EVERY | TO}, group=None)
    with pytest.raises(CommandError, match=r"(?s)needs GROUP.*needs a name of 1 to 100"):
        call_command("check")


def test_drain_runs_the_ticks_of_the_time_that_it_skips(schedule):
    schedule({"refresh": EVERY | TO | {"DATA": {"all": True}}, "word": EVERY | {"CHANNEL": "text"}})

    assert drain() == drain(advance=59) == []
    assert [(each.headers["schedule"], each.data) for each in drain(advance=1)] == [
        ("refresh", {"all": True}),
        ("word", ""),
    ]
    assert len(drain("orders", advance=timedelta(hours=1))) == 60


def test_many_ticks_are_not_taken_for_an_endless_chain(schedule):
    schedule({"beat": TO | {"EVERY": 1}})
    assert len(drain(advance=5500)) == 5500


def test_drain_follows_djangos_time_zone_and_a_frozen_clock(schedule, settings):
    settings.TIME_ZONE = "Europe/Paris"
    schedule({"report": TO | {"CRON": "30 2 * * *"}})

    with freeze_time("2027-10-30T12:00Z"):
        handled = drain(advance=timedelta(days=2))

    assert [each.id for each in handled] == [
        "shop:report:2027-10-31T00:30:00.000+00:00",
        "shop:report:2027-11-01T01:30:00.000+00:00",
    ]


@on_sqlite
def test_status_and_the_dashboard_show_the_last_and_the_next_tick(shop, settings, monkeypatch):
    call_command("migrate", verbosity=0)
    settings.TIME_ZONE = "UTC"
    nightly = {"CRON": "0 3 * * *", "TIME_ZONE": "Asia/Tokyo", "CHANNEL": "orders"}
    deploy(shop, {"<b>report": nightly, "beat": often(interval=60_000)})
    assert "'<b>report', 'beat' won't tick until a consumer starts" in pubsub("health")
    assert re.search(r"beat +every 60 s +channel orders +- +not started", pubsub("status"))
    page = staff("view_dashboard").get(DASHBOARD)
    assert "pubsub-trouble warned" in page.text
    assert 'class="warned"' not in page.text  # It is no channel's trouble.

    for hour in (12, 18):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda hour=hour: (NEW_YEAR_2020 + hour * 3600) * 10**9)
            scheduler = Scheduler(listed.read(), is_burst=True)
            scheduler.work_off()
            scheduler.resign()

    row = (
        "<b>report 0 3 * * * (Asia/Tokyo) channel orders 2020-01-01 18:00:00 UTC "
        "2020-01-02 18:00:00 UTC, overdue by"
    )
    page = staff("view_dashboard").get(DASHBOARD)
    assert "<b>report" not in page.text
    assert "are overdue by up to" in page.text
    for text in (text_of(page), pubsub("status"), pubsub("ticks")):
        assert row.replace(" ", "") in text.replace(" ", "")
    assert json.loads(pubsub("ticks", "--json"))[1] == {
        "name": "beat",
        "when": "every 60 s",
        "sends": "channel orders",
        "last_tick": "2020-01-01T18:00:00Z",
        "next_tick": "2020-01-01T18:01:00Z",
        "error": None,
    }


@on_sqlite
def test_health_and_the_consumer_ask_for_a_missing_migration(shop, project):
    call_command("migrate", "reliable_pubsub", "0006", verbosity=0)
    deploy(shop, {"beat": often()})
    with pytest.raises(CommandError, match=r"lacks their table\. Run `manage\.py migrate`"):
        pubsub("health")

    project.consumer().wait_for_output("The schedules wait: SCHEDULES needs its table")
    call_command("migrate", "reliable_pubsub", verbosity=0)

    project.wait_for_notes(1)
