from contextlib import ExitStack

import pytest

from tests.support.in_process import burst
from tests.tasks import samples
from tests.tasks.library import BACKEND, signals


@pytest.fixture(autouse=True)
def no_earlier_calls():
    samples.calls.clear()


class Worker:
    """Runs tasks in the test's own process, from Redis or from the in-memory broker."""

    def __init__(self, settings, has_redis):
        self._settings, self.has_redis = settings, has_redis
        self.configure()

    def configure(self, queues=("default", "mail"), **options):
        self._settings.TASKS = {
            "default": {"BACKEND": BACKEND, "QUEUES": queues, "OPTIONS": options}
        }

    def run(self, *args):
        return burst(*args)


@pytest.fixture
def on_redis(project, settings):
    return Worker(settings, has_redis=True)


@pytest.fixture
def in_memory(settings):
    settings.RELIABLE_PUBSUB = {"GROUP": "main"}
    return Worker(settings, has_redis=False)


@pytest.fixture(params=["on_redis", "in_memory"])
def worker(request, transactional_db):
    return request.getfixturevalue(request.param)


@pytest.fixture
def heard():
    """The three signals, each as its name, its sender, and its result's id and status."""
    found = []
    with ExitStack() as stack:
        for name in ("task_enqueued", "task_started", "task_finished"):

            def note(sender, task_result, name=name, **kwargs):
                found.append((name, sender.__name__, task_result.id, task_result.status))

            getattr(signals, name).connect(note, weak=False)
            stack.callback(getattr(signals, name).disconnect, note)
        yield found
