"""pubsub backfill"""

from collections.abc import Iterator
from time import monotonic
from typing import Any

from django.core.management.base import CommandError

from ..conf import get_config
from ..management.base import PubSubCommand
from ..management.pubsub.terminal import Options, progress, subcommand
from ..operations.wording import counted
from .backfill import Backfill

QUIET_WAIT = 5.0  # Seconds without progress, after which it says what it waits for.


def register(parent: Any) -> None:
    add = subcommand(parent, "backfill", backfill)
    add("channel")
    add("models", nargs="*", default=[], metavar="model", help="Default: all in its MODELS.")
    add("--group", help="The only group that is to get them. Default: all.")
    add("--restart", action="store_true", help="Don't go on from an interrupted run.")


def backfill(command: PubSubCommand, options: Options) -> None:
    """Publish the present state of every object in a channel's MODELS."""
    channel, speak_at = get_config().channel(options["channel"]), monotonic() + QUIET_WAIT

    def waiting(reason: str) -> None:
        nonlocal speak_at
        if monotonic() > speak_at:
            command.stderr.write(f"Waiting for {reason}.", style_func=str)
            speak_at = monotonic() + 6 * QUIET_WAIT

    def chunks() -> Iterator[int]:
        nonlocal speak_at
        yield sent
        for count in job.run():
            speak_at = monotonic() + QUIET_WAIT
            yield count

    if options["group"] == "":  # As from an unset variable. It must not mean every group.
        raise CommandError("--group needs a group's name.")
    job = Backfill(channel, options["models"], options["group"] or "", waiting)
    job.require_readiness()
    if options["restart"]:
        job.forget_progress()
    sent, left = job.count()
    if sent:
        command.say(f"Going on after {counted(sent, 'object')}. --restart would begin again.")
    try:
        total = progress(command, chunks(), sent + left)
    except KeyboardInterrupt:
        raise CommandError("Interrupted. Run the same command again to go on.") from None
    if failures := job.failures():
        raise CommandError(
            f"Went through {counted(total, 'object')}, but {counted(failures, 'change')} can't be "
            "published yet, and will be tried again. `pubsub health` says why."
        )
    command.say(f"Published {counted(total, 'object')}.")
