"""A process of the `listen` measures: `python -m tools.benchmarks.fan_out ROLE CONTENDER ...`."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from tools.benchmarks.job import CHANNEL


class Ours:
    def __init__(self, url: str) -> None:
        import django
        from django.conf import settings

        options = {"REDIS": url, "CHANNELS": {CHANNEL: {"BROADCAST": True}}}
        settings.configure(INSTALLED_APPS=["reliable_pubsub"], RELIABLE_PUBSUB=options)
        django.setup()

    async def send(self, data: dict[str, Any]) -> None:
        from reliable_pubsub import apublish

        await apublish(CHANNEL, data)

    async def listen(self, count: int, joined: Callable[[], None]) -> list[int]:
        from reliable_pubsub import alisten

        async with alisten(CHANNEL) as messages:
            joined()
            return [(await anext(messages)).data["n"] for _ in range(count)]


class Channels:
    def __init__(self, url: str) -> None:
        from channels_redis.pubsub import RedisPubSubChannelLayer

        self._layer = RedisPubSubChannelLayer(hosts=[url])

    async def send(self, data: dict[str, Any]) -> None:
        await self._layer.group_send(CHANNEL, data)

    async def listen(self, count: int, joined: Callable[[], None]) -> list[int]:
        name, receive = await self._layer.new_channel(), self._layer.receive
        await self._layer.group_add(CHANNEL, name)
        joined()
        return [(await receive(name))["n"] for _ in range(count)]


async def publish(contender: Ours | Channels, count: int, pace: int) -> dict[str, float]:
    """Send one at a time: `pace` a second, or with 0 as fast as it can."""
    await contender.send({"n": -1})  # It connects.
    started = time.monotonic()
    for number in range(count):
        if pace:
            await asyncio.sleep(started + number / pace - time.monotonic())
        await contender.send({"n": number, "type": "price", "text": "x" * 170})
    return {"started": started}


async def listen(contender: Ours | Channels, count: int, listeners: int) -> dict[str, float]:
    tasks = []
    for _ in range(listeners):
        joined = asyncio.Event()
        tasks.append(asyncio.create_task(contender.listen(1 + count, joined.set)))
        await joined.wait()
    print("Ready", flush=True)
    processor_time = time.process_time()
    found = await asyncio.gather(*tasks)
    result = {"ended": time.monotonic(), "processor_time": time.process_time() - processor_time}
    if found != [list(range(-1, count))] * listeners:
        raise RuntimeError("A listener did not get each message once and in order.")
    return result


if __name__ == "__main__":
    role, name, url, *numbers = sys.argv[1:]
    chosen = Ours(url) if name == "ours" else Channels(url)
    work = publish if role == "publish" else listen
    print("Result", json.dumps(asyncio.run(work(chosen, *map(int, numbers)))))
