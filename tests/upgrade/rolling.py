"""What the tests of consumers of two versions share."""

from collections import Counter

from reliable_pubsub import publish, publish_many
from tests.upgrade.site import pubsub, script, status, wait_until_nothing_is_left
from tools.testbed.waiting import wait_for

# The gate is each version's own. A message's data names the group in which it fails.
RECEIVERS = """
    GROUP = os.environ["GROUP"] or "main"

    @receiver(message_received)
    def first(message, **kwargs):
        note(message, f"first in {GROUP}")

    @receiver(message_received)
    def second(message, **kwargs):
        if not is_open("mended") and message.data.get("fails in") == GROUP:
            if message.id.startswith("dead"):
                raise Reject("no")
            note(message, "failed")
            raise Retry(after=message.data["wait"])
        note(message, "handled" if GROUP == "main" else f"handled in {GROUP}")
"""

RECOVERY_PASS_OF_A_RELEASE = """
    from reliable_pubsub.exceptions import Refused

    with suppress(Refused):  # To be refused is one way to do no harm.
        recover_lost_messages()
"""


def configure(site, lease=30, **options):
    """With no history, what would be trimmed in an hour is trimmed at once."""
    channels = {"orders": {"HISTORY": 0, "MAX_ATTEMPTS": 1000, "OUTBOX": False} | options}
    site.configure(channels, RECEIVERS, RECOVERY_INTERVAL=0.05, LEASE=lease)


def publish_failing(kind, count=8, wait=0.2, group="main"):
    ids = [f"{kind}-{n}" for n in range(count)]
    return [publish("orders", {"key": id, "fails in": group, "wait": wait}, id=id) for id in ids]


def publish_good(count=20, key="good"):
    return publish_many("orders", [{"key": key}] * count)


def wait_until_failed(site, ids):
    wait_for(lambda: set(ids) <= set(site.present.counts("failed")), what="the messages to fail")


def wait_for_status(group="main", **expected):
    wait_for(lambda: expected.items() <= status("orders", group).items(), what=str(expected))


def let_trim(released):
    """Run the recovery pass that a release's consumers run, at a moment that the test knows."""
    released.python(script(RECOVERY_PASS_OF_A_RELEASE))


def start_consumer(project):
    """Start a consumer, which may have to wait for those of another version."""
    consumer = project.start("run_consumer")
    wait_for(lambda: "Ready" in consumer.output or is_waiting(consumer), 30, "it to start")
    return consumer


def is_waiting(consumer):
    return "Waiting for" in consumer.output


def assert_each_ran_once(counts, ids):
    lost = sorted(set(ids) - set(counts))
    repeated = sorted(counts - Counter(ids))
    assert not lost and not repeated, f"Of {len(ids)}, lost: {lost}; repeated: {repeated}"


def mend_and_assert_each_ran_once(site, ids):
    site.present.open_gate("mended")

    def is_finished():
        pubsub("dead", "replay", "orders", "--all")
        pubsub("retry", "now", "orders", "--all")
        row = status("orders")
        return not (row["in_flight"] or row["retrying"] or row["dead"])

    wait_for(is_finished, what="the retries to end")
    wait_until_nothing_is_left("orders")
    assert_each_ran_once(site.present.counts(), ids)
    assert_each_ran_once(site.present.counts("first in main"), ids)
