"""Tasks as those on call see them: dead letters, outages, results' expiry, and names."""

import io
import re
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from reliable_pubsub import publish, recover_lost_messages
from reliable_pubsub.conf import get_config
from reliable_pubsub.operations.status import status
from tests.support.admin import DASHBOARD, dead_url, text_of
from tests.support.health import problems
from tests.support.in_process import dead_letters
from tests.support.marks import on_every_topology
from tests.tasks import samples
from tests.tasks.library import TaskResultDoesNotExist
from tests.tasks.samples import calls, echo, fail, succeed_on
from tools.testbed.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True)

CHANNEL = "tasks:main:default"
POSITIONS = f"pubsub:v1:{{{CHANNEL}}}:positions"


def pubsub(*args):
    output = io.StringIO()
    call_command("pubsub", *args, stdout=output, stderr=output)
    return output.getvalue()


def status_of(result):
    result.refresh()
    return result.status


@on_every_topology
def test_a_replay_updates_the_result(on_redis):
    result = succeed_on.enqueue(2)
    on_redis.run()
    assert status_of(result) == "FAILED"
    pubsub("dead", "replay", CHANNEL, result.id)
    assert (status_of(result), result.finished_at) == ("READY", None)
    on_redis.run()
    assert (status_of(result), result.attempts) == ("SUCCESSFUL", 2)
    assert result.return_value == ["ValueError"]


def test_results_expire_but_not_while_their_task_is_a_dead_letter(on_redis, client):
    on_redis.configure(HISTORY=0)
    done, dead, discarded = echo.enqueue(), fail.enqueue(), fail.enqueue()
    on_redis.run()
    pubsub("dead", "discard", CHANNEL, discarded.id, "--no-input")
    assert status_of(discarded) == "FAILED"
    assert "in fail" in discarded.errors[0].traceback

    keys = client.keys("*:result:*")
    assert [round(client.ttl(each), -2) for each in keys] == [86400] * 3
    client.delete(*keys)
    recover_lost_messages()  # It trims the stream.
    assert client.hkeys(POSITIONS) == [dead.id.encode()]
    assert status_of(dead) == "FAILED"
    assert "in fail" in dead.errors[0].traceback
    for each in (done, discarded):
        with pytest.raises(TaskResultDoesNotExist):
            each.refresh()


def test_a_task_that_always_fails_is_called_once_for_each_message(on_redis):
    results = [fail.enqueue(str(n)) for n in range(30)]
    on_redis.run()
    assert calls == [str(n) for n in range(30)]
    assert {status_of(each) for each in results} == {"FAILED"}
    assert {each.report.receiver for each in dead_letters(CHANNEL)} == {fail.module_path}


def test_one_broken_task_is_no_outage_of_the_others(on_redis):
    on_redis.configure(MAX_ATTEMPTS=5, RETRY_DELAY=3600)
    for _ in range(12):
        fail.enqueue()
    others = [echo.enqueue(n) for n in range(50)]
    on_redis.run()
    assert {status_of(each) for each in others} == {"SUCCESSFUL"}
    [row] = status(CHANNEL)
    assert (row.retrying, row.dead) == (12, 0)
    shown = pubsub("status", CHANNEL)
    assert fail.module_path in shown and echo.module_path not in shown


def test_the_commands_and_the_admin_name_a_failed_task(on_redis, admin_client):
    result = fail.enqueue()
    on_redis.run()
    assert fail.module_path in pubsub("dead", "show", CHANNEL, result.id)
    assert fail.module_path in pubsub("dead", "list", CHANNEL)
    assert re.search(rf"{fail.module_path} +default +0 +1\n", pubsub("status"))
    assert re.search(rf"{fail.module_path} ?default ?0 ?1", text_of(admin_client.get(DASHBOARD)))
    assert fail.module_path in text_of(admin_client.get(dead_url(channel=CHANNEL)))
    echo.enqueue()
    waiting = admin_client.get(f"{DASHBOARD}waiting/", {"channel": CHANNEL, "group": "main"})
    assert echo.module_path in text_of(waiting)


def test_pause_pauses_the_queue_at_no_cost_in_attempts(on_redis):
    result = samples.pause_once.enqueue()
    wait_for(lambda: on_redis.run() and status_of(result) == "SUCCESSFUL")
    assert (calls, result.attempts) == (["called"] * 2, 1)


def test_a_rate_limit_holds_tasks_back(on_redis):
    on_redis.configure(RATE_LIMIT="2/s")
    first, _, third = results = [echo.enqueue() for _ in range(3)]
    on_redis.run()
    assert {status_of(each) for each in results} == {"SUCCESSFUL"}
    assert third.started_at - first.started_at >= timedelta(seconds=0.9)


def test_a_timer_in_redis_keeps_its_result_as_it_falls_due(on_redis):
    on_redis.configure(OUTBOX=False, MAX_ATTEMPTS=2, RETRY_DELAY=3600)
    result = fail.using(run_after=timezone.now() + timedelta(seconds=0.2)).enqueue()
    assert status_of(result) == "READY"
    wait_for(lambda: on_redis.run() and calls)
    assert (status_of(result), result.attempts) == ("READY", 1)


def test_a_body_that_is_no_task_is_a_dead_letter(on_redis):
    id = publish(CHANNEL, {"task": echo.module_path, "args": "none"})
    on_redis.run()
    assert ([each.id for each in dead_letters(CHANNEL)], calls) == ([id], [])
    with pytest.raises(TaskResultDoesNotExist, match="is not a task"):
        echo.get_result(id)


def test_health_fails_while_a_removed_queue_has_tasks(on_redis):
    on_redis.configure(["default", "mail", "unused"])
    fail.using(queue_name="mail").enqueue()
    on_redis.run()
    on_redis.configure(["default", "mail"])
    echo.using(queue_name="mail", priority=1).enqueue()

    def troubles():
        return [each for each in problems() if "TASKS" in each]

    assert troubles() == []
    on_redis.configure(["default"])
    [trouble] = troubles()
    assert trouble.startswith("tasks:main:mail:high: TASKS no longer has this queue")
    assert "1 task" in trouble

    on_redis.configure(["default", "mail"])
    on_redis.run()
    on_redis.configure(["default"])
    assert troubles() == []


def test_another_group_on_the_same_redis_sees_neither_tasks_nor_results(on_redis, project):
    result = echo.enqueue("main's")
    project.configure(GROUP="other")
    echo.enqueue("other's")
    on_redis.run()
    assert not any(":main:" in each for each in get_config().channels)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()
    assert calls == ["other's"]
    project.configure()
    on_redis.run()
    assert calls == ["other's", "main's"]


def test_a_command_that_is_given_a_queues_name_names_its_channels(on_redis):
    channels = "'tasks:main:mail:high', 'tasks:main:mail', 'tasks:main:mail:low'"
    with pytest.raises(CommandError, match=f"a queue of tasks, whose channels are {channels}.$"):
        pubsub("dead", "list", "mail")
