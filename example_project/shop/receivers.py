import logging
from typing import Any

from django.dispatch import receiver

from reliable_pubsub import Message, Reject, publish
from reliable_pubsub.signals import batch_received, message_received

from .events import OrderPlaced, PaymentOverdue
from .models import Invoice, Notification, Order
from .orders import note_payment
from .tasks import email_invoice

logger = logging.getLogger(__name__)


@receiver(message_received, sender=OrderPlaced)
def write_invoice(message: Message[OrderPlaced], **kwargs: Any) -> None:
    placed = message.data
    if not Order.objects.filter(pk=placed.order_id).exists():
        raise Reject(f"There is no order {placed.order_id}.")
    invoice = Invoice.objects.create(order_id=placed.order_id, amount=placed.total)
    email_invoice.enqueue(invoice.pk)  # It commits with the invoice, so there is one for each.
    logger.info("Invoiced order %d for %s.", placed.order_id, placed.total)


@receiver(message_received, sender=PaymentOverdue)
def cancel_order(message: Message[PaymentOverdue], **kwargs: Any) -> None:
    Order.objects.filter(pk=message.data.order_id).update(is_cancelled=True)


@receiver(batch_received, sender=OrderPlaced, group="sales", size=500)
def report_sales(messages: list[Message[OrderPlaced]], **kwargs: Any) -> None:
    logger.info("Sales grew by %s.", sum(each.data.total for each in messages))


@receiver(message_received, sender="order_notify")
def notify_customer(message: Message[str], **kwargs: Any) -> None:
    pairs = (pair.partition(":") for pair in message.data.split(","))
    fields = {name.strip(): value.strip() for name, _, value in pairs}
    number, status = fields.get("orderId"), fields.get("status")
    if not (number and status):
        raise Reject("Expected a message such as orderId:1001,status:paid")
    if status == "paid":
        note_payment(number)
    Notification.objects.create(order_number=number, status=status)
    publish("order_status", {"order": number, "status": status})
    logger.info("Told the customer that order %r is %r.", number, status)


@receiver(message_received, sender="accounts")
def report_closed_account(message: Message[dict[str, Any]], **kwargs: Any) -> None:
    user = message.data
    if user["deleted"] or not user["fields"]["is_active"]:
        logger.info("User %d can no longer sign in.", user["pk"])
