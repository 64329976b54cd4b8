"""The service's web process. It publishes every type that its release lists, until SIGTERM."""

import random
import signal
import threading
import time

import django

from reliable_pubsub import publish
from tools.chaos.deploys import events
from tools.chaos.deploys.releases import CHANNELS, RELEASES
from tools.chaos.deploys.settings import CHAOS
from tools.chaos.journal import Journal

GAP = 0.02
KEYS = 30


def main() -> None:
    django.setup()
    journal, stopping = Journal(CHAOS["journal"]), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    choices = random.Random(f"{CHAOS['seed']}/{CHAOS['life']}")
    print("Ready", flush=True)
    while not stopping.is_set():
        name, key = choices.choice(RELEASES[CHAOS["release"]].events), choices.randrange(KEYS)
        channel, began = choices.choice(list(CHANNELS)), time.monotonic()
        message_id = publish(channel, getattr(events, name)(key, time.monotonic_ns()))
        journal.write("published", channel, message_id, name, key, began)
        time.sleep(GAP)


if __name__ == "__main__":
    main()
