import os
import re
import signal
import socket
import time

import pytest
from django.core.management import call_command

from reliable_pubsub import publish, publish_many
from reliable_pubsub.consumer.fetching.places import PREFETCH
from tests.support import scraping
from tests.support.project import GATED
from tools.testbed.ports import HOST, free_port
from tools.testbed.waiting import wait_for

OURS = ("orders", "main")
EVENTS = """
from dataclasses import make_dataclass
Placed, Paid = (make_dataclass(name, [("n", int)]) for name in ("Placed", "Paid"))
"""
LISTING_EVENTS = "RELIABLE_PUBSUB['CHANNELS']['orders']['EVENTS'] = ['kinds.Placed', 'kinds.Paid']"
COUNTING = """
from prometheus_client import Counter
own = Counter("own", "The project's own.")

@receiver(message_received)
def handle(message, **kwargs):
    if message.data == "hangs once" and message.attempt == 1:
        wait_at("never")
    own.inc()
    note(message)
"""


def scrape(port):
    """Return the samples by name, followed by their outcome or reason."""
    samples = {}
    for name, labels, value in scraping.samples(port):
        if name.startswith("pubsub_") and not {"le", "kind"} & set(labels):
            assert (labels.pop("channel", "orders"), labels.pop("group", "main")) == OURS
            samples[" ".join([name.removeprefix("pubsub_"), *labels.values()])] = value
    return samples


@pytest.mark.own_redis
def test_metrics_count_what_happened_and_outlast_redis(project, redis, client):
    options = {"PLAIN_PUBSUB": True, "FORMAT": "text", "ID": "content", "RETRY_DELAY": 0}
    project.configure({"orders": options})
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data == "bad":
                raise Reject()
            if message.data == "flaky" and message.attempt < 3:
                raise ValueError
            if message.data == "slow":
                time.sleep(0.05)
            if message.data == "stuck":
                note(message)
                wait_at("never")
    """)
    client.rpush("msg_backup:orders", "one", "two")
    publish_many("orders", ["bad", "flaky", "slow", "slow"])
    port = free_port()
    consumer = project.consumer("--metrics-port", str(port))
    wait_for(lambda: project.status().finished == 4 and project.status().dead)
    publish("orders", "stuck")
    project.wait_for_notes(1)
    noted_at = time.monotonic()
    wait_for(lambda: time.monotonic() > noted_at + 2 * PREFETCH)  # By now it counts as slow.
    publish_many("orders", ["x", "y"])
    # It is "startup", unless the machine stalled the consumer.
    reason = wait_for(lambda: re.search(r"Recovered 2 .*\((\w+)\)", consumer.output))[1]

    samples = wait_for(lambda: (found := scrape(port))[f"recovered_total {reason}"] and found)

    assert f"http://127.0.0.1:{port}/metrics" in consumer.output
    expected = {
        "messages_total handled": 4,
        "messages_total failed": 3,
        "messages_total dead": 1,
        "handler_seconds_count": 7,
        "delay_seconds_count": 4,
        f"recovered_total {reason}": 2,
        "recovered_total reconnect": 0,
        "backlog": 2,
        "in_flight": 1,
        "retrying": 0,
        "dead": 1,
        "redis_up": 1,
    }
    assert {name: samples.get(name) for name in expected} == expected
    assert samples["duplicates_total"] >= 1  # The echoes of publish() count too.
    assert samples["delay_seconds_sum"] > samples["handler_seconds_sum"] >= 0.05

    redis.kill()
    samples = scrape(port)
    assert (samples["redis_up"], samples["messages_total handled"]) == (0, 4)
    assert "backlog" not in samples
    assert scraping.total(port, "pubsub_troubles", channel="", group="", kind="redis") == 1


def serve(project, *args):
    port = free_port()
    return project.consumer("--metrics-port", str(port), *args), port


def outcomes(port, **labels):
    return {
        found["outcome"]: value
        for name, found, value in scraping.samples(port)
        if name == "pubsub_messages_total" and value and labels.items() <= found.items()
    }


def test_each_group_has_its_outcomes_and_gauges(project):
    project.write("kinds.py", EVENTS)
    project.configure(extra=LISTING_EVENTS)
    project.receivers("""
        from kinds import Paid
        paused = []

        @receiver(message_received, sender=Paid)
        def invoice(message, **kwargs):
            if not paused:
                paused.append(True)
                raise Pause(after=0.05)

        @receiver(batch_received, sender="orders", group="search")
        def index(messages, **kwargs):
            pass
    """)
    _, port = serve(project)
    assert scraping.total(port, "pubsub_messages_total", group="main.search", outcome="dead") == 0

    publish_many("orders", [{"type": "Paid", "n": 1}, {"type": "Placed", "n": 2}])
    publish("orders", {"type": "Paid", "n": "unreadable"})

    unreadable = {"failed": 1, "dead": 1}
    expected = {"handled": 1, "skipped": 1, "postponed": 1} | unreadable
    wait_for(lambda: outcomes(port, group="main") == expected)
    wait_for(lambda: outcomes(port, group="main.search") == {"handled": 2} | unreadable)
    assert scraping.total(port, "pubsub_dead", group="main.search") == 1
    assert scraping.total(port, "pubsub_delay_seconds_bucket", group="main", le="3600.0") == 1
    assert scraping.total(port, "pubsub_handler_seconds_bucket", group="main", le="+Inf") == 2


def test_a_time_out_counts_while_the_consumer_can_still_be_scraped(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.3}, "mail": {}})
    project.receivers(GATED)
    consumer, port = serve(project, "--concurrency", "2")
    publish("mail", 1)
    project.wait_for_notes(1, "started")
    publish("orders", 1)

    wait_for(lambda: outcomes(port) == {"failed": 1})

    assert scraping.total(port, "pubsub_handler_seconds_sum", channel="orders") >= 0.3
    assert consumer.exit_code is None


def test_children_are_summed_and_a_replacement_takes_nothing_back(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.3}})
    project.receivers(COUNTING)
    _, port = serve(project, "--processes", "2")
    publish_many("orders", ["fine"] * 40)
    wait_for(lambda: outcomes(port) == {"handled": 40})

    os.kill(project.notes()[0]["pid"], signal.SIGKILL)
    publish("orders", "hangs once")

    wait_for(lambda: outcomes(port) == {"handled": 41, "failed": 1})
    wait_for(lambda: scraping.total(port, "pubsub_replaced_total", reason="exit") == 2)
    assert scraping.total(port, "pubsub_handler_seconds_count") == 42
    assert scraping.total(port, "pubsub_backlog") == 0
    assert scraping.total(port, "own_total") is None  # Rather than a zero that looks true.


@pytest.mark.parametrize("args", [[], ["--processes", "2"]], ids=["alone", "multiprocess mode"])
def test_the_projects_own_metrics_are_served(project, args, monkeypatch, tmp_path):
    if args:
        monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    project.receivers(COUNTING)
    _, port = serve(project, *args)

    publish_many("orders", ["fine"] * 40)

    wait_for(lambda: outcomes(port) == {"handled": 40})
    assert scraping.total(port, "own_total") == 40


def test_troubles_are_those_of_health_and_a_hung_look_for_them_spoils_no_scrape(project):
    project.receivers("""
        from reliable_pubsub.operations import status
        from reliable_pubsub.telemetry import troubles

        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data == "hang the database":
                troubles.PATIENCE = 0.1
                status.databases.has_outbox = lambda alias: wait_at("never")
            note(message)
    """)
    _, port = serve(project)
    assert scraping.total(port, "pubsub_troubles") is None

    call_command("pubsub", "group", "add", "orders", "absent")
    publish("orders", 1)
    labels = {"channel": "orders", "group": "absent", "kind": "no_consumer"}
    assert scraping.total(port, "pubsub_troubles", **labels) == 1

    publish("orders", "hang the database")
    wait_for(lambda: outcomes(port) == {"handled": 2})
    assert scraping.total(port, "pubsub_troubles", kind="unknown") == 1


def test_a_port_in_use_is_explained(project):
    with socket.create_server((HOST, port := free_port())):
        result = project.burst("--metrics-port", str(port), code=1)
    assert f"Metrics can't be served on 127.0.0.1:{port}" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_missing_extra_is_explained(project):
    project.configure(extra="import sys; sys.modules['prometheus_client'] = None")
    assert (
        "needs prometheus-client"
        in project.burst("--metrics-port", str(free_port()), code=1).stderr
    )


def test_neither_extra_is_imported_unless_it_is_used(project):
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            if message.data == "first":
                publish("orders", "second")
            note(message, modules=[name.split(".")[0] for name in sys.modules])
    """)
    # Some versions of redis-py import OpenTelemetry themselves.
    project.configure(
        extra="""
        import sys, redis
        for name in [each for each in sys.modules if each.startswith("opentelemetry")]:
            del sys.modules[name]
        """
    )
    publish("orders", "first")

    project.burst()

    second = project.notes()[1]
    assert not {"opentelemetry", "prometheus_client"} & set(second["modules"])
    assert second["headers"] == {}
