"""`run_consumer --processes` and `--max-memory`, with real processes and signals."""

import argparse
import os
import re
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from django.core.management import CommandError, call_command

from reliable_pubsub import publish, publish_many
from reliable_pubsub.management.arguments import size
from tools.testbed.waiting import wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs prctl().")

# A message names what its receiver does, and then the gate that it waits at, if any.
RECEIVERS = """
import ctypes, subprocess
from reliable_pubsub.consumer import loop
from reliable_pubsub.consumer.supervising import hang_timer
from reliable_pubsub.consumer.supervising.processes import child

hang_timer.LEAST_MARGIN, child.STUCK_REPORTS = 0, 10
is_child, kept = "RELIABLE_PUBSUB_CHILD" in os.environ, []
if is_child and is_open("broken"):
    note(None, "tried")
    raise ImportError("a typo")

@receiver(message_received)
def handle(message, **kwargs):
    note(message, "started")
    action, _, gate = message.data.partition(" ")
    if action == "crash":
        os._exit(9)
    if action == "grow":
        kept.append(b"x" * 200 * 2**20)
    if action == "orphan":
        pid = subprocess.check_output("sleep 60 >&- & echo $!", shell=True)
        note(None, "orphan", orphan=int(pid))
    if action == "lock" and not is_open("unlocked"):
        ctypes.PyDLL(None).sleep(int(gate))  # It keeps the GIL.
    elif gate and action != "lock":
        wait_at(gate)
    note(message)
"""


@pytest.fixture(autouse=True)
def receivers(project):
    project.receivers(RECEIVERS)


def children(parent):
    return {each.pid for each in psutil.Process(parent.pid).children() if is_running(each.pid)}


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def start(project, data):
    """Publish a message, and return the id of the process that has started it."""
    before = len(project.notes("started"))
    publish("orders", data)
    return project.wait_for_notes(before + 1, "started")[before]["pid"]


def let_pass(seconds):
    """For what must not happen."""
    time.sleep(seconds)


def test_a_dead_childs_message_runs_again_within_a_second(project):
    project.configure(LEASE=60)
    parent = project.consumer("--processes", "2")
    assert len(project.status().consumers) == 2
    victim = start(project, "wait go")

    killed_at = time.time()
    os.kill(victim, signal.SIGKILL)

    assert project.wait_for_notes(2, "started")[1]["time"] - killed_at < 1
    wait_for(lambda: len(children(parent)) == len(project.status().consumers) == 2)
    assert f"Process {victim} was ended by signal 9" in parent.output
    assert parent.output.count("Ready") == parent.output.count("Group: main") == 1


def test_a_poison_message_becomes_a_dead_letter_and_the_others_run(project):
    project.configure(LEASE=60)
    publish_many("orders", ["crash", *["fine"] * 20])

    parent = project.consumer("--processes", "2")

    assert project.wait_until_settled().dead == 1
    assert len(project.counts()) == 20
    assert max(map(float, ["0", *re.findall(r"starts in ([\d.]+) s", parent.output)])) <= 0.4


def test_a_child_that_cannot_start_is_tried_ever_more_slowly(project):
    alive = project.directory / "alive"
    parent = project.consumer("--processes", "1", "--liveness-file", str(alive))
    first = alive.stat().st_mtime
    wait_for(lambda: alive.stat().st_mtime > first)
    project.open_gate("broken")

    os.kill(*children(parent), signal.SIGKILL)

    project.wait_for_notes(1, "tried")
    last = alive.stat().st_mtime
    parent.wait_for_output("Another starts in 0.4 s")
    assert alive.stat().st_mtime == last
    (project.directory / "gate-broken").unlink()
    start(project, "fine")


def test_a_frozen_child_is_replaced_but_not_if_its_parent_was_frozen_too(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.5}}, LEASE=1)
    parent = project.consumer("--processes", "1")
    [child] = children(parent)

    os.killpg(parent.pid, signal.SIGSTOP)
    let_pass(2)
    os.kill(parent.pid, signal.SIGCONT)  # So that it sees the silence.
    let_pass(0.1)
    os.kill(child, signal.SIGCONT)
    let_pass(1.2)  # Past LEASE. The parent also hears from it, so the silence starts anew.
    assert start(project, "fine") == child

    os.kill(child, signal.SIGSTOP)
    parent.wait_for_output("frozen for longer than LEASE")
    assert start(project, "fine") != child
    assert not is_running(child)


def test_a_receiver_may_keep_the_gil_until_its_time_out_and_no_longer(project):
    project.configure({"orders": {"HANDLER_TIMEOUT": 1.5}}, LEASE=0.5)
    parent = project.consumer("--processes", "1")
    child = start(project, "lock 1")
    project.wait_until_settled()

    assert start(project, "lock 600") == child
    parent.wait_for_output("has not answered")
    project.open_gate("unlocked")

    assert project.wait_for_notes(2)[1]["pid"] != child
    assert re.search(r'receivers.py", line \d+ in handle', parent.output)


def test_a_child_with_a_stuck_loop_is_replaced(project, client):
    project.configure({"orders": {"PLAIN_PUBSUB": True, "ID": "content"}})
    observer = """
loop.STUCK_AFTER = 1.2

@receiver(messages_recovered)
def observe(**kwargs):
    wait_at("never")
"""
    project.receivers(RECEIVERS + observer)
    client.rpush("msg_backup:orders", '"fine"')
    parent = project.consumer("--processes", "1", "--grace", "0.2")

    parent.wait_for_output("has a loop that is stuck")

    parent.wait_for_output("Another starts")
    assert "in observe" in parent.output


@pytest.mark.own_redis
def test_a_hung_redis_costs_no_child_and_does_not_hold_the_parent_up(project, redis):
    project.configure({"orders": {"HANDLER_TIMEOUT": 0.5}}, LEASE=1)
    parent = project.consumer("--processes", "2", "--grace", "0")
    victim, other = children(parent)
    redis.freeze()

    os.kill(victim, signal.SIGKILL)

    wait_for(lambda: len(children(parent) - {victim}) == 2, 1.5)
    let_pass(2)
    assert other in children(parent)
    assert parent.output.count("Another starts") == 1


def test_a_child_that_outgrows_the_limit_finishes_its_messages_first(project):
    parent = project.consumer("--max-memory", "200M", "--grace", "0", "--concurrency", "2")
    child = start(project, "grow go")
    parent.wait_for_output("past --max-memory")
    publish("orders", "fine")
    let_pass(0.5)

    project.open_gate("go")

    first, second = project.wait_for_notes(2)
    assert (first["data"], first["pid"]) == ("grow go", child)
    assert second["pid"] != child
    assert len(project.notes("started")) == 2


def test_a_stop_gives_an_outgrown_child_only_the_grace_period(project):
    parent = project.consumer("--max-memory", "200M", "--grace", "0.2")
    start(project, "grow never")
    parent.wait_for_output("past --max-memory")

    parent.send(signal.SIGTERM)

    assert parent.wait_for_exit() == 0
    assert "did not finish within the grace period" in parent.output
    assert project.status().in_flight == 0


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["term", "^C"],
)
def test_a_stop_lets_the_running_message_finish(project, kill, number):
    parent = project.consumer("--processes", "2")
    child = start(project, "wait go")

    kill(parent.pid, number)

    wait_for(lambda: children(parent) == {child})
    project.open_gate("go")
    assert parent.wait_for_exit() == 0
    assert (project.status().finished, project.status().consumers) == (1, [])
    assert parent.output.count("Stopping") == 1
    assert "Traceback" not in parent.output and "ERROR" not in parent.output


def test_a_ctrl_c_while_children_load_is_quiet(project):
    project.receivers(RECEIVERS + "if is_child: note(None, 'loading'); wait_at('never')")
    parent = project.start("run_consumer", "--processes", "1")
    project.wait_for_notes(1, "loading")

    os.killpg(parent.pid, signal.SIGINT)

    assert parent.wait_for_exit() == 0
    assert "Traceback" not in parent.output


def test_a_second_signal_ends_all_at_once(project):
    parent = project.consumer("--processes", "1")
    child = start(project, "wait never")
    parent.send(signal.SIGTERM)
    parent.wait_for_output("Stopping")

    parent.send(signal.SIGINT)

    assert parent.wait_for_exit(5) == 128 + signal.SIGINT
    assert not is_running(child)


def test_a_child_that_cannot_hear_a_stop_is_killed_after_the_grace_period(project):
    parent = project.consumer("--processes", "1", "--grace", "0.1")
    start(project, "lock 600")

    parent.send(signal.SIGTERM)

    assert parent.wait_for_exit(5) == 0
    assert project.status().consumers == []


@on_linux
def test_not_even_a_hung_child_outlives_a_killed_parent(project):
    parent = project.consumer("--processes", "1")
    child = start(project, "lock 20")

    parent.send(signal.SIGKILL)

    wait_for(lambda: not is_running(child), 2)


def test_a_child_notices_a_dead_parent_where_the_kernel_does_not_tell(project):
    untie = "if sys.platform == 'linux': ctypes.CDLL(None).prctl(1, ctypes.c_ulong(0))"
    project.receivers(RECEIVERS + untie)
    parent = project.consumer("--processes", "1")
    [child] = children(parent)

    parent.send(signal.SIGKILL)

    wait_for(lambda: not is_running(child), 2)


@on_linux
def test_orphans_are_reaped(project):
    adopt_as_pid_1_does = "if not is_child: ctypes.CDLL(None).prctl(36, ctypes.c_ulong(1))"
    project.receivers(RECEIVERS + adopt_as_pid_1_does)
    parent = project.consumer("--processes", "1")
    publish("orders", "orphan")
    orphan = project.wait_for_notes(1, "orphan")[0]["orphan"]
    assert orphan in children(parent)

    os.kill(orphan, signal.SIGKILL)

    wait_for(lambda: not psutil.pid_exists(orphan), 5)


def test_a_burst_replaces_an_outgrown_child_and_ends_with_the_messages(project):
    publish_many("orders", ["grow", "fine"])
    project.receivers(RECEIVERS + "    time.sleep(0.3)")

    project.burst("--max-memory", "200M")

    assert len({each["pid"] for each in project.notes()}) == 2


def test_a_crash_fails_a_burst(project):
    publish("orders", "crash")

    assert "exited with code 9" in project.burst("--processes", "1", code=1).stderr


@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        ("memory", "--max-memory is 5.0 MiB, but a consumer takes"),
        ("database", "DB index is out of range"),
        ("code", "exited with code 1 before it was ready"),
    ],
)
def test_a_wrong_set_up_ends_the_parent_with_one_error(project, redis, mistake, expected):
    if mistake == "database":
        project.configure(REDIS=f"redis://{redis.host}:{redis.port}/99")
    if mistake == "code":
        project.open_gate("broken")
    limit = "5M" if mistake == "memory" else "1G"

    result = project.manage("run_consumer", "--processes", "2", "--max-memory", limit, code=1)

    assert result.stderr.count(expected) == 1
    assert "Ready" not in result.stdout and "Another starts" not in result.stderr


def test_children_get_what_manage_py_sets_up_and_the_threads_of_the_project(project):
    script = """
        import os, sys, threading
        from django.core.management import execute_from_command_line
        sys.sender = threading.Thread(target=threading.Event().wait, daemon=True)
        sys.sender.start()
        os.chdir("app")
        execute_from_command_line()
    """
    project.write("manage.py", script)
    project.receivers("""
        @receiver(message_received)
        def handle(message, **kwargs):
            note(message, has_thread=sys.sender.is_alive(), path=os.environ["PYTHONPATH"])
    """)
    publish("orders", 1)

    project.run(sys.executable, "manage.py", "run_consumer", "--burst", "--processes", "1")

    [note] = project.notes()
    assert note["has_thread"] and len(note["path"].split(os.pathsep)) == 2


def test_call_command_does_not_run_its_caller_again_nor_lose_a_receiver(project):
    publish("orders", "fine")

    result = project.python(
        """
        from django.core.management import call_command
        note(None, "caller")
        call_command("run_consumer", "orders", burst=True, processes=1, max_memory="1GB")
        publish("orders", "fine")
        message_received.connect(lambda **kwargs: None, weak=False)
        call_command("run_consumer", burst=True, processes=1)
        """,
        code=1,
    )

    assert len(project.notes("caller")) == len(project.notes()) == 1
    assert "doesn't get the same receivers" in result.stderr


@pytest.mark.parametrize(
    ("args", "expected"),
    [(["--processes=2", "--reload"], "runs one process"), (["--processes=2"], "used in tests")],
)
def test_what_cannot_work_is_refused(args, expected):
    with pytest.raises(CommandError, match=expected):
        call_command("run_consumer", *args)


def test_sizes_are_read_as_people_type_them():
    for text in ("512M", "512m", "512MB", " 512 MiB", "512Mi", "0.5G", ".5gb", str(2**29)):
        assert size(text) == 2**29
    for text in ("", "0", "-1G", "1,5G", "1e9", "lots", "5iB", "9" * 400):
        with pytest.raises(argparse.ArgumentTypeError, match="not a size"):
            size(text)
