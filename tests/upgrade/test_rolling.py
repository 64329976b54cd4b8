"""Consumers of a release and of the present code run in one group at the same time."""

from reliable_pubsub import recover_lost_messages
from tests.upgrade import rolling
from tests.upgrade.site import from_each_release, health, script, status
from tools.testbed.waiting import wait_for


def wait_until_it_waits_or_takes_part(site, consumer):
    def has_failed_one():
        return any(note["pid"] == consumer.pid for note in site.present.notes("failed"))

    wait_for(lambda: rolling.is_waiting(consumer) or has_failed_one(), 30, "it to wait, or to work")


@from_each_release
def test_a_plain_rolling_upgrade_loses_and_repeats_nothing(site, version):
    rolling.configure(site, ORDERING_KEY=["key"])
    released = site.release(version)
    old = released.consumer()
    retrying = rolling.publish_failing("retrying")
    parked = rolling.publish_good(3, key=retrying[0])
    ids = retrying + parked + rolling.publish_failing("dead", 2)
    rolling.wait_until_failed(site, retrying)

    new = rolling.start_consumer(site.present)
    late = rolling.publish_failing("late")
    ids += late + rolling.publish_good()
    rolling.wait_until_failed(site, late)
    wait_until_it_waits_or_takes_part(site, new)
    recover_lost_messages()
    rolling.let_trim(released)
    assert old.stop() == 0

    rolling.mend_and_assert_each_ran_once(site, ids)
    of_one_key = [note["id"] for note in site.present.notes() if note["data"]["key"] == retrying[0]]
    assert of_one_key == [retrying[0], *parked]


@from_each_release
def test_a_new_consumer_waits_until_the_last_old_one_has_stopped_or_died(site, version):
    rolling.configure(site, lease=2)
    released = site.release(version)
    stopping, dying = released.consumer(), released.consumer()
    old_names = status("orders")["consumers"]

    new = rolling.start_consumer(site.present)
    new.wait_for_output("Waiting for", timeout=10)
    wait_for(lambda: "waiting for" in health().lower(), 10, "health to say why")
    assert stopping.stop() == 0
    ids = rolling.publish_failing("retrying", wait=3600) + rolling.publish_good()
    rolling.wait_for_status(backlog=0, in_flight=0, retrying=8)
    assert {note["pid"] for note in site.present.notes(None)} == {dying.pid}

    dying.kill()
    wait_for(lambda: "waiting for" not in health().lower(), 10, "its lease to run out")
    rolling.mend_and_assert_each_ran_once(site, ids + rolling.publish_good())
    assert not set(old_names) & set(status("orders")["consumers"])


def test_a_consumer_of_0_2_0_that_is_restarted_after_the_upgrade_loses_nothing(site):
    rolling.configure(site)
    released = site.release("0.2.0")
    site.present.consumer()
    ids = rolling.publish_failing("retrying") + rolling.publish_good()
    rolling.wait_until_failed(site, ids[:8])
    recover_lost_messages()
    rolling.let_trim(released)

    old = released.start("run_consumer")

    def has_been_refused():
        signs = ("ERROR", "WARNING", "Standing by")
        return old.exit_code is not None or any(sign in old.output for sign in signs)

    def has_taken_a_message():
        return any(note["pid"] == old.pid for note in site.present.notes(None))

    def has_had_its_chance():
        ids.extend(rolling.publish_good(1))
        return has_been_refused() or has_taken_a_message()

    wait_for(has_had_its_chance, 30, "the old consumer to work, or to be refused")
    rolling.let_trim(released)
    old.stop()

    rolling.mend_and_assert_each_ran_once(site, ids)


@from_each_release
def test_dead_letters_that_an_old_admin_replays_run_once(site, version):
    rolling.configure(site)
    released = site.release(version)
    ids = rolling.publish_failing("dead-before", 3)
    released.burst()
    site.present.consumer()
    ids += rolling.publish_failing("dead-after", 3)
    rolling.wait_for_status(dead=6)
    site.present.open_gate("mended")

    # The command and the admin's action share their code. Either may be refused.
    replay = """
        with suppress(CommandError):
            call_command("pubsub", "dead", "replay", "orders", "--all")
    """
    released.python(script(replay))

    rolling.mend_and_assert_each_ran_once(site, ids)
