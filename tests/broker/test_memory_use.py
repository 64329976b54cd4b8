"""What waiting and failed messages cost in Redis."""

import pytest

from reliable_pubsub import publish, publish_many
from reliable_pubsub.broker import inspection, upkeep
from reliable_pubsub.broker.inspection.servers import describe_servers
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.failures.dead_letters import DeadLetters
from tests.support.by_hand import HOUR_MS, Puppet, counts, key_names, pubsub
from tests.support.in_process import burst, connected, dead_letters

COUNT = 1100  # Just past a power of two, where hash tables are at their emptiest.


def trim():
    channel = get_config().channel("orders")
    while upkeep.trim([(channel, describe_servers([channel])[0])]) != [0]:
        pass
    return inspection.states([channel])[0].length


def used(client):
    return sum(client.memory_usage(key, samples=0) for key in client.scan_iter(count=10_000))


def call_the_gateway(data, depth=4):
    """A traceback shows three calls of a recursion, so a deeper one would only take longer."""
    if depth:
        return call_the_gateway(data, depth - 1)
    raise ConnectionError(f"order {data['n']} was refused by {'a long address ' * 60}{data['n']}")


@pytest.mark.parametrize(
    ("attempts", "history", "is_chained"),
    [(1, 10_000, False), (2, 10_000, False), (1, 0, False), (2, 0, False), (2, 0, True)],
)
def test_a_failed_message_stays_small_and_has_a_traceback(
    project, client, caplog, attempts, history, is_chained
):
    caplog.set_level("CRITICAL", "reliable_pubsub")  # Formatting a thousand tracebacks is slow.
    project.configure(
        {"orders": {"MAX_ATTEMPTS": attempts, "RETRY_DELAY": 3600, "HISTORY": history}}
    )
    publish_many("orders", [{"n": n, "text": "x" * 180} for n in range(COUNT * 9 // 8)])
    waiting = used(client)

    def handle(message, **kwargs):
        if message.data["n"] % 9:  # With no success, it would count as an outage.
            try:
                call_the_gateway(message.data)
            except ConnectionError as error:
                if is_chained:
                    raise RuntimeError(f"Charging failed: {error}") from error
                raise

    with connected(handle):
        burst()
    trim()

    row = project.status()
    assert (used(client) - waiting) / (row.dead + row.retrying) < (1200 if is_chained else 900)
    letters = DeadLetters(get_config().channel("orders"), "main")
    positions = [letter.position for batch in letters.all() for letter in batch]
    for letter in map(letters.read, positions[1:3]):
        assert f"order {letter.position - 1} was refused" in letter.report.error
        assert f"order {letter.position - 1} was refused" in letter.report.traceback
        assert "in call_the_gateway" in letter.report.traceback
    assert len(positions) == (COUNT - 1 if attempts == 1 else 0)


def test_a_traceback_goes_with_the_last_message_that_has_it(project, client):
    project.configure({"orders": {"MAX_ATTEMPTS": 1}})
    ids = publish_many("orders", [{"n": 1}, {"n": 2}])
    with connected(lambda message, **kwargs: call_the_gateway(message.data)):
        burst()
    assert "order 1 was refused" in dead_letters()[0].report.traceback

    pubsub("dead", "discard", "orders", ids[0], "--noinput")
    assert "in call_the_gateway" in pubsub("dead", "show", "orders", ids[1]).out
    pubsub("dead", "replay", "orders", ids[1])
    Puppet().finish_all()

    assert {each for each in key_names(client) if "group:main" in each} == {"group:main"}


@pytest.mark.parametrize("head", ["running", "ready"])
def test_one_lagging_key_keeps_only_its_own_messages(project, client, head):
    project.configure({"orders": {"ORDERING_KEY": ["key"], "HISTORY": 10, "OUTBOX": False}})
    slow, fast, ordered = Puppet("slow"), Puppet("fast"), {"ordered": True}
    ordered |= {"history": 10, "history_ttl": HOUR_MS}
    ids = [publish("orders", {"key": "slow"})]
    assert slow.take(1, **ordered) == [1]
    for _ in range(5):
        ids.append(publish("orders", {"key": "slow"}))
        publish_many("orders", [{"key": n} for n in range(100)])
        fast.exchange(done=fast.take(200, **ordered), **ordered)
    if head == "ready":
        slow.exchange(leaving=True)

    assert 10 <= trim() <= 16  # The six that are unfinished don't count as history.

    slow.exchange(leaving=True)
    assert counts(project.status()) == (6, 0, 0, 0)
    assert fast.finish_all() == ids
    assert "group:main:copies" not in key_names(client)
