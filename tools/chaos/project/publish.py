"""A publisher process: sends at a steady rate, and journals each batch, until it is killed."""

import random
import time

import django

from tools.chaos.history import Item
from tools.chaos.journal import Journal
from tools.chaos.project.publishers import DjangoPublisher, PlainPublisher, Publisher, Teller
from tools.chaos.project.schedulers import Clerk, Editor, Timer
from tools.chaos.project.settings import CHAOS

KINDS: dict[str, type[Publisher]] = {
    "django": DjangoPublisher,
    "plain": PlainPublisher,
    "teller": Teller,
    "timer": Timer,
    "clerk": Clerk,
    "editor": Editor,
}
NUMBERS_PER_LIFE = 10_000_000


def main() -> None:
    django.setup()
    name, life = CHAOS["name"], CHAOS["life"]
    rng = random.Random(f"{CHAOS['seed']}/{name}/{life}")
    publisher = KINDS[name.split("-")[0]](rng)
    journal = Journal(CHAOS["journal"])
    print("Ready", flush=True)

    number = life * NUMBERS_PER_LIFE
    due = time.monotonic()
    while True:
        channel, size = rng.choice(publisher.channels), rng.choice(publisher.sizes)
        items = [Item(channel, name, number + offset) for offset in range(size)]
        journal.write("offered", *items)
        if publisher.send(items):
            journal.write("accepted", *items)
        number += size
        # After an outage it catches up at full speed, which gives the consumers a backlog.
        due += size * CHAOS["publishers"] / CHAOS["rate"]
        time.sleep(max(0, due - time.monotonic()))


if __name__ == "__main__":
    main()
