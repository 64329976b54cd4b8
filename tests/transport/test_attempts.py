"""Client.attempt(): one try, with a moment for the caller between writing and reading."""

from time import monotonic

import pytest

from reliable_pubsub.exceptions import Unavailable
from reliable_pubsub.transport.client import get_client
from reliable_pubsub.transport.command import Command
from tests.support.marks import on_every_topology
from tools.testbed.ports import HOST, free_port
from tools.testbed.waiting import wait_for


@on_every_topology
def test_on_sent_runs_when_all_is_written_and_nothing_is_awaited(project, client):
    commands = [Command(key, ("INCR", f"{{{key}}}n")) for key in "abc"]
    commands += [Command(key, ("BLPOP", key, 0)) for key in "abc"]
    calls = []

    def on_sent():
        calls.append(wait_for(lambda: all(client.exists(f"{{{key}}}n") for key in "abc")))
        for key in "abc":
            client.rpush(key, "x")

    results = get_client().attempt(commands, on_sent=on_sent)

    assert results == [1, 1, 1, [b"a", b"x"], [b"b", b"x"], [b"c", b"x"]]
    assert calls == [True]


def test_the_time_of_on_sent_does_not_count(project):
    command = Command("a", ("EXISTS", "a"))
    get_client().call(command)
    deadline = monotonic() + 0.3

    def on_sent():
        wait_for(lambda: monotonic() > deadline)

    assert get_client().attempt([command], deadline, on_sent=on_sent) == [0]


def test_on_sent_runs_once_though_nothing_can_be_sent(project):
    project.configure(REDIS=f"redis://{HOST}:{free_port()}/0")
    calls = []

    [result] = get_client().attempt([Command("a", ("PING",))], on_sent=lambda: calls.append(1))

    assert (type(result), calls) == (Unavailable, [1])


@pytest.mark.own_redis("--requirepass", "secret")
def test_on_sent_runs_once_though_a_forgotten_login_makes_it_send_again(project, redis):
    project.configure(REDIS=redis.url.replace("//", "//:secret@"))
    get_client().call(Command("a", ("RESET",)))
    calls = []

    results = get_client().attempt([Command("a", ("INCR", "a"))], on_sent=lambda: calls.append(1))

    assert (results, calls) == ([1], [1])


def test_outside_a_cluster_there_is_no_shard(project):
    get_client().call(Command("a", ("PING",)))

    assert get_client().shard("a") is None
