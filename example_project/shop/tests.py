"""Run with `manage.py test example_project`. No Redis is needed."""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from django.contrib.auth.models import User
from django.db import transaction
from django.test import TestCase

from reliable_pubsub import InvalidMessage, Reject
from reliable_pubsub.testing import capture_published, deliver, drain

from .events import OrderPlaced
from .models import Invoice, Notification, Order
from .orders import TIME_TO_PAY, place_order


class PlacingOrders(TestCase):
    def test_an_order_is_announced(self) -> None:
        with capture_published() as published:
            order = place_order("Ada", Decimal("19.90"))
        message, _overdue = published
        self.assertEqual((message.channel, message.id), ("orders", f"placed-{order.pk}"))
        self.assertEqual(message.data, OrderPlaced(order.pk, Decimal("19.90")))

    def test_an_order_that_is_rolled_back_is_not_announced(self) -> None:
        with capture_published() as published, suppress(LookupError), transaction.atomic():
            place_order("Ada", Decimal("19.90"))
            raise LookupError("Out of stock")
        self.assertEqual(list(published), [])

    def test_only_an_unpaid_order_is_cancelled(self) -> None:
        paid, unpaid = (place_order(name, Decimal("19.90")) for name in ("Ada", "Bo"))
        deliver("order_notify", f"orderId:{paid.pk},status:paid")
        drain(advance=TIME_TO_PAY)
        self.assertEqual(Order.objects.get(is_cancelled=True), unpaid)
        self.assertEqual(Invoice.objects.count(), 2)


class Invoicing(TestCase):
    def test_a_placed_order_gets_an_invoice(self) -> None:
        order = Order.objects.create(customer="Ada", total="19.90")
        deliver("orders", OrderPlaced(order.pk, Decimal("19.90")))
        self.assertEqual(order.invoice_set.get().amount, Decimal("19.90"))

    def test_the_invoice_is_sent_by_a_task(self) -> None:
        order = place_order("Ada", Decimal("19.90"))
        with self.assertLogs("example_project.shop.tasks") as logged:
            drain()
        self.assertIn(f"Sent the invoice of order {order.pk} to Ada.", logged.output[0])

    def test_an_unknown_order_is_rejected(self) -> None:
        with self.assertRaisesMessage(Reject, "no order 404"):
            deliver("orders", OrderPlaced(404, Decimal(1)))
        self.assertFalse(Invoice.objects.exists())

    def test_an_order_without_a_total_is_refused(self) -> None:
        with self.assertRaisesMessage(InvalidMessage, "total"):
            deliver("orders", {"type": "OrderPlaced", "order_id": 1})


class Reporting(TestCase):
    def test_the_takings_are_reported_every_night(self) -> None:
        place_order("Ada", Decimal("19.90"))
        with self.assertLogs("example_project.shop.tasks") as logged:
            drain(advance=timedelta(days=2))
        reports = [line for line in logged.output if "has invoiced 19.90" in line]
        self.assertEqual(len(reports), 2)


class Accounts(TestCase):
    def test_an_update_is_published_without_the_password(self) -> None:
        User.objects.create(username="ada", password="secret")
        User.objects.update(is_active=False)
        with self.assertLogs("example_project") as logged:
            [message] = drain("accounts")
        self.assertEqual(message.data["fields"], {"username": "ada", "is_active": False})
        self.assertIn("can no longer sign in", logged.output[0])


class Notifying(TestCase):
    def test_each_status_of_an_order_is_a_message_of_its_own(self) -> None:
        paid = deliver("order_notify", "orderId:1001,status:paid")
        shipped = deliver("order_notify", "orderId:1001,status:shipped")
        self.assertNotEqual(paid.id, shipped.id)
        self.assertEqual(
            [str(each) for each in Notification.objects.order_by("pk")],
            ["Order 1001 is paid", "Order 1001 is shipped"],
        )

    def test_staff_see_each_status_as_it_comes(self) -> None:
        self.client.force_login(User.objects.create(username="ada", is_staff=True))
        events = iter(self.client.get("/orders/events/"))
        next(events)  # It has only the cursor.
        deliver("order_notify", "orderId:1001,status:paid")
        self.assertIn(b'data: {"order": "1001", "status": "paid"}', next(events))

    def test_a_message_without_a_status_is_rejected(self) -> None:
        with self.assertRaises(Reject):
            deliver("order_notify", "orderId:1001")
        self.assertFalse(Notification.objects.exists())
