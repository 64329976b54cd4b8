"""`make demo`: orders flow while the consumer is frozen, killed and restarted. Then we count."""

import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import django
from django.core.management import call_command
from django.db import transaction
from redis import Redis

from tools.testbed.processes import Process
from tools.testbed.redis_single import RedisServer
from tools.testbed.waiting import wait_for

from .tally import Tally, report

if TYPE_CHECKING:  # Models can't be imported before django.setup().
    from .shop.models import Order

ORDERS_PER_STEP = 200
PATIENCE = 40


class Consumer(Process):
    """`manage.py run_consumer`, with its output in a file."""

    def __init__(self, log: Path) -> None:
        manage = Path(__file__).parent.parent / "manage.py"
        super().__init__([sys.executable, str(manage), "run_consumer"], log)
        self.log = log
        wait_for(lambda: "Ready" in self.output or self.exit_code, PATIENCE, "the consumer")
        if self.exit_code:
            sys.exit(self.output)

    @property
    def output(self) -> str:
        return self.log.read_text()

    def freeze(self) -> None:
        # SQLite has one write lock. Frozen with it, the consumer would stop the shop too.
        with transaction.atomic():
            super().freeze()
            os.waitpid(self.pid, os.WUNTRACED)


class Customers:
    """Places orders in Django, and reports their payment as a plain Redis client does."""

    def __init__(self, client: Redis) -> None:
        self.client = client
        self.orders: list[Order] = []

    def buy(self) -> None:
        from .shop.orders import place_order

        for _ in range(ORDERS_PER_STEP):
            self.orders.append(place_order("Ada", Decimal("19.90")))
            self.pay(self.orders[-1])
            time.sleep(0.005)

    def pay(self, order: "Order") -> None:
        body = f"orderId:{order.pk},status:paid"
        self.client.rpush("msg_backup:order_notify", body)
        self.client.publish("order_notify", body)

    def repeat(self) -> None:
        from reliable_pubsub import publish

        from .shop.events import OrderPlaced

        for order in self.orders[:ORDERS_PER_STEP]:
            publish("orders", OrderPlaced(order.pk, order.total), id=f"placed-{order.pk}")
            self.pay(order)


def play(customers: Customers, directory: Path) -> str:
    """Return all that the consumers printed."""
    count = ORDERS_PER_STEP
    print(f"1. A consumer starts. {count} orders are placed and paid.")
    first = Consumer(directory / "first.log")
    customers.buy()
    await_or_go_on(lambda: is_drained(customers.client), "the consumer to finish")

    print(f"2. It is frozen, as by a long garbage collection. {count} more arrive, and it wakes.")
    first.freeze()
    customers.buy()
    first.thaw()
    await_or_go_on(lambda: "(pause)" in first.output, "the recovery after the pause")

    print(f"3. It is killed (kill -9) while it catches up. {count} more arrive, unheard.")
    first.kill()
    customers.buy()

    print("4. A new consumer starts, and takes over when the old one's lease runs out.")
    second = Consumer(directory / "second.log")

    print(f"5. The first {count} orders and payments are sent again.")
    customers.repeat()
    await_or_go_on(lambda: is_drained(customers.client), "the consumer to finish")
    second.stop()
    return first.output + second.output


def await_or_go_on(condition: Callable[[], bool], what: str) -> None:
    try:
        wait_for(condition, PATIENCE, what)
    except TimeoutError as error:
        print(error)  # The tally will show what is missing.


def is_drained(client: Redis) -> bool:
    from reliable_pubsub.operations.status import status

    return not client.llen("msg_backup:order_notify") and not any(
        row.backlog or row.in_flight or row.retrying or row.outbox for row in status()
    )


def count(orders: list["Order"], output: str) -> list[Tally]:
    """Compare what was sent with the rows that the receivers wrote."""
    from reliable_pubsub.operations.status import status

    from .shop.models import Invoice, Notification

    handled: dict[str, Iterable[object]] = {
        "orders": Invoice.objects.values_list("order_id", flat=True),
        "order_notify": Notification.objects.values_list("order_number", flat=True),
    }
    return [
        Tally(
            row.channel,
            sent={str(order.pk) for order in orders},
            handled=Counter(map(str, handled[row.channel])),
            recovered=sum(map(int, re.findall(rf"Recovered (\d+) \w+ on {row.channel} ", output))),
            skipped=row.duplicates,
            exactly_once=row.channel == "orders",
        )
        for row in status(*handled)
        if row.group == "shop"
    ]


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with RedisServer() as redis, tempfile.TemporaryDirectory() as name, redis.client() as client:
        os.environ["DJANGO_SETTINGS_MODULE"] = "example_project.settings"
        os.environ["SHOP_REDIS_URL"] = redis.url
        os.environ["SHOP_DATABASE"] = f"{name}/shop.sqlite3"
        django.setup()
        call_command("migrate", verbosity=0)
        print(f"The shop runs on a private Redis, {redis.url}.\n")
        customers = Customers(client)
        output = play(customers, Path(name))
        print("\nFrom the consumers' logs:")
        for line in re.findall(r"(?:The process was paused|Recovered).*", output):
            print(f"  {line}")
        return report(count(customers.orders, output))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
