"""
Shows how fast publishing and DB_LOG could be at best.

Each sketch makes the calls that a promise needs, and checks nothing. The yardstick, the sketch and
the app take turns in one process, so that the machine's moods cancel out.
"""

import io
import json
import os
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import django
import hiredis
import msgspec
import redis
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from reliable_pubsub import publish
from reliable_pubsub.broker.scripts import Script, channel_keys, steady_time
from reliable_pubsub.outbox.sweeping import background
from tools.benchmarks import rows
from tools.benchmarks.job import Job
from tools.benchmarks.workload import padded_fields
from tools.testbed.databases import Postgres
from tools.testbed.redis_servers import RedisServer

TURNS, CALLS_IN_A_TURN = 40, 200
DATA = {"n": 1, "key": 1, **padded_fields(Job.size)}
CHANNELS = {"plain": {}, "ordered": {"ORDERING_KEY": ["key"]}, "sketch": {}}
ADMIT = Script("admission/admit", despite_memory=False)

Call = Callable[[], object]


class Sketches:
    def __init__(self, client: redis.Redis, bare_socket: socket.socket) -> None:
        self._client, self._socket = client, bare_socket
        self._cursor = connection.cursor()
        self._cursor.execute("CREATE TABLE sketch (LIKE reliable_pubsub_outbox INCLUDING ALL)")
        self._cursor.execute(
            "CREATE TABLE log_sketch (LIKE reliable_pubsub_processedmessage INCLUDING ALL)"
        )
        self._keys = channel_keys("sketch")
        client.script_load(ADMIT.source)

    def xadd(self) -> None:
        self._client.xadd("bare", {"data": json.dumps(DATA)})

    def xadd_on_commit(self) -> None:
        transaction.on_commit(self.xadd)

    def script_on_a_bare_socket(self) -> None:
        arguments = {
            "messages": [{"id": os.urandom(16).hex(), "ttl": 120_000}],
            "max_backlog": 1_000_000,
            "dedup_ttl": 86_400_000,
            "steady_time": steady_time(),
        }
        command = ADMIT.command(self._keys, [msgspec.json.encode(DATA)], arguments)
        self._socket.sendall(hiredis.pack_command(command.args))
        if not (reply := self._socket.recv(4096)).startswith(b"$"):
            raise RuntimeError(f"The script has admitted nothing: {reply!r}")

    def select_and_xadd(self) -> None:
        self._cursor.execute(
            "SELECT receipt FROM sketch WHERE key_hash BETWEEN 1 AND 1 "
            "ORDER BY key_hash DESC, id DESC LIMIT 4"
        )
        self._cursor.fetchall()
        self.xadd()

    def insert_and_xadd_on_commit(self) -> None:
        name = os.urandom(16).hex()
        self._cursor.execute(
            "INSERT INTO sketch (channel, message_id, body, receipt, extras) "
            "VALUES (%s, %s, %s, %s, %s)",
            ["plain", name, json.dumps(DATA).encode(), name, b"{}"],
        )
        self.xadd_on_commit()

    def insert_into_log(self) -> None:
        name = os.urandom(16).hex()
        self._cursor.execute(
            'INSERT INTO log_sketch (channel, "group", message_id, published_at, processed_at, '
            "attempt, digest, latest) VALUES ('plain', 'bench', %s, now(), now(), 1, %s, true)",
            [name, name],
        )


def in_a_transaction(call: Call, times: int) -> None:
    with transaction.atomic():
        rows.write_row(1)
        for _ in range(times):
            call()


def compare(title: str, per_transaction: int, yardstick: Call, *others: Call) -> None:
    """Print the others' rates, each as the median of its ratios to the yardstick's."""

    def seconds(call: Call) -> float:
        step = partial(in_a_transaction, call, per_transaction) if per_transaction else call
        began = time.perf_counter()
        for _ in range(CALLS_IN_A_TURN // max(per_transaction, 1)):
            step()
        return time.perf_counter() - began

    ratios = []
    for _ in range(TURNS):
        bare = seconds(yardstick)
        ratios.append([bare / seconds(each) for each in others])
    medians = [f"{statistics.median(each):.2f}" for each in zip(*ratios, strict=True)]
    print(f"| {title} | {' | '.join(medians)} |")


def main() -> None:
    with RedisServer() as server, Postgres("-c", "fsync=on") as postgres:
        settings.configure(
            INSTALLED_APPS=["reliable_pubsub"],
            DATABASES={"default": postgres.create_database("bench")},
            RELIABLE_PUBSUB={
                "REDIS": server.url,
                "CHANNELS": CHANNELS,
            },
        )
        django.setup()
        call_command("migrate", verbosity=0)
        for name in CHANNELS:
            call_command("pubsub", "group", "add", name, "bench", stdout=io.StringIO())
        connection.cursor().execute(rows.CREATE_TABLE)
        client = redis.Redis.from_url(server.url, protocol=2)
        with closing(socket.create_connection(("127.0.0.1", server.port))) as bare_socket:
            compare_all(Sketches(client, bare_socket))
        background.stop(0)


def compare_all(sketches: Sketches) -> None:
    plain, ordered = partial(publish, "plain", DATA), partial(publish, "ordered", DATA)
    print("| Rate, as a ratio to the yardstick | Sketch | Ours |\n|---|--:|--:|")
    compare("publish()", 0, sketches.xadd, sketches.script_on_a_bare_socket, plain)
    compare("Ordered publish()", 0, sketches.xadd, sketches.select_and_xadd, ordered)
    for count in (1, 200):
        title = f"A transaction with {count} publish()"
        compare(title, count, sketches.xadd_on_commit, sketches.insert_and_xadd_on_commit, plain)
    compare("A transaction under DB_LOG", 1, lambda: None, sketches.insert_into_log)
