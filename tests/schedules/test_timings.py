from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from reliable_pubsub.schedules.timings import Cron, Every, Missed

PARIS = ZoneInfo("Europe/Paris")


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "America/New_York", "America/Santiago", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize("time", ["0 0", "30 0", "30 1", "45 1", "0 2", "15 2", "0 3"])
def test_a_daily_job_ticks_once_on_every_day_of_a_year(zone, time):
    cron, tick, days = Cron(f"{time} * * *", ZoneInfo(zone)), ms("2027-01-01T12:00Z"), []
    for _ in range(366):
        tick = cron.after(tick)
        days.append(datetime.fromtimestamp(tick / 1000, cron.zone).date())
    assert days == [days[0] + timedelta(n) for n in range(366)]


def test_a_job_that_is_new_in_the_repeated_hour_waits_for_the_next_day():
    assert Cron("30 2 * * *", PARIS).after(ms("2027-10-31T02:10+01:00")) == ms(
        "2027-11-01T02:30+01:00"
    )


@pytest.mark.parametrize("night", ["2027-03-28", "2027-10-31"])
def test_an_hourly_job_goes_by_the_hours_that_really_pass(night):
    start = ms(f"{night}T00:00Z") - 3 * 3_600_000
    end = start + 8 * 3_600_000
    assert Cron("0 * * * *", PARIS).missed(start, end) == Missed(end, 9)


def test_missed_ticks_are_counted_in_bounded_time():
    first, now = ms("2020-01-01T00:00Z"), ms("2027-01-03T12:00:30Z")  # A Sunday.
    weekdays = Cron("* 9-17 * * 1-5", ZoneInfo("UTC"))
    assert weekdays.missed(first, now) == Missed(ms("2027-01-01T17:59Z"), 1000, is_exact=False)
    assert Every(60_000).missed(first, now) == Missed(now - 30_000, (now - first) // 60_000 + 1)
