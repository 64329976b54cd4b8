"""Every documented call passes the strict type checkers, and wrong ones don't."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.example import ROOT

USES = """
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, assert_type
from uuid import uuid4

from django.dispatch import receiver

from reliable_pubsub import (
    BacklogFull, Message, Outgoing, Pause, PublishUncertain, Reject, Retry, acancel, apublish,
    apublish_many, cancel, publish, publish_many, recover_lost_messages,
)
from reliable_pubsub.signals import batch_received, message_dead, message_received
from reliable_pubsub.testing import capture_published, deliver, drain


@dataclass
class Paid:
    order_id: int


@receiver(message_received, sender=Paid, group="search")
def invoice(message: Message[Paid], **kwargs: Any) -> None:
    assert_type(message.data.order_id, int)
    assert_type(message.headers, dict[str, str])
    message.data.total  # wrong
    if message.attempt > 1:
        raise Reject("no")
    raise Retry(after=1.5) if message.id else Pause(timedelta(seconds=1))


def index(messages: list[Message[Paid]], **kwargs: Any) -> None: ...


def untyped(message: Message, **kwargs: Any) -> None:
    assert_type(message.data, Any)


batch_received.connect(index, sender="orders", group="search", size=500, wait=1)
message_received.connect(untyped, sender="orders")
message_dead.connect(untyped)

try:
    assert_type(publish("orders", Paid(1), id=1001, headers={"a": "b"}), str)
except PublishUncertain as error:
    publish("orders", {}, id=error.id)
except BacklogFull as error:
    assert_type(error.group, str | None)
publish("orders", {}, id=uuid4(), delay=timedelta(minutes=30))
publish("orders", {}, at=datetime.now(UTC))
publish("orders", {}, id=1.5)  # wrong
assert_type(publish_many("orders", [{}, Outgoing({}, id=1, delay=0.5)]), list[str])
assert_type(cancel("orders", 1001), bool)
assert_type(recover_lost_messages("orders"), int)


async def view() -> None:
    assert_type(await apublish("orders", {}, id=1001, delay=60), str)
    assert_type(await apublish_many("orders", [{}]), list[str])
    assert_type(await acancel("orders", "a"), bool)


with capture_published() as published:
    assert_type(published[0].id, str)
assert_type(deliver("orders", Paid(1), id=1001, attempt=2).attempt, int)
assert_type(drain("orders", advance=timedelta(hours=1))[0].channel, str)
"""


def mypy(directory):
    command = ["mypy", "--strict", "--follow-imports=silent", "--python-executable", sys.executable]
    output = run([*command, "uses.py"], directory)
    return [(int(n), text) for n, text in re.findall(r"uses.py:(\d+): error: (.*)", output)]


def pyright(directory):
    config = {"strict": ["uses.py"], "include": ["uses.py"], "extraPaths": [str(ROOT)]}
    (directory / "pyrightconfig.json").write_text(json.dumps(config))
    output = run(["pyright", "--outputjson", "--pythonpath", sys.executable], directory)
    found = json.loads(output[output.index("{") :])["generalDiagnostics"]
    return [(each["range"]["start"]["line"] + 1, each["message"]) for each in found]


def run(command, directory):
    (directory / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT}\n")
    arguments = [sys.executable, "-m", *command]
    return subprocess.run(arguments, cwd=directory, capture_output=True, text=True).stdout


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_only_the_wrong_lines_are_refused(checker, tmp_path):
    (tmp_path / "uses.py").write_text(USES)

    found = checker(tmp_path)

    wrong = {n for n, line in enumerate(USES.split("\n"), 1) if line.endswith("# wrong")}
    assert {line for line, _ in found} == wrong, found
