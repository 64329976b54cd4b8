"""The last release takes over from the present code, whose migrations stay applied."""

from collections import Counter

import pytest
from django.core.management import call_command

from reliable_pubsub import cancel, publish
from tests.support.shop import effects, on_postgres
from tests.upgrade import rolling, stored
from tests.upgrade.site import script, state_of, wait_until_nothing_is_left

LAST_RELEASE = "0.2.0"

# Scripts publish, since the test's own process would go on sweeping the outbox after the rollback.
WHILE_CONSUMING = """
    with transaction.atomic():
        for id, key in [("logged", "a"), ("dead", "a"), ("sleeping", "b"), ("parked", "b")]:
            accepted(publish("orders", {"key": key}, id=id))
        for id in ("sleeping-mail", "dead-mail", "remembered"):
            accepted(publish("mail", id, id=id))
        publish("timers", 1, id="later", delay=3600)
"""

WITH_NO_CONSUMER = """
    accepted(publish("orders", {"key": "b"}, id="backlog"))
    cut_off_redis()
    with transaction.atomic():
        accepted(publish("mail", 1, id="outbox"))
"""

AFTER_THE_ROLLBACK = """
    call_command("migrate", "--check")
    # The present code has seen these ids.
    publish("orders", {"key": "a"}, id="logged")
    publish("mail", "remembered", id="remembered")
    for channel in ("orders", "mail"):
        call_command("pubsub", "dead", "replay", channel, "--all")
        call_command("pubsub", "retry", "now", channel, "--all")
"""


@pytest.fixture
def site(site_with_database):
    site_with_database.configure(stored.CHANNELS, stored.RECEIVERS)
    return site_with_database


@on_postgres
def test_the_last_release_finishes_what_the_present_code_left_in_redis_and_hands_back(site):
    released = site.release(LAST_RELEASE)
    released.open_gate("upgraded")  # Its receivers succeed.
    call_command("migrate", "reliable_pubsub", verbosity=0)
    new = site.present.consumer()
    site.present.python(script(WHILE_CONSUMING))
    site.wait_until_handled(["logged", "remembered"])
    rolling.wait_for_status(retrying=1, dead=1, parked=1, in_flight=0)
    assert new.stop() == 0
    site.present.python(script(WITH_NO_CONSUMER))
    assert state_of("mail", "outbox") == "outbox"
    ids = site.accepted()

    released.python(script(AFTER_THE_ROLLBACK))
    old = released.consumer()
    site.wait_until_handled([id for id in ids if id != "outbox"])
    assert old.stop() == 0
    assert state_of("mail", "outbox") == "outbox"  # The new tables wait for the next upgrade.

    new = site.present.consumer()
    assert state_of("timers", "later") == "scheduled"
    assert cancel("timers", "later")
    ids.append(publish("orders", {"key": "b"}, id="upgraded-again"))
    wait_until_nothing_is_left(*stored.CHANNELS)
    assert new.stop() == 0
    assert effects() == site.present.counts() == Counter(ids)
    assert [site.present.counts("first")[id] for id in ("sleeping-mail", "dead-mail")] == [1, 1]
    orders = [note for note in site.present.notes() if note["channel"] == "orders"]
    in_order = [note["id"] for note in orders if note["data"]["key"] == "b"]
    assert in_order == ["sleeping", "parked", "backlog", "upgraded-again"]
