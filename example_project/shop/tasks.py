import logging

from django.db.models import Sum
from django_tasks import task  # From Django 6.0, django.tasks does as well.

from .models import Invoice

logger = logging.getLogger(__name__)


@task
def email_invoice(invoice_id: int) -> str:
    invoice = Invoice.objects.select_related("order").get(pk=invoice_id)
    logger.info("Sent the invoice of order %d to %s.", invoice.order_id, invoice.order.customer)
    return invoice.order.customer


@task
def report_takings() -> None:
    total = Invoice.objects.aggregate(total=Sum("amount", default=0))["total"]
    logger.info("The shop has invoiced %.2f so far.", total)
