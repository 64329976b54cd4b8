"""What the bank's receivers write."""

import time
from collections.abc import Sequence
from typing import Any

from django.db import connection

from reliable_pubsub import Message, publish
from tools.chaos.history import Receiver


def apply(receiver: Receiver, messages: Sequence[Message]) -> None:
    channel, ids = messages[0].channel, [each.data["id"] for each in messages]
    if receiver.size:
        execute("INSERT INTO archived_transfers SELECT unnest(%s::text[])", ids)
    elif receiver.group == "audit":
        execute(f"INSERT INTO audited_{channel} VALUES (%s)", *ids)
    elif channel == "transfers":
        _post(messages[0].data)
    elif channel == "reminders" and "document" in messages[0].data:
        execute("INSERT INTO sent_edits VALUES (%s, %s)", *ids, time.monotonic())
    elif channel == "reminders":
        reminder = messages[0].data["reminder"]
        execute("INSERT INTO sent_reminders VALUES (%s, %s)", reminder, time.monotonic())
    else:
        execute("INSERT INTO receipts VALUES (%s)", *ids)


def _post(transfer: dict[str, Any]) -> None:
    amount = transfer["amount"]
    # In the accounts' order, so that two transfers can't deadlock.
    for account, change in sorted([(transfer["source"], -amount), (transfer["target"], amount)]):
        execute("UPDATE accounts SET balance = balance + %s WHERE id = %s", change, account)
    execute("INSERT INTO postings VALUES (%s)", transfer["id"])
    publish("receipts", {"id": transfer["id"]})


def execute(sql: str, *parameters: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
