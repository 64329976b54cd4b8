"""uWSGI forks its workers in C, so that none of Python's hooks for a fork runs."""

import signal

import pytest

from tests.support.shop import on_postgres, stored_ids
from tools.testbed.waiting import wait_for

IN_A_WORKER = """
import ctypes, traceback
from django.db import connections, transaction

def is_asleep(thread):
    try:
        return (thread / "stat").read_text().rpartition(") ")[2][0] == "S"
    except OSError:
        return False

def wait_until_other_threads_sleep():
    # Python itself hangs after a fork in C, if another thread was just then asking for the GIL.
    own, calm = str(threading.get_native_id()), 0
    while calm < 3:
        time.sleep(0.01)
        others = [each for each in Path("/proc/self/task").glob("*") if each.name != own]
        calm = calm + 1 if all(map(is_asleep, others)) else 0

def in_a_worker(work):
    connections.close_all()
    wait_until_other_threads_sleep()
    if pid := ctypes.PyDLL(None).fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(60)
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
"""

OUTAGE = """
def work():
    note(event="forked")
    wait_at("down")
    with transaction.atomic():
        publish("orders", 1, id="worker")
    note(event="committed")
    wait_at("end")

with transaction.atomic():
    publish("orders", 1, id="master")
in_a_worker(work)
"""

ASYNC = """
from asgiref.sync import async_to_sync

@async_to_sync
async def send(name):
    async with asyncio.timeout(10):
        await apublish("orders", 1, id=name)
        await apublish_many("orders", [Outgoing(1, f"{name} {n}") for n in (1, 2)])

send("master")
in_a_worker(lambda: send("worker"))
"""


@on_postgres  # The frozen master could hold the lock on the whole of an SQLite database.
@pytest.mark.own_redis
def test_a_worker_resends_after_an_outage_though_its_master_has_published(shop, project, redis):
    project.write("script.py", "from app.receivers import *\n" + IN_A_WORKER + OUTAGE)
    master = project.start("shell", "-c", "import script")
    project.wait_for_notes(1, "forked")
    master.send(signal.SIGSTOP)  # Or its own thread could send the worker's row.
    redis.stop()
    project.open_gate("down")
    project.wait_for_notes(1, "committed")

    redis.start()

    wait_for(lambda: "worker" in stored_ids(), 15, "the worker to resend")
    assert stored_ids().count("worker") == 1
    project.open_gate("end")
    master.send(signal.SIGCONT)
    assert master.wait_for_exit() == 0


def test_a_worker_publishes_from_coroutines_though_its_master_has(project):
    project.python(IN_A_WORKER + ASYNC)

    assert stored_ids() == ["master", "master 1", "master 2", "worker", "worker 1", "worker 2"]
