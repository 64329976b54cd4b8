"""aenqueue() stays on the event loop, unless the database or the project's code has a part."""

import asyncio
import logging
import threading
from datetime import timedelta
from unittest import mock

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.db import transaction
from django.utils import timezone

from reliable_pubsub.tasks import TaskBackend
from tests.support.in_process import connected
from tests.tasks.library import InvalidTask, signals, task_backends
from tests.tasks.samples import add, calls, echo

pytestmark = pytest.mark.django_db(transaction=True)


class Doubling(TaskBackend):
    def enqueue(self, task, args, kwargs):
        return super().enqueue(task, [2 * each for each in args], kwargs)


class Guarded(TaskBackend):
    def validate_task(self, task):
        if Group.objects.exists():
            raise InvalidTask("closed")
        super().validate_task(task)


def test_it_does_not_wait_for_the_orms_thread(on_redis):
    async def enqueue_while_that_is_busy():
        may_end = threading.Event()
        busy = asyncio.ensure_future(sync_to_async(may_end.wait)())
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(add.aenqueue(1, b=2), 10)
        finally:
            may_end.set()
            await busy

    result = async_to_sync(enqueue_while_that_is_busy)()
    assert add.get_result(result.id) == result
    on_redis.run()
    assert calls == [(1, 2)]


def test_it_joins_a_transaction_and_keeps_a_delay(worker):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        async_to_sync(echo.aenqueue)("undone")
        raise ZeroDivisionError
    later = echo.using(run_after=timezone.now() + timedelta(hours=1))
    result = async_to_sync(later.aenqueue)("later")
    worker.run()
    assert (calls, echo.get_result(result.id).status) == ([], "READY")


def test_a_receiver_of_the_signal_can_use_the_orm(on_redis):
    def note(task_result, **kwargs):
        Group.objects.create(name=task_result.id)

    with connected(note, signals.task_enqueued):
        result = async_to_sync(echo.aenqueue)()
    assert Group.objects.get().name == result.id


def test_a_handler_of_djangos_log_can_use_the_orm(on_redis, caplog, monkeypatch):
    handler = logging.Handler()
    handler.emit = lambda record: Group.objects.create(name=record.getMessage())
    monkeypatch.setattr(signals.logger, "handlers", [handler])
    with caplog.at_level(logging.DEBUG, signals.logger.name):
        result = async_to_sync(echo.aenqueue)()
    assert result.id in Group.objects.get().name


def test_it_goes_through_a_subclasss_enqueue(on_redis, settings):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.Doubling"}}
    async_to_sync(echo.aenqueue)(21)
    on_redis.run()
    assert calls == [42]


def test_a_subclass_validates_each_call_and_can_use_the_orm(on_redis, settings):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.Guarded"}}
    async_to_sync(echo.aenqueue)()
    echo.enqueue()
    Group.objects.create()
    with pytest.raises(InvalidTask, match="closed"):
        echo.enqueue()


@pytest.mark.parametrize("on_class", [True, False])
def test_it_goes_through_a_patched_enqueue(on_redis, on_class):
    backend = task_backends["default"]
    with mock.patch.object(TaskBackend if on_class else backend, "enqueue") as patched:
        assert async_to_sync(backend.aenqueue)(echo, [], {}) is patched.return_value


def test_a_receiver_can_be_connected_while_redis_is_awaited(on_redis):
    heard = []

    async def note(task_result, **kwargs):
        heard.append(task_result)

    async def connect_meanwhile():
        enqueuing = asyncio.ensure_future(echo.aenqueue())
        await asyncio.sleep(0)
        with connected(note, signals.task_enqueued):
            return await enqueuing

    assert [async_to_sync(connect_meanwhile)()] == heard
