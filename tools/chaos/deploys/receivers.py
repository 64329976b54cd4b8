"""Connects this process's release, under the names that it gives its receivers."""

import time
import zlib
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connection

from reliable_pubsub import Message
from reliable_pubsub.signals import message_received
from tools.chaos.deploys import events
from tools.chaos.deploys.releases import RELEASES, Code
from tools.chaos.deploys.settings import CHAOS
from tools.chaos.journal import Journal

_journal = Journal(CHAOS["journal"])


def _connect(effect: str, code: Code) -> None:
    def receive(message: Message, **kwargs: Any) -> None:
        fields = effect, message.channel, message.id
        # Some fail for a few seconds, so that every deploy meets retries.
        is_unlucky = zlib.crc32(repr(fields).encode()) % 41 == 0
        if is_unlucky and time.time() < message.published_at.timestamp() + 2:
            raise ConnectionError("a planned failure")
        if message.channel == "logged":
            with connection.cursor() as cursor:
                cursor.execute("INSERT INTO effects VALUES (%s, %s, %s)", fields)
        else:
            _journal.write("effect", *fields)

    async def receive_async(message: Message, **kwargs: Any) -> None:
        await sync_to_async(receive)(message)

    function = receive_async if code.is_async else receive
    function.__module__, _, function.__qualname__ = code.path.rpartition(".")
    sender = getattr(events, code.event) if code.event else None
    message_received.connect(function, sender=sender, group=code.group)


for _effect, _code in RELEASES[CHAOS["release"]].receivers.items():
    _connect(_effect, _code)
