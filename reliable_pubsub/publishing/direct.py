"""Sends messages straight to Redis, and explains what goes wrong."""

from collections.abc import Sequence

from ..broker import admission
from ..conf import Channel
from ..content.records import Entry
from ..exceptions import BrokerError, PublishError, PublishUncertain
from .batch import Batch


def send(batch: Batch, deadline: float = 0) -> None:
    channel, accepted, error = batch.channel, 0, None
    for run, token in batch.runs:
        try:
            result = admission.admit(
                channel, run, echo=channel.plain_pubsub, token=token, deadline=deadline
            )
        except BrokerError as cause:
            error = explain(channel, run, cause)
            break
        accepted, deadline = accepted + result.accepted, 0
        if result.accepted < len(run):
            error = admission.backlog_full(channel, result)
            break
    if error:
        error.accepted = accepted
        if (total := len(batch.entries)) > 1:
            error.args = (f"{error} {accepted:,} of {total:,} were accepted.",)
        raise error


def explain(channel: Channel, run: Sequence[Entry], cause: BrokerError) -> PublishError:
    error = PublishError(f"Nothing was published on {channel.name!r}: {cause}.")
    if cause.uncertain:
        window = admission.RESEND_WINDOW if run[0].generated else channel.dedup_ttl
        error = PublishUncertain(
            f"Message {run[0].id!r} on {channel.name!r} may or may not be stored: {cause}. "
            f"Publishing it again with that id is safe for {window:g} s."
        )
        error.ids = [entry.id for entry in run]
    error.__cause__ = cause
    return error
