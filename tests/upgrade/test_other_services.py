"""
Another service stays on a release, and shares a channel with the present code.

Each version trims the stream for every group, so each can harm the other's unfinished messages.
"""

from reliable_pubsub import recover_lost_messages
from tests.upgrade import rolling
from tests.upgrade.site import from_each_release, pubsub, wait_until_nothing_is_left

# With the default HISTORY, a version leaves the entries in the stream for the other to trim.
KEEPING = {"HISTORY": 10_000}


def fail_in_the_present_code(site):
    rolling.configure(site, **KEEPING)
    site.present.consumer()
    ids = rolling.publish_failing("retrying", wait=3600) + rolling.publish_failing("dead", 2)
    ids += rolling.publish_good()
    rolling.wait_for_status(backlog=0, in_flight=0, retrying=8, dead=2)
    return ids


@from_each_release
def test_its_consumers_trim_none_of_our_failed_messages(site, version):
    rolling.configure(site)
    pubsub("group", "add", "orders")
    released = site.release(version)
    released.consumer(group="other")

    ids = fail_in_the_present_code(site)
    wait_until_nothing_is_left("orders", group="other")
    rolling.let_trim(released)

    rolling.mend_and_assert_each_ran_once(site, ids)
    rolling.assert_each_ran_once(site.present.counts("handled in other"), ids)


def test_a_recovery_pass_of_0_1_0_with_no_consumer_trims_none_of_our_failed_messages(site):
    rolling.configure(site)
    released = site.release("0.1.0")
    released.burst()
    ids = fail_in_the_present_code(site)

    rolling.let_trim(released)

    rolling.mend_and_assert_each_ran_once(site, ids)


@from_each_release
def test_we_trim_none_of_its_failed_or_parked_messages(site, version):
    rolling.configure(site, ORDERING_KEY=["key"], **KEEPING)
    released = site.release(version)
    other = released.consumer(group="other")
    ids = rolling.publish_failing("retrying", 2, group="other")
    ids += rolling.publish_failing("dead", 2, group="other")
    ids += rolling.publish_good(3, key=ids[0]) + rolling.publish_good()
    site.present.wait_for_notes(20, "handled in other")
    rolling.wait_for_status("other", dead=2)
    # While none of its consumers runs, nothing but its data tells which release it is on.
    assert other.stop() == 0

    rolling.configure(site, ORDERING_KEY=["key"])
    site.present.consumer()
    wait_until_nothing_is_left("orders")
    recover_lost_messages()
    released.open_gate("mended")
    released.manage("pubsub", "dead", "replay", "orders", "--all", group="other")
    released.consumer(group="other")

    wait_until_nothing_is_left("orders", group="other")
    rolling.assert_each_ran_once(site.present.counts("handled in other"), ids)
    rolling.assert_each_ran_once(site.present.counts(), ids)
