"""Each private name of another library still does what we rely on, and no other file uses one."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import redis as redis_py
from asgiref.sync import async_to_sync, sync_to_async
from django.db import OperationalError, connection, connections, transaction
from django.test import utils
from django.test.utils import CaptureQueriesContext
from django.utils.functional import SimpleLazyObject, lazy

import reliable_pubsub
from reliable_pubsub.runtime import private
from tests.support.shop import end_sessions, on_postgres, threads


def test_no_other_module_uses_a_private_name_of_a_library():
    of_python = {"_exit", "_current_frames", "_actions", "_SubParsersAction", "_replace", "_fields"}
    documented_by_django = {"_meta", "_base_manager"}
    our_own = {"_add", "_by_name", "_triggers"}
    allowed = of_python | documented_by_django | our_own
    undocumented = r"run_on_commit|run_and_clear_commit_hooks|atomic_blocks|health_check_done"
    undocumented += r"|threadlocal|loop_thread_\w+"
    found = {
        (path.name, name)
        for path in Path(reliable_pubsub.__file__).parent.rglob("*.py")
        for name in re.findall(rf"(?<!self)\.(_[a-zA-Z]\w*|{undocumented})", path.read_text())
        if name not in allowed
    }
    assert {file for file, _ in found} == {"private.py"}


def test_a_signal_lists_its_receivers():
    def blocking(**kwargs):
        return "called"

    async def suspending(**kwargs): ...

    class Lowering(private.ListedSignal):
        def same_sender(self, sender):
            return str if sender is bytes else sender

    signal = Lowering()
    signal.connect(suspending, weak=False)
    signal.connect(blocking, str, weak=False, dispatch_uid="named")

    assert signal.sync_and_async(bytes) == ([blocking], [suspending])
    assert private.receivers_of(signal, str) == [blocking, suspending]
    assert (blocking, "called") in signal.send(bytes)


def test_a_connection_is_found_only_on_the_thread_that_made_it():
    assert connections["default"] is private.made_connection("default")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(private.made_connection, "default").result() is None


def test_atomic_commits_through_the_wrapper_before_any_callback(transactional_db, monkeypatch):
    calls, own = [], connections["default"]
    monkeypatch.setattr(own, "commit", own.commit)
    private.around_commit(own, lambda commit: calls.append(commit()))
    with transaction.atomic():
        transaction.on_commit(lambda: calls.append("callback"))
    assert calls == [None, "callback"]


def test_callbacks_of_a_kind_run_last_even_after_an_error(transactional_db):
    calls, own = [], connections.create_connection("default")
    private.run_callbacks_last(own, partial)
    private.run_callbacks_last(own, partial)
    with mock.patch.object(transaction, "get_connection", return_value=own):
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            transaction.on_commit(partial(calls.append, "last"))
            transaction.on_commit(lambda: calls.append("first"))
            transaction.on_commit(lambda: 1 / 0)
        with transaction.atomic():
            pass
    assert calls == ["first", "last"]


def test_the_commit_epoch_changes_with_each_commit_and_rollback(transactional_db):
    with transaction.atomic():
        first = private.commit_epoch(connection)
        with transaction.atomic():
            transaction.on_commit(lambda: None)
        assert private.commit_epoch(connection) is first
        with transaction.atomic():
            transaction.set_rollback(True)
        assert (second := private.commit_epoch(connection)) is not first
    with transaction.atomic():
        assert (third := private.commit_epoch(connection)) is not second
        transaction.set_rollback(True)
    with transaction.atomic():
        assert private.commit_epoch(connection) is not third


def test_sqlite_takes_a_default_transaction_mode(transactional_db, monkeypatch):
    monkeypatch.setattr(connections["default"], "transaction_mode", None)
    private.default_to_immediate(connections["default"])
    with CaptureQueriesContext(connection) as queries, transaction.atomic():
        pass
    assert queries[0]["sql"] == "BEGIN IMMEDIATE"


def test_open_blocks_tell_a_tests_from_its_codes(db):
    with (block := transaction.atomic()):
        assert private.open_blocks(connection, of_tests=False) == [block]
        assert len(private.open_blocks(connection)) == 2


def test_commit_callbacks_can_be_listed_and_wrapped(transactional_db):
    calls = []
    with transaction.atomic():
        transaction.on_commit(calls.clear)
        with transaction.atomic():
            transaction.on_commit(print)
            transaction.set_rollback(True)
        assert private.commit_callbacks(connection) == [calls.clear]
        assert private.count_commit_callbacks(connection) == 1
        assert private.has_commit_callback(connection, calls.clear, 0)
        assert not private.has_commit_callback(connection, print, 1)
        private.wrap_commit_callbacks(connection, lambda function: lambda: calls.append(function))
    assert calls == [calls.clear]


@on_postgres
def test_a_broken_connection_is_noted_and_can_be_checked_before_use(shop, server):
    def query():
        connection.cursor().execute("SELECT 1")

    with threads() as spawn:
        query()
        spawn(end_sessions, server).result()
        private.check_at_next_use(connection)
        query()
        assert (connection.errors_occurred, connection.autocommit) == (False, True)
        assert connection.close_at is not None and connection.queries_log.maxlen

        spawn(end_sessions, server).result()
        with pytest.raises(OperationalError):
            query()
        assert connection.errors_occurred


def test_the_test_environment_shows_only_while_it_is_set_up():
    assert private.saved_by_test_setup(utils) is not None
    utils.teardown_test_environment()
    try:
        assert private.saved_by_test_setup(utils) is None
    finally:
        utils.setup_test_environment()


def test_lazy_values_can_be_evaluated():
    assert type(private.wrapped(SimpleLazyObject(lambda: [1]))) is list
    assert type(private.evaluated(lazy(lambda: [1], list)())) is list
    assert type(private.evaluated(lazy(lambda: "a", str)())) is str


def test_asgiref_uses_our_loop_and_our_executor():
    async def get_loop():
        return asyncio.get_running_loop()

    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        asyncio.run_coroutine_threadsafe(get_loop(), loop).result()
        with private.async_to_sync_on(loop):
            assert async_to_sync(get_loop)() is loop
        assert async_to_sync(get_loop)() is not loop

        with ThreadPoolExecutor(1, "ours") as executor:
            private.send_orm_calls_to(executor, loop)
            call = sync_to_async(threading.current_thread)()
            assert asyncio.run_coroutine_threadsafe(call, loop).result().name.startswith("ours")
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_redis_py_gives_its_socket_and_names_the_host_where_we_replace_it(redis):
    plain = redis_py.Connection(host=redis.host, port=redis.port)
    plain.connect()
    assert private.socket_of(plain).getpeername() == (redis.host, redis.port)
    plain.disconnect()

    class Spy(redis_py.SSLConnection):
        def _wrap_socket_with_ssl(self, sock):
            raise LookupError(self.host, sock.getpeername()[0])

    with pytest.raises(LookupError) as raised:
        private.verifying("given.example", Spy)(host=redis.host, port=redis.port).connect()
    assert raised.value.args == ("given.example", redis.host)


def test_opentelemetry_keeps_its_provider_where_we_look(project):
    project.python("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from reliable_pubsub.runtime import private

        assert private.lacks_tracer_provider(trace)
        trace.set_tracer_provider(TracerProvider())
        assert not private.lacks_tracer_provider(trace)
    """)


def test_asgiref_lets_a_thread_adopt_anothers_locals():
    from contextvars import copy_context

    from asgiref.local import Local

    local, seen = Local(), []
    local.tenant = "acme"

    def adopt(context):
        private.adopt_context(context)
        seen.append(local.tenant)

    thread = threading.Thread(target=adopt, args=[copy_context()])
    thread.start()
    thread.join()

    assert seen == ["acme"]
