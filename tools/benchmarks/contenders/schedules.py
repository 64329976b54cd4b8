"""Has SCHEDULES that all tick together. Their ticks are numbered in the order of their rounds."""

import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from django.core.management import call_command, execute_from_command_line

from reliable_pubsub import Message
from reliable_pubsub.signals import message_received
from tools.benchmarks.contenders.base import Contender
from tools.benchmarks.contenders.django import set_up_django
from tools.benchmarks.job import CHANNEL, GROUP, Job
from tools.benchmarks.ledger import Ledger, Record


class Scheduled(Contender):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        schedules = {
            f"job {n}": {"EVERY": job.delay, "CHANNEL": CHANNEL, "DATA": n}
            for n in range(job.schedules)
        }
        set_up_django(
            job,
            INSTALLED_APPS=["reliable_pubsub"],
            RELIABLE_PUBSUB={
                "REDIS": job.url,
                "GROUP": GROUP,
                "CHANNELS": {CHANNEL: {}},
                "SCHEDULES": schedules,
            },
        )

    def prepare(self) -> None:
        call_command("migrate", verbosity=0)

    def consume(self, record: Record) -> None:
        """The ledger's slots after the last message get each tick's lateness, in seconds."""
        job, rounds = self.job, Counter[int]()
        lateness = Ledger(Path(job.ledger)).times[job.count :]

        def handle(message: Message[int], **kwargs: Any) -> None:
            n = rounds[message.data] * job.schedules + message.data
            rounds[message.data] += 1
            if n < job.count:
                planned = datetime.fromisoformat(message.headers["tick"]).timestamp()
                lateness[n] = time.time() - planned
                record({"n": n})

        message_received.connect(handle)
        execute_from_command_line(["manage.py", "run_consumer"])
