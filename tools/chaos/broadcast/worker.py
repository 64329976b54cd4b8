"""`python -m tools.chaos.broadcast.worker ROLE`. Each life goes on where the last one ended."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import django

from reliable_pubsub import Missed, PublishError, alisten, listen, publish
from tools.chaos.broadcast.settings import CHANNEL, CHAOS
from tools.chaos.journal import Journal, read_lives

GAP = 0.005


def publish_numbers(journal: Journal, last: list[Any] | None) -> None:
    """A number is sent until Redis confirms it. Its id keeps it from arriving twice."""
    print("Ready", flush=True)
    for number in count(last[3] + 1 if last else 0):
        began = time.monotonic()
        while not _is_published(number):
            time.sleep(GAP)
        journal.write("published", number, began)
        time.sleep(GAP)


def _is_published(number: int) -> bool:
    with suppress(PublishError):
        publish(CHANNEL, number, id=number)
        return True
    return False


def listen_in_a_thread(journal: Journal, last: list[Any] | None) -> None:
    messages = listen(CHANNEL, after=last[3] if last else None)
    _begin(journal, messages.cursor)
    while True:
        try:
            message = next(messages)
        except Missed as missed:
            journal.write("missed", missed.cursor)
        else:
            journal.write("heard", message.cursor, message.data)


async def _listen_on_a_loop(journal: Journal, last: list[Any] | None) -> None:
    async with alisten(CHANNEL, after=last[3] if last else None) as messages:
        _begin(journal, messages.cursor)
        while True:
            try:
                message = await anext(messages)
            except Missed as missed:
                journal.write("missed", missed.cursor)
            else:
                journal.write("heard", message.cursor, message.data)


def _begin(journal: Journal, cursor: str) -> None:
    journal.write("began", cursor)
    print("Ready", flush=True)


ROLES: dict[str, Callable[[Journal, list[Any] | None], None]] = {
    "publish": publish_numbers,
    "listen": listen_in_a_thread,
    "alisten": lambda journal, last: asyncio.run(_listen_on_a_loop(journal, last)),
}


def main() -> None:
    django.setup()
    earlier = read_lives(Path(CHAOS["journal"]).parent, CHAOS["name"])
    ROLES[sys.argv[1]](Journal(CHAOS["journal"]), earlier[-1] if earlier else None)


if __name__ == "__main__":
    main()
